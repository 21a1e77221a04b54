"""Schedules span the run and stretch with it, so no run learns at a rate of 0."""

import json

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrl
from graphrl import Agent, Algorithm, SpecError
from graphrl.cli import main
from graphrl.components import Schedule
from graphrl.runs.metrics import read_metrics
from graphrl.spec_files import shipped_specs
from tests.helpers import assert_same_weights, dense, linear

FALLING = {"type": "linear", "start": 0.01, "end": 0}
RUN = {"env": "CartPole-v1", "steps": 200, "log_every_steps": 50}
SPEC = {
    "type": "dqn",
    "network": dense(4),
    "warmup_steps": 10,
    "update_every_steps": 10,
    "memory": {"type": "prioritized", "capacity": 500},
    "exploration": {"epsilon": linear(1, 0, "50%")},
    "optimizer": {"learning_rate": FALLING},
    "run": RUN,
}
PPO = {"type": "ppo", "network": dense(4), "rollout_steps": 20, "epochs": 1, "run": RUN}


def built(spec=SPEC, **changes):
    return Agent.from_spec(spec | changes, backend="numpy")


def moves(agent, action, part=""):
    before = agent.get_weights()
    action()
    after = agent.get_weights()
    return any((after[k] != x).any() for k, x in before.items() if "target" not in k and part in k)


def logged(folder, name):
    return {row["steps"]: row[name] for row in read_metrics(folder) if name in row}


def command(*words):
    return main(["train", "--backend", "numpy", "--episodes", "0", *map(str, words)])


@pytest.mark.parametrize("name", shipped_specs())
def test_a_shipped_spec_has_no_schedule_of_a_fixed_length(name):
    lengths = [x.steps for x in Algorithm.from_spec(name).walk() if "start" in x.fields()]
    assert all(isinstance(x, str) for x in lengths)


def test_the_steps_option_shortens_and_resuming_stretches(tmp_path):
    options = "--set", "run.log_every_steps=50", "--set", "warmup_steps=100"
    assert command("dqn_cartpole", "--steps", 1000, "--out", tmp_path, *options) == 0
    assert logged(tmp_path, "epsilon")[50] == pytest.approx(1 - 0.75 * 50 / 100)
    assert logged(tmp_path, "learning_rate")[500] == pytest.approx(0.0005)
    before = Agent.load(tmp_path).get_weights()
    assert command("--resume", tmp_path, "--steps", 1600) == 0
    assert logged(tmp_path, "learning_rate")[1200] == pytest.approx(0.00025)
    path = "online/network/0/kernel"
    assert (Agent.load(tmp_path).get_weights()[path] != before[path]).any()


def test_train_stretches_the_schedules_and_a_checkpoint_keeps_that(tmp_path):
    class Stop(graphrl.Callback):
        def on_log(self, session, metrics):
            if metrics["steps"] == 300:
                session.stop()

    graphrl.train(whole := built(), steps=400, out=tmp_path / "whole")
    assert logged(tmp_path / "whole", "learning_rate")[300] == pytest.approx(0.0025)
    assert logged(tmp_path / "whole", "epsilon")[100] == pytest.approx(0.5)
    graphrl.train(built(), steps=400, out=tmp_path / "parts", callbacks=[Stop()])
    graphrl.train(parts := Agent.load(tmp_path / "parts"), steps=100)
    assert_same_weights(whole, parts)
    assert whole.to_spec() == built().to_spec()


def test_short_calls_equal_one_and_go_on_learning_past_the_end(tmp_path):
    graphrl.train(whole := built())
    parts = built()
    for _ in range(10):
        graphrl.train(parts, steps=20)
    assert_same_weights(whole, parts)
    for _ in range(10):
        graphrl.train(parts, steps=10, out=tmp_path)
    assert logged(tmp_path, "learning_rate")[210] == pytest.approx(0.01 * (1 - 210 / 300))


def test_steps_that_overshoot_the_end_start_no_longer_run(tmp_path):
    graphrl.train(built(), num_envs=3, out=tmp_path)
    assert logged(tmp_path, "learning_rate")[201] == 0


def test_an_own_loop_goes_on_learning():
    graphrl.train(agent := built())
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = following
    assert moves(agent, agent.update)


