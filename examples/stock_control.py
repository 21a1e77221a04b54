"""An environment of one's own, which docs/environments.md explains."""

import numpy as np

import graphrl
from graphrl import graph_fn, ops
from graphrl.spaces import Box, Dict, Discrete, MultiBinary

ORDERS = np.array([0, 5, 10, 15, 20], np.float32)


class StockControl(graphrl.Environment):
    """Each day a shop orders goods, which arrive some days later. Unmet demand is lost."""

    max_episode_steps: int = 91
    capacity: int = 40
    lead_days: int = 3

    action_space = Discrete(len(ORDERS))

    @property
    def observation_space(self):
        goods = Box(0, 1, (1 + self.lead_days,))
        return Dict(goods=goods, weekday=Discrete(7), action_mask=MultiBinary(len(ORDERS)))

    @graph_fn
    def reset(self, count):
        # The goods on the shelf, then those that arrive in one day, in two days, and so on.
        return ops.zeros((count, 1 + self.lead_days)), ops.zeros((count,), "int64")

    @graph_fn
    def observe(self, state):
        goods, weekday = state
        fits = ops.constant(ORDERS) <= self.capacity - ops.sum(goods, 1, keepdims=True)
        return {"goods": goods / self.capacity, "weekday": weekday, "action_mask": fits}

    @graph_fn
    def step(self, state, action):
        goods, weekday = state
        order = ops.take(ops.constant(ORDERS), action)
        order = ops.minimum(order, self.capacity - ops.sum(goods, 1))
        usual = 5 + 4 * ops.cast(weekday >= 5, "float32")
        demand = ops.relu(ops.round(usual + 2 * ops.random_normal(action.shape)))
        sold = ops.minimum(goods[:, 0], demand)
        left = goods[:, 0] - sold
        profit = 3 * sold - order - 4 * ops.cast(order > 0, "float32") - 0.1 * left
        goods = ops.concat([(left + goods[:, 1])[:, None], goods[:, 2:], order[:, None]])
        return (goods, (weekday + 1) % 7), profit, False
