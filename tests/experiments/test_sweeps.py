import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphrl
from graphrl.cli import main
from graphrl.runs.folder import is_finished
from graphrl.runs.metrics import logged_steps
from tests.distributed.test_ray import ROOT, with_ray
from tests.experiments import worlds
from tests.experiments.worlds import OPTIONS, SPEC


def weights(folder):
    found = graphrl.Agent.load(folder, "numpy").get_weights()
    return {path: x.tobytes() for path, x in found.items()}


def command(name, *more):
    Path("spec.json").write_text(json.dumps(SPEC))
    return [name, "spec.json", "--import", worlds.__name__, "--backend", "numpy", *more]


def test_runs_equal_those_made_alone_and_are_not_made_twice(capsys):
    assert main(command("train", "--seed", "9", "--out", "first")) == 0
    shared = "--from", "first", "--set", "batch_size=16"
    sweep = command("sweep", "--grid", "n_step=1,3", *shared, "--out", "all", "--workers", "2")
    assert main([*sweep, "--seeds", "0-1,5"]) == 0
    table = capsys.readouterr().out.partition("| Setting")[2]
    for n_step, seed in ((1, 0), (3, 5)):
        alone = "--set", f"n_step={n_step}", "--seed", str(seed), "--out", f"alone{seed}"
        assert main(command("train", *shared, *alone)) == 0
        assert weights(f"alone{seed}") == weights(f"all/n_step={n_step}/seed-{seed}")
    assert weights("all/n_step=3/seed-1") != weights("all/n_step=3/seed-5")
    capsys.readouterr()

    files = {path: path.stat().st_mtime_ns for path in Path("all").rglob("*")}
    assert main([*sweep, "--seeds", "0-1,5"]) == 0
    assert capsys.readouterr().out.partition("| Setting")[2] == table
    assert main([*sweep, "--steps", "300"]) == main([*sweep, "--episodes", "3"]) == 1
    errors = capsys.readouterr().err
    assert "holds a run with run.steps=200, not 300" in errors
    assert "holds runs with episodes=null, not 3" in errors
    assert files == {path: path.stat().st_mtime_ns for path in Path("all").rglob("*")}


