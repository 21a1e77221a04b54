"""Environments and wrappers that other processes can import."""

import os
import string
import threading

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple


class Walk(gym.Env):
    """Random lengths, masks in some episodes only, and one array for all its observations."""

    observation_space = Box(-50, 50, (2,))
    action_space = Discrete(3)

    def __init__(self, fault=None):
        self.seen, self.fault = np.zeros(2, np.float32), fault

    def info(self):
        if not self.has_masks:
            return {}
        self.mask = np.arange(3) != self.np_random.integers(3)
        return {"action_mask": self.mask}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        print("A line among the replies would spoil them.")
        self.seen[:] = self.np_random.normal(), 0
        self.mask = np.ones(3, bool)
        self.has_masks = self.np_random.random() < 0.5
        return self.seen, self.info()

    def step(self, action):
        assert not self.has_masks or self.mask[action]
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "raise":
            raise KeyError("no such door")
        self.seen += action - 1, 1
        reward = np.nan if self.fault == "nan" and self.seen[0] > 1 else float(self.seen[0])
        info = self.info() | {
            "age": int(self.seen[1]),
            "lock": threading.Lock(),
            "pid": os.getpid(),
        }
        return self.seen, reward, bool(self.np_random.random() < 0.1), False, info


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Sign(gym.Env):
    """One step. The cue is the action that pays."""

    observation_space = Dict(
        cue=Discrete(2), noise=Box(0, 1, (2,)), note=Text(9, charset=string.ascii_letters)
    )
    action_space = Discrete(2)

    def seen(self):
        return {"cue": self.cue, "noise": np.zeros(2, np.float32), "note": "hello"}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.seen(), {}

    def step(self, action):
        return self.seen(), float(action == self.cue), True, False, {}


class Pair(gym.Env):
    """Two agents in Tuples. Each earns by repeating its own cue: the first 1, the second 3."""

    observation_space = Tuple([Discrete(2), Discrete(3)])
    action_space = Tuple([Discrete(2), Discrete(4)])
    masks = (np.ones(2, bool), np.array([1, 1, 1, 0], bool))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = tuple(self.np_random.integers([2, 3]))
        return self.state, {"action_mask": self.masks}

    def step(self, action):
        assert action[1] != 3
        hits = np.equal(action, self.state)
        return self.state, list(hits * [1.0, 3.0]), True, False, {"is_success": hits.all()}


gym.register("worlds/Walk-v0", Walk, max_episode_steps=7, disable_env_checker=True)
gym.register("worlds/Sign-v0", Sign)
gym.register("worlds/Pair-v0", Pair)
