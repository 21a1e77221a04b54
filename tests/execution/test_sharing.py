"""TensorFlow agents with equal graphs share what XLA compiles, and nothing else."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphrl
from tests.helpers import assert_same_weights, make_agent

pytest.importorskip("tensorflow")

SMALL = {"network": [], "warmup_steps": 20, "batch_size": 4}
IN_GRAPH = SMALL | {"memory": {"type": "prioritized", "capacity": 64}, "memory_on": "backend"}


def trained(seed, fields, backend="tensorflow", steps=28):
    agent = make_agent("CartPole-v1", backend, seed, **fields)
    graphrl.train(agent, steps=steps)
    return agent


def registered():
    from graphrl.execution.tensorflow.runtimes import runtime_with_one_thread

    while gc.collect():
        pass
    return {name for name in runtime_with_one_thread().list_function_names() if "graphrl" in name}


def in_a_fresh_process(folder):
    def compilations():
        return len(list(folder.glob("xla/*before_optimizations.txt")))

    trained(1, IN_GRAPH, steps=100).save(folder / "agent")
    earlier = compilations()
    trained(0, SMALL)
    assert (first := compilations()) > earlier
    for seed in range(1, 4):
        trained(seed, SMALL)
    assert compilations() == first
    assert not registered()


def test_equal_agents_compile_once_and_threads_get_a_fresh_process_s_weights(tmp_path):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to={tmp_path / 'xla'}"
    command = [sys.executable, "-m", "tests.execution.test_sharing", tmp_path]
    root = Path(__file__).parents[2]
    subprocess.run(command, cwd=root, env=os.environ | {"XLA_FLAGS": flags}, check=True)
    first, names = trained(0, IN_GRAPH), registered()
    with ThreadPoolExecutor(3) as pool:
        agents = list(pool.map(lambda seed: trained(seed, IN_GRAPH, steps=100), [1, 2, 1]))
    assert registered() == names
    del first
    fresh = graphrl.Agent.load(tmp_path / "agent", "numpy")
    assert_same_weights(agents[0], fresh)
    assert_same_weights(agents[2], fresh)


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "ppo", "network": [], "rollout_steps": 14, "epochs": 2},
        SMALL | {"network": [{"type": "gru", "units": 2}], "sequence_steps": 2, "burn_in_steps": 1},
    ],
)
def test_an_agent_goes_on_when_the_one_that_it_shared_with_is_gone(fields):
    earlier = registered()
    first, names = trained(0, fields), registered()
    second = trained(1, fields)
    del first
    assert registered() == names > earlier
    updates = second.updates
    assert graphrl.train(second, steps=28).updates >= updates > 0


def test_graphs_that_differ_in_one_constant_are_not_shared():
    weights = []
    for discount in (0.5, 0.9):
        fields = IN_GRAPH | {"discount": discount, "optimizer": {"type": "sgd"}}
        assert_same_weights(agent := trained(0, fields), trained(0, fields, "numpy"), 1e-7)
        weights.append(agent.get_weights()["online/head/actions/0/kernel"])
    assert np.abs(weights[0] - weights[1]).max() > 1e-6


if __name__ == "__main__":
    in_a_fresh_process(Path(sys.argv[1]))