@pytest.mark.parametrize(
    ("spec", "part"),
    [
        (SPEC, ""),
        (PPO | {"optimizer": {"learning_rate": FALLING}, "clip_ratio": FALLING}, ""),
        (SPEC | {"type": "sac", "exploration": None}, "temperature"),  # Its optimizer is a clone.
    ],
)
def test_a_saved_policy_can_be_fine_tuned(tmp_path, spec, part):
    graphrl.train(agent := built(spec))
    agent.save(tmp_path, policy_only=True)
    tuned = Agent.load(tmp_path)
    assert moves(tuned, lambda: graphrl.train(tuned, steps=60), part)


def test_copies_of_the_spec_follow_the_stretched_run():
    class Copy(graphrl.Callback):
        def on_start(self, session):  # As a sampler is made.
            self.agent = Agent.from_spec(session.agent.spec, backend="numpy")

    graphrl.train(agent := built(), steps=400, callbacks=[copy := Copy()])
    assert copy.agent.algorithm.exploration.epsilon.at(100) == 0.5
    assert Agent.from_spec(agent.spec, backend="numpy").algorithm.exploration.epsilon.at(100) == 0


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        (SPEC | {"optimizer": {"learning_rate": linear(0.01, 0, 200)}}, "optimizer.learning_rate"),
        (PPO | {"clip_ratio": linear(0.2, 0, 200)}, "clip_ratio"),
    ],
)
def test_a_run_that_would_stand_still_is_refused_with_the_way_out(tmp_path, capsys, spec, key):
    graphrl.train(built(spec), out=tmp_path)
    assert command("--resume", tmp_path, "--steps", 400) == 1
    assert f"--set {key}.steps=100%" in capsys.readouterr().err
    assert Agent.load(tmp_path).steps == 200
    assert command("--resume", tmp_path, "--steps", 400, "--set", f"{key}.steps=100%") == 0
    assert json.loads((tmp_path / "changes.jsonl").read_text()) == {
        "steps": 200,
        "changes": {
            f"{key}.steps": {"from": 200, "to": "100%"},
            "run.steps": {"from": 200, "to": 400},
        },
    }
    assert Algorithm.from_spec(tmp_path / "spec.json").to_spec() == Agent.load(tmp_path).to_spec()


def test_a_refused_run_leaves_its_folder_free(tmp_path):
    with pytest.raises(SpecError, match="nothing would be learned"):
        graphrl.train(built(optimizer={"learning_rate": 0}), out=tmp_path)
    assert graphrl.train(built(), steps=1, out=tmp_path).steps == 1


def test_resuming_changes_what_is_safe_and_nothing_else(tmp_path, capsys):
    graphrl.train(built(), out=tmp_path)
    for unsafe in (
        "n_step=5",
        "auto_scale=false",
        "network[0].activation=tanh",
        "run.seed=1",
        'optimizer={"type":"sgd"}',
    ):
        assert command("--resume", tmp_path, "--set", unsafe) == 1
    assert capsys.readouterr().err.count("cannot change within a run") == 5
    safe = "optimizer.learning_rate=1e-4", "memory.beta=1", "batch_size=5", "run.steps=250"
    assert command("--resume", tmp_path, *(f"--set={change}" for change in safe)) == 0
    assert logged(tmp_path, "learning_rate")[250] == 1e-4


@given(st.integers(1, 10**6), st.integers(0, 10**7))
def test_a_spanning_schedule_is_a_straight_line_to_the_end_of_the_run(length, steps):
    spec = Algorithm.from_spec(SPEC | {"run": {"steps": length}}).clone()
    rate = spec.optimizer.learning_rate.at(steps)
    if steps <= length:
        assert rate == pytest.approx(0.01 * (1 - steps / length))
    assert 0 <= rate <= 0.01
    assert Schedule.from_spec(linear(1, 0, length)).at(length + steps) == 0


@pytest.mark.parametrize(
    ("steps", "first"), [(500, 1e-3), (100_000, 1e-3), (316_228, 6.5e-4), (10**8, 3e-4)]
)
def test_ppo_starts_a_long_run_at_a_lower_rate(steps, first):
    rate = built(PPO, run=RUN | {"steps": steps}).algorithm.optimizer.learning_rate
    assert [rate.at(n) for n in (0, steps // 2, steps)] == pytest.approx(
        [first, first / 2, 0], 1e-5
    )


def test_a_rate_that_is_set_does_not_depend_on_the_runs_length():
    agent = built(PPO, optimizer={"learning_rate": FALLING}, run=RUN | {"steps": 10**7})
    assert agent.algorithm.optimizer.learning_rate.at(0) == 0.01