def test_workers_round_as_a_process_with_all_its_threads(monkeypatch):
    """On NumPy, this spec gives other weights with one thread than with two."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    train = ["train", "dqn_cartpole", "--steps", "1040", "--backend", "numpy", "--episodes", "0"]
    train += ["--set", "updates_per_round=2"]
    assert main([*train, "--seeds", "0", "--out", "all"]) == 0
    subprocess.run([sys.executable, "-m", "graphrl", *train, "--out", "alone"], check=True)
    assert weights("alone") == weights("all/seed-0")


def test_failures_are_named_and_the_others_go_on():
    grid = {"run.env_options": [{"fault": "raise"}, {"fault": "die"}, {"wrong": 1}, {}]}
    with pytest.raises(graphrl.GraphRLError, match="3 of 4 runs failed") as caught:
        graphrl.sweep(SPEC, grid, out="all", **OPTIONS | {"workers": 1})
    _, died, raised, refused = str(caught.value).splitlines()
    assert died.endswith("seed-0: its process died (Killed)")
    assert "its own words" in raised
    assert "wrong" in refused
    assert [result["steps"] for result in graphrl.report("all")] == [200]


def test_runs_that_do_not_fit_side_by_side_take_turns(monkeypatch, capsys):
    memory = psutil.virtual_memory()._replace(available=2 * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    Path("processes").mkdir()
    changes = {"memory.capacity": 2 * 10**7, "run.env_options.sign_in": "processes"}
    graphrl.sweep(SPEC, seeds=range(2), changes=changes, out="all", **OPTIONS)
    assert "running 1 at a time" in capsys.readouterr().err
    assert len({path.name for path in Path("processes").iterdir()} - {str(os.getpid())}) == 1


def cut(arguments, number, when):
    """Send a signal to the command alone once `when()` holds. Its workers must end with it."""
    process = psutil.Popen(
        [sys.executable, "-m", "graphrl", *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    while not when():
        assert process.poll() is None
        time.sleep(0.01)
    workers = process.children()
    process.send_signal(number)
    status, deadline = process.wait(300), time.monotonic() + 300
    assert workers
    for worker in workers:
        with pytest.raises((psutil.NoSuchProcess, ChildProcessError)):  # noqa: PT012
            while time.monotonic() < deadline:
                if worker.status() == psutil.STATUS_ZOMBIE:
                    raise ChildProcessError
                time.sleep(0.01)
    return status


def test_a_sweep_that_is_cut_ends_with_the_same_runs():
    slow = "--set", "run.env_options.stalls=doomed", "--set", "run.checkpoint_every_seconds=0"
    sweep = command("train", "--seeds", "0-2", "--workers", "1", "--out", "cut", *slow)
    for seed, number in enumerate([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]):
        run = Path(f"cut/seed-{seed}")
        Path("doomed").symlink_to(run)  # So it cannot end before the signal comes.
        status = cut(sweep, number, lambda run=run: logged_steps(run) >= 100)
        Path("doomed").unlink()
        assert graphrl.Agent.load(run).steps >= 50
        assert not is_finished(run)
    assert status == 128 + signal.SIGTERM
    assert main(sweep) == 0
    (result,) = graphrl.report("cut")
    for seed in range(3):
        graphrl.train(agent := graphrl.Agent.from_spec(SPEC, backend="numpy", seed=seed))
        np.testing.assert_equal(
            graphrl.Agent.load(f"cut/seed-{seed}").get_weights(), agent.get_weights()
        )
        assert result["returns"][seed] == graphrl.evaluate(agent).mean_return


def test_a_run_that_stopped_at_its_target_stays_there():
    target = "--set", "run.evaluate_every_steps=50", "--set", "run.target_return=0"
    assert (
        main(command("train", *target, "--out", "run")) == main(["train", "--resume", "run"]) == 0
    )
    assert graphrl.report("run")[0]["steps"] == 50


def test_evaluate_takes_changes_and_samples(capsys):
    Path("ppo.json").write_text(
        json.dumps({"type": "ppo", "run": {"env": "Lights-v0", "steps": 0}})
    )
    assert main(["train", "ppo.json", "--backend", "numpy", "--out", "run"]) == 0

    def returns(*options):
        capsys.readouterr()
        assert main(["evaluate", "run", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["returns"]

    sampled = graphrl.evaluate(graphrl.Agent.load("run"), sample=True).returns
    assert returns("--sample") == sampled != returns()
    assert returns("--sample", "--set", "run.env_options.prize=3") == [3 * x for x in sampled]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "--grid", "discount"], "KEY=VALUES"),
        (["sweep", "--grid", "discount=0.9,,1"], "a value is missing"),
        (["sweep", "--grid", "discount=0.9,2"], "discount"),
        (["sweep", "--grid", "discont=0.9,1"], "did you mean 'discount'"),
        (["sweep", "--grid", "run.seed=1,2"], "pass --seeds"),
        (["sweep", "--workers", "0"], "at least 1"),
        (["sweep", "--env", "Pendulum-v1"], "needs discrete actions"),
        (["train", "--seeds", "0-1", "--seed", "3"], "not both"),
        (["train", "--seeds", "0-1", "--from", "nowhere"], "no checkpoint in nowhere"),
        (["tune", "--search", "discount=log:0:1"], "must start above 0"),
        (["tune", "--search", "discount=linear:1:0.5"], "the lower first"),
        (["tune", "--search", "discount=linear:0.5:2"], "discount"),
        (["tune", "--search", "discount=linar:0:1"], "did you mean 'linear'"),
        (["tune", "--search", "n_step=int:1:2.5"], "whole numbers"),
        (["tune", "--search", "n_step=3"], "or choices"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arguments, message, capsys):
    assert main(command(*arguments)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().glob("runs/*"))


def test_tuning_lifts_a_poor_spec_and_survives_a_kill(capsys):
    poor = "--set", "optimizer.learning_rate=1e-7", "--steps", "300", "--workers", "1"
    assert main(command("train", *poor[:4], "--out", "poor")) == 0
    assert graphrl.report("poor")[0]["iqm"] < 5  # All five lights of an episode.
    search = "--search", "optimizer.learning_rate=log:1e-5:1e-1", "double=true,false"
    tune = command("tune", *poor, *search, "--seeds", "0-1", "--out", "search", "--trials", "12")
    cut(tune, signal.SIGKILL, lambda: logged_steps(Path("search/trials/trial-2")))
    assert main(tune) == 0
    steps = [logged_steps(folder) for folder in Path("search/trials").iterdir()]
    assert len(steps) == 12
    assert min(steps) < 300 == logged_steps(Path("search/trials/trial-2"))
    (check,) = graphrl.report("search/check")
    assert (check["seeds"], check["returns"]) == ([0, 1], [5, 5])
    assert main(["train", "search/best.json", "--backend", "numpy", "--out", "again"]) == 0
    assert weights("again") == weights(next(Path("search/check").glob("*/seed-0")))
    assert main([*tune, "--search", "n_step=1,2"]) == 1
    assert "holds a study with" in capsys.readouterr().err


def test_a_sweep_on_a_cluster_of_two_nodes():
    with_ray("tests.experiments.on_ray", folder=Path("ray").absolute())
    assert {"first", "second"} <= {path.name for path in Path("ray/nodes").iterdir()}
    assert main(command("train", "--seed", "3", "--out", "alone")) == 0
    assert weights("alone") == weights("ray/all/seed-3")


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="did you mean 'steps'"):
        graphrl.sweep(SPEC, out="all", step=5)


def test_a_long_seed_is_not_rounded():
    seed = 2**53 + 1
    assert main(command("train", "--seed", str(seed), "--steps", "1e1", "--out", "run")) == 0
    agent = graphrl.Agent.load("run")
    assert (agent.seed, agent.steps) == (seed, 10)
