import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import Agent, Callback, DataError, Evaluate, SpecError
from graphrl.cli import main
from graphrl.runs.metrics import read_metrics
from tests.helpers import (
    Counter,
    Crowd,
    assert_same_weights,
    dense,
    make_agent,
    memory_size,
    on_backends,
)

ROOT = Path(__file__).parents[2]
SPEC = {
    "type": "dqn",
    "network": dense(8),
    "warmup_steps": 50,
    "n_step": 2,
    "memory": {"type": "prioritized", "capacity": 500},
    # Some tests change the run's length, which schedules would follow.
    "optimizer": {"learning_rate": 1e-3},
    "exploration": {"epsilon": 0.5},
}
RUN = {"env": "CartPole-v1", "log_every_steps": 100}


def agent_for(**run):
    return make_agent(None, **SPEC, run=RUN | run)


def test_a_run_folder_holds_spec_versions_metrics_and_checkpoints(tmp_path):
    class Extra(Callback):
        def __init__(self):
            self.scores = []

        def on_evaluation(self, session, evaluation):
            self.scores.append(evaluation.mean_return)
            session.log("mine", 7)

    agent, extra = agent_for(evaluate_every_steps=200, evaluation_episodes=3), Extra()
    result = graphrl.train(agent, steps=650, out=tmp_path, callbacks=[extra])
    rows = read_metrics(tmp_path)
    assert [row["steps"] for row in rows] == [100, 200, 300, 400, 500, 600, 650]
    assert [row["evaluation_return"] for row in rows if row.get("mine") == 7] == extra.scores
    assert (len(extra.scores), rows[-1]["loss"]) == (4, result.metrics["loss"])
    assert graphrl.Algorithm.from_spec(tmp_path / "spec.json").to_spec() == agent.to_spec()
    assert json.loads((tmp_path / "versions.json").read_text())["numpy"] == np.__version__
    assert_same_weights(Agent.load(tmp_path, "numpy"), agent)
    assert graphrl.evaluate(Agent.load(tmp_path / "best", "numpy"), episodes=3).mean_return == max(
        extra.scores
    )

    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = accumulator.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(e.step, e.value) for e in events] == [
        (row["steps"], np.float32(row["loss"])) for row in rows
    ]


def test_a_run_is_never_overwritten_by_accident(tmp_path):
    agent = agent_for()
    graphrl.train(agent, steps=60, out=tmp_path / "run")
    outdated = Agent.load(tmp_path / "run", "numpy")
    graphrl.train(agent, steps=60, out=tmp_path / "run")
    for stranger in (agent_for(), outdated):
        with pytest.raises(DataError, match="holds a run that this agent does not continue"):
            graphrl.train(stranger, steps=1, out=tmp_path / "run")
    with pytest.raises(DataError, match="is not empty"):
        graphrl.train(agent, steps=1, out=tmp_path)
    with pytest.raises(DataError, match="is a run folder"):
        outdated.save(tmp_path / "run")
    assert Agent.load(tmp_path / "run", "numpy").steps == 120


def test_a_run_records_the_environment_that_it_had(tmp_path):
    short = gymnasium.make("CartPole-v1", max_episode_steps=5)
    cases = [
        (short, {}, ("CartPole-v1", {"max_episode_steps": 5}, 1)),
        (gymnasium.wrappers.TransformReward(short, abs), {}, (None, {}, 1)),
        (None, {"num_envs": 3}, ("CartPole-v1", {}, 3)),
    ]
    for number, (env, options, expected) in enumerate(cases):
        graphrl.train(agent_for(), env, 3, out=tmp_path / str(number), **options)
        run = Agent.load(tmp_path / str(number), "numpy").spec.run
        assert (run.env, run.env_options, run.num_envs) == expected


def test_two_processes_cannot_write_one_run(tmp_path):
    class Intruder(Callback):
        def on_start(self, session):
            command = [sys.executable, "-m", "graphrl", "train", "--resume", tmp_path]
            self.done = subprocess.run(command, capture_output=True, text=True)

    graphrl.train(agent_for(), steps=1, out=tmp_path, callbacks=[intruder := Intruder()])
    assert intruder.done.returncode == 1
    assert "another process is writing" in intruder.done.stderr


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_the_run_ends_where_it_would_have(tmp_path, number, raised):
    class Interrupt(Callback):
        def on_update_end(self, session, batch, values):
            if session.agent.updates == 9:
                os.kill(os.getpid(), number)

    handler = signal.getsignal(number)
    with pytest.raises(raised):
        graphrl.train(agent_for(), steps=1000, out=tmp_path, callbacks=[Interrupt()])
    assert signal.getsignal(number) is handler
    assert Agent.load(tmp_path, "numpy").steps == 90
    assert main(["train", "--resume", str(tmp_path), "--steps", "300"]) == 0
    graphrl.train(whole := agent_for(), steps=300)
    assert_same_weights(Agent.load(tmp_path, "numpy"), whole)


