"""Environments that only benchmarks use. Importing this registers them."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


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


class PlainStockControl(gymnasium.Env[Any, Any]):
    """The task of examples/stock_control.py in plain Python, to time that component against."""

    orders = (0, 5, 10, 15, 20)

    def __init__(self, capacity: int = 40, lead_days: int = 3) -> None:
        self.capacity, self.lead_days = capacity, lead_days
        self.action_space = Discrete(len(self.orders))
        self.observation_space = Dict(
            goods=Box(0, 1, (1 + lead_days,)),
            weekday=Discrete(7),
            action_mask=MultiBinary(len(self.orders)),
        )

    def _observe(self) -> dict[str, Any]:
        room = self.capacity - sum(self.goods)
        return {
            "goods": np.array([units / self.capacity for units in self.goods], np.float32),
            "weekday": self.weekday,
            "action_mask": np.array([order <= room for order in self.orders], np.int8),
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.goods, self.weekday = [0] * (1 + self.lead_days), 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        shelf, arriving, *later = self.goods
        order = min(self.orders[action], self.capacity - sum(self.goods))
        usual = 9 if self.weekday >= 5 else 5
        demand = max(0, round(usual + 2 * self.np_random.standard_normal(dtype=np.float32)))
        sold = min(shelf, demand)
        profit = 3 * sold - order - 4 * (order > 0) - 0.1 * (shelf - sold)
        self.goods = [shelf - sold + arriving, *later, order]
        self.weekday = (self.weekday + 1) % 7
        return self._observe(), profit, False, False, {}


gymnasium.register(
    "PlainStockControl-v0", "benchmarks.envs:PlainStockControl", max_episode_steps=91
)
gymnasium.register("SplitCartPole-v0", "benchmarks.envs:split", max_episode_steps=500)
gymnasium.register("SlowCartPole-v0", "benchmarks.envs:Slow", max_episode_steps=500)
