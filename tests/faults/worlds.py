"""Small environments that keep a log of what was done to them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import graphrl
from tests.helpers import dense, make_agent

LEARNS = {"network": dense(4), "warmup_steps": 20, "batch_size": 8}
VECTORS = [(kind, mode) for kind in (SyncVectorEnv, AsyncVectorEnv) for mode in AutoresetMode]


def small_agent(env, **fields):
    return make_agent(env, **LEARNS | fields)


class Clock(gymnasium.Env):
    """Shows the time since its reset, pays 1 a step, and is cut after `length` steps."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, length=None):
        self.length, self.calls = length, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.calls.append("reset")
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.calls.append("step")
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time == self.length, {}

    def close(self):
        self.calls.append("close")


class Samples(graphrl.Callback):
    """Gathers what updates draw from the memory."""

    def __init__(self):
        self.batches = []

    def on_update_start(self, session, batch):
        self.batches.append(batch)

    def steps(self):
        """The distinct pairs of an observation and the next one, if each is a single number."""
        return {
            pair
            for batch in self.batches
            for pair in zip(
                batch.observation.ravel().tolist(),
                batch.outcome.observation.ravel().tolist(),
                strict=True,
            )
        }


def stored_steps(agent, env, steps):
    """Train on, and return the pairs that are drawn. Updates far outnumber the steps."""
    graphrl.train(agent, env, steps, callbacks=[samples := Samples()])
    assert samples.batches
    return samples.steps()


DRAWS_ALL = {"warmup_steps": 0, "update_every_steps": 1, "batch_size": 256}
