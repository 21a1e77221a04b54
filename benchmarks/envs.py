"""Variants of CartPole that only benchmarks use. Importing this registers them."""

import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict


def split() -> gymnasium.Env[Any, Any]:
    """Shows the cart and the pole under separate keys."""
    half = Box(-1e9, 1e9, (2,))
    return gymnasium.wrappers.TransformObservation(
        CartPoleEnv(), lambda x: {"cart": x[:2], "pole": x[2:]}, Dict(cart=half, pole=half)
    )


class Slow(CartPoleEnv):
    """Waits 5 ms in each step, as for a simulator in another process."""

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


gymnasium.register("SplitCartPole-v0", "benchmarks.envs:split", max_episode_steps=500)
gymnasium.register("SlowCartPole-v0", "benchmarks.envs:Slow", max_episode_steps=500)
