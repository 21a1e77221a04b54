"""Each shipped spec trains, cut down to a few steps and a small memory."""

import pytest

import graphrl
from graphrl.spec_files import shipped_specs
from tests.agents.test_hindsight import Point

BRIEF = {"warmup_steps": 24, "update_every_steps": 8, "updates_per_round": 1, "batch_size": 4}
BRIEF |= {"rollout_steps": 32, "epochs": 1}


@pytest.mark.parametrize("name", shipped_specs())
def test_a_shipped_spec_trains(name):
    spec = graphrl.Algorithm.from_spec(name).to_spec()
    spec = {key: BRIEF.get(key, value) for key, value in spec.items()}
    spec["execution"]["samplers"] = 0  # Ray's own tests run in a network namespace.
    if "memory" in spec:
        spec["memory"]["capacity"] = 3000
    if spec.get("demonstrations"):
        spec["demonstrations"]["pretrain_updates"] = 2
    if spec["type"] == "ppo":
        spec["sequence_steps"] = 1
    env = Point() if spec["run"]["env"] == "FetchReach-v4" else None  # It is not installed.
    agent = graphrl.Agent.from_spec(spec, env, backend="numpy")
    before = agent.get_weights()
    updates = graphrl.train(agent, steps=32, num_envs=1).updates
    turns = len(agent.codec.agents) if spec["type"] == "happo" else 1
    assert updates == (8 * turns if "epochs" in spec else 1) + 2 * bool(spec.get("demonstrations"))
    assert any(
        (x != before[path]).any() for path, x in agent.get_weights().items() if "kernel" in path
    )
