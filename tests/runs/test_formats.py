"""Checkpoints that earlier versions wrote open whole, and go on as they did there.

Beside each folder of format 1, an archive holds what the version that wrote it said: of the memory,
of the next update, and of the memory and the weights some steps later. Those of format 2 are the
same agents, loaded and saved again.
"""

from pathlib import Path

import numpy as np
import pytest

import graphrl
from graphrl import Agent, tree
from graphrl.spaces import Box, Dict, Discrete, MultiDiscrete
from tests.helpers import Noise, floats, memory_size, on_host, records

FIXTURES = Path(__file__).parent / "fixtures"
IMAGES = Dict(grey=Box(0, 255, (16, 16), np.uint8), flags=Box(0, 1, (10, 13), bool))
ENVS = {
    "masks": lambda: Noise(floats(2), MultiDiscrete([2, 3]), masks=True),
    "frames": lambda: Noise(IMAGES, Discrete(2)),
}
NAMES = ("ppo", "sac", "dqfd", "windows", "masks", "frames", "own_loop")
FOLDERS = [
    *(f"format_1/{name}" for name in NAMES),
    "format_2/ppo",
    "format_2/frames",
    "format_2/dqfd",
]


def contents(agent):
    memory, slots, held = (
        agent.algorithm.steps_memory,
        np.arange(memory_size(agent)),
        records(agent),
    )
    found = {
        "records": held._asdict(),
        "successors": on_host(agent, memory.successors, slots),
        "priorities": on_host(agent, memory.priorities, slots),
    }
    if memory.permanent is not None:
        found["margins"] = held.extras["margin"][: agent.learner.clock.held().permanent]
    return found


def go_on(agent, name):
    if name != "own_loop":
        graphrl.train(agent, ENVS[name]() if name in ENVS else None, 12)
        return
    for t in (7, 8, 0, 1, 2, 3):
        agent.observe([t], agent.act([t]), t / 9, [t + 1], t == 8, False)
        agent.update_if_due()


def behaviour(folder):
    found = {"saved": contents(Agent.load(folder, "numpy"))}
    found["next_loss"] = Agent.load(folder, "numpy").update()["loss"]
    go_on(agent := Agent.load(folder, "numpy"), folder.name)
    found |= {"later": contents(agent), "weights": agent.get_weights()}
    return tree.keyed_leaves(found | {"counts": np.array([agent.steps, agent.updates])})


@pytest.mark.parametrize("name", FOLDERS)
def test_a_checkpoint_opens_whole_and_goes_on_as_it_did(name):
    found = behaviour(FIXTURES / name)
    with np.load(FIXTURES / "format_1" / f"{Path(name).name}.npz") as expected:
        for key, value in expected.items():
            tolerance = 0 if key.startswith("saved/records") else 1e-4
            np.testing.assert_allclose(found[key], value, tolerance, tolerance / 10, err_msg=key)


@pytest.mark.parametrize("name", FOLDERS)
def test_each_link_leads_back(name):
    agent = Agent.load(FIXTURES / name, "numpy")
    memory, slots = agent.algorithm.steps_memory, np.arange(memory_size(agent))
    successors, expected = on_host(agent, memory.successors, slots), slots.copy()
    expected[successors[successors != slots]] = slots[successors != slots]
    assert on_host(agent, memory.predecessors, slots).tolist() == expected.tolist()
