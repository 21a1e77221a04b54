"""QMIX's mixer is bounded by default, and stored agents keep the form that they learned with."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import Agent, Algorithm
from graphrl.cli import main

STORED = Path(__file__).parent / "fixtures/qmix_0_1_0"
SPEC = {"type": "qmix", "network": [], "mixing_units": 3, "hypernetwork_units": []}
SEEN = {
    "agent_0": [0.01652764, 0.8132702, 0.91275555],
    "agent_1": [0.9350724, 0.81585354, 0.0027385],
}
STATE = [0.12573022, -0.13210486, 0.64042264]
GAVE = [[-0.10836786, 0.34273043], [0.12729234, 0.66629100]]
"""What graphrl 0.1.0 made of these with the stored agent."""


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(1, 30))
def test_the_teams_value_rises_with_its_agents_but_no_faster_than_their_sum(seed, scale):
    agent = Agent.from_spec({"type": "qmix"}, "games/two_step-v0", backend="numpy", seed=seed)
    weights = agent.get_weights()
    agent.set_weights({path: scale * x for path, x in weights.items() if "_weights" in path})
    before = agent.joint_q_values(SEEN, STATE)
    last_bias = [path for path in weights if path.startswith("online/agents")][-1]
    agent.set_weights({last_bias: weights[last_bias] + 1})
    rise = agent.joint_q_values(SEEN, STATE) - before
    assert ((rise > 0) & (rise < 2.001)).all()


def test_a_stored_agent_gives_the_values_that_it_gave(tmp_path):
    with_own_spec = Agent.load(STORED, spec=SPEC | {"memory": {"capacity": 40}})
    with_own_spec.save(tmp_path, policy_only=True)
    for agent in (Agent.load(STORED), with_own_spec, Agent.load(tmp_path)):
        np.testing.assert_allclose(agent.joint_q_values(SEEN, STATE), GAVE, atol=1e-5)


def test_a_stored_run_goes_on_in_the_papers_form(tmp_path, capsys):
    assert Algorithm.from_spec(STORED / "spec.json").mixing_weights == "abs"
    shutil.copytree(STORED, run := tmp_path / "run")
    assert main(["train", "--resume", str(run), "--steps", "60"]) == 0
    assert "edited" not in capsys.readouterr().err
    assert Agent.load(run).to_spec()["mixing_weights"] == "abs"


@pytest.mark.parametrize("spec", ["qmix_spread", {"type": "qmix"}])
def test_no_lower_discount_is_needed(spec):
    found = graphrl.Algorithm.from_spec(spec)
    assert (found.discount, found.mixing_weights) == (0.99, "softmax")