def start(folder, *arguments, **options):
    command = [sys.executable, "-m", "graphrl", "train", "--backend", "numpy", *arguments]
    return subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def test_the_run_resumes_after_fifty_kills(tmp_path):
    """With a save after every tenth step, most of a run's time is spent saving."""
    run = RUN | {"checkpoint_every_seconds": 0, "log_every_steps": 10, "steps": 10**6}
    (tmp_path / "spec.json").write_text(json.dumps(SPEC | {"update_every_steps": 10, "run": run}))
    subprocess.run([sys.executable, "-m", "tests.runs.killing", tmp_path], cwd=ROOT, check=True)
    total = Agent.load(tmp_path / "run", "numpy").steps + 100
    assert main(["train", "--resume", str(tmp_path / "run"), "--steps", str(total)]) == 0
    whole = Agent.from_spec(tmp_path / "spec.json", backend="numpy")
    graphrl.train(whole, steps=total)
    assert_same_weights(Agent.load(tmp_path / "run", "numpy"), whole)
    *rows, last = read_metrics(tmp_path / "run")
    assert [row["steps"] for row in rows] == list(range(10, total + 1, 10))
    assert {key for key in last if not key.startswith("evaluation_")} == {"steps"} < last.keys()


def test_the_run_resumes_after_a_write_that_fails(tmp_path):
    resource = pytest.importorskip("resource")
    run = RUN | {"checkpoint_every_seconds": 0, "steps": 2000}
    (tmp_path / "spec.json").write_text(
        json.dumps(SPEC | {"memory": {"capacity": 2000}, "run": run})
    )
    process = start(
        tmp_path,
        "spec.json",
        "--out",
        "run",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000,) * 2),
    )
    assert "what it held is intact" in process.communicate()[1]
    assert 0 < Agent.load(tmp_path / "run", "numpy").steps < 2000
    assert main(["train", "--resume", str(tmp_path / "run")]) == 0
    whole = Agent.from_spec(tmp_path / "spec.json", backend="numpy")
    graphrl.train(whole)
    assert_same_weights(Agent.load(tmp_path / "run", "numpy"), whole)


def test_a_failure_saves_the_steps_before_it(tmp_path):
    env = Counter(9, rewards=[1, 1, 1, np.nan])
    agent = make_agent(env, run={"checkpoint_every_seconds": 0, "log_every_steps": 2})
    with pytest.raises(DataError, match="reward holds NaN"):
        graphrl.train(agent, env, 9, out=tmp_path)
    assert (Agent.load(tmp_path, "numpy").steps, memory_size(agent)) == (3, 3)


KINDS = ["dqn", "vdn", "qtran", "had3qn"]


@on_backends("kind", numpy=KINDS, torch=KINDS, tensorflow=["dqn"])
def test_update_hooks_see_each_update_and_change_nothing(backend, kind):
    class Watch(Callback):
        def __init__(self):
            self.events = []

        def on_update_start(self, session, batch):
            self.events.append(batch.action.shape)

        def on_update_end(self, session, batch, values):
            self.events.append((values["td_errors"].shape, values["q_values"].shape))
            self.loss = values["loss"]

    env, branches = (Counter(5), (1, 2)) if kind == "dqn" else (Crowd(), (3, 4))
    fields = {
        "type": kind,
        "warmup_steps": 8,
        "updates_per_round": 2,
        "batch_size": 6,
        "optimizer": {"type": "sgd"},
        "network": dense(4),
    }
    watched, plain = (make_agent(env, backend, **fields) for _ in range(2))
    result = graphrl.train(watched, env, 16, callbacks=[watch := Watch()])
    graphrl.train(plain, env, 16)
    assert watch.events == [(6, branches[0]), ((6, 1), (6, *branches))] * 4
    assert watch.loss == result.metrics["loss"]
    assert_same_weights(watched, plain, 1e-6)


def test_a_callback_can_stop_the_run_at_an_episodes_end():
    class Stop(Callback):
        def on_episode_end(self, session, episode):
            self.episode = episode
            session.stop()

    assert (
        graphrl.train(make_agent(Counter(7)), Counter(7), 99, callbacks=[stop := Stop()]).steps == 7
    )
    assert stop.episode == (0, 7, 7, {}, {})


def test_training_stops_at_a_target_return():
    assert graphrl.train(agent_for(evaluate_every_steps=30, target_return=5), steps=99).steps == 30
    assert (
        graphrl.train(agent_for(evaluate_every_steps=30, target_return=501), steps=99).steps == 99
    )


def test_periodic_evaluation_changes_nothing():
    evaluated, plain = agent_for(evaluate_every_steps=33), agent_for()
    for agent in (evaluated, plain):
        graphrl.train(agent, steps=200)
    assert_same_weights(evaluated, plain)


def test_evaluation_never_takes_the_training_environment():
    env = Counter(3)
    with pytest.raises(SpecError, match="needs an environment of its own"):
        graphrl.train(make_agent(env, run={"evaluate_every_steps": 5}), env, 9)
    with pytest.raises(ValueError, match="needs an environment of its own"):
        graphrl.train(make_agent(env), env, 9, callbacks=[Evaluate(env, 5)])
    assert (
        graphrl.train(
            make_agent(env), env, 9, callbacks=[Evaluate(Counter(4), 5)]
        ).evaluation.mean_return
        == 4
    )


@pytest.mark.parametrize("every_steps", [0, -5])
def test_an_interval_below_one_step_is_refused(every_steps):
    with pytest.raises(ValueError, match=f"at least 1, got {every_steps}"):
        graphrl.train(agent_for(), steps=9, callbacks=[Evaluate(None, every_steps)])
