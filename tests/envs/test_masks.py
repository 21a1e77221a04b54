"""Masks as people really write them are honoured or refused, but never dropped."""

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import DataError
from graphrl.spaces import Dict, Discrete
from tests.helpers import Noise, floats, make_agent


class MaskByMethod(gymnasium.Wrapper):
    """Hides the info, and so the mask, of an environment that insists on legal actions."""

    def reset(self, **options):
        return self.env.reset(**options)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}

    def action_masks(self):
        return self.env.legal[0]


@pytest.mark.parametrize("vectorised", [False, True])
def test_an_action_masks_method_is_used(vectorised):
    def make():
        return gymnasium.Wrapper(MaskByMethod(Noise(floats(2), Discrete(5), masks=True)))

    env = gymnasium.vector.SyncVectorEnv([make] * 2) if vectorised else make()
    agent = make_agent(env, warmup_steps=20)
    graphrl.train(agent, env, steps=60)
    graphrl.train(agent, env, steps=20)
    graphrl.evaluate(agent, env, episodes=3)
    assert agent.uses_masks


def test_a_mask_that_the_space_does_not_declare_is_refused():
    agent = make_agent((Dict(x=floats()), Discrete(2)))
    with pytest.raises(DataError, match="declare it in observation_space"):
        agent.act({"x": 0, "action_mask": [0, 1]})


@pytest.mark.parametrize("mask", [[0, -1e9], [0, -np.inf], [1, np.nan], [0.5, 1]])
def test_a_mask_of_other_numbers_is_refused(mask):
    with pytest.raises(DataError, match="1 for legal and 0 for illegal"):
        make_agent((floats(), Discrete(2))).act(0, info={"action_mask": np.array(mask)})


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_a_mask_may_have_any_dtype(dtype):
    agent = make_agent((floats(), Discrete(3)))
    info = {"action_mask": np.array([0, 0, 1], dtype)}
    assert {agent.act(0, info=info) for _ in range(10)} == {2}
