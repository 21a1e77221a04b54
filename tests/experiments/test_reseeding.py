"""A worker hands its traced loop on to the next seed, and nothing else."""

import numpy as np
import pytest

from graphrl import Algorithm, tree
from graphrl.agents import checkpoints
from graphrl.experiments.jobs import Job
from graphrl.runs.metrics import read_metrics

COMMON = {"network": [], "batch_size": 8, "preprocessors": [{"type": "standardize"}]}
RUN = {"env": "graphrl/CartPole-v1", "num_envs": 3, "steps": 200, "log_every_steps": 50}
KINDS = {
    "dqn": {"memory": {"type": "prioritized", "capacity": 90}, "n_step": 2, "warmup_steps": 20},
    "ppo": {"rollout_steps": 24, "epochs": 2},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_after_another_equals_the_run_alone(kind, tmp_path):
    def run(name, seed, reusable):
        spec = COMMON | KINDS[kind] | {"type": kind, "run": RUN | {"seed": seed}}
        spec = Algorithm.from_spec(spec).to_spec()
        Job(tmp_path / name, spec, "tensorflow", 2, None, (), {}, 0).run(reusable)
        rows = [row | {"steps_per_second": 0} for row in read_metrics(tmp_path / name)]
        state = checkpoints.read(tmp_path / name)
        return rows, state["spec"], tree.leaves(state["training"]["executor"]["variables"])

    alone = run("alone", 1, reusable := [])
    traced = reusable[0].executor.function("loop")
    assert run("other", 2, reusable)[0] != alone[0]
    np.testing.assert_equal(run("again", 1, reusable), alone)
    assert reusable[0].executor.function("loop") is traced
