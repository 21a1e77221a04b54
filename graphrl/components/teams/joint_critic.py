"""HAD3QN's central critic, with one output for each joint action (Zhong et al. 2024)."""

import math

import numpy as np

from graphrl import ops
from graphrl.components.actions import greedy
from graphrl.components.layers.containers import Features
from graphrl.components.values.heads import ActionHead
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor


def _strides(sizes: list[int]) -> Tensor:
    return ops.constant(np.array([math.prod(sizes[:i]) for i in range(len(sizes))], np.int64))


def joint_index(action: Tensor, sizes: list[int]) -> Tensor:
    """The number [B] of each joint action [B, n]. The first agent's action counts fastest."""
    return ops.sum(action * _strides(sizes), 1)


def sequential_targets(
    table: Tensor, action: Tensor, legal: Tensor, alive: Tensor, order: Tensor, sizes: list[int]
) -> Tensor:
    """Each agent's target [B, n], as the agents take turns in `order`, from a joint action [B, n].

    At its turn, an agent's target is the value in `table` [B, joint actions] of the joint action as
    it stands. Then its action gives way to its best legal response, for those after it.
    """
    batch, count = action.shape
    values, index = ops.reshape(table, (-1,)), joint_index(action, sizes)
    index = index + ops.constant(np.arange(batch) * table.shape[1])
    choices, targets = ops.constant(np.arange(max(sizes))), ops.zeros((batch, count))
    legal = ops.cast(legal, "float32")
    for turn in range(count):
        agent = order[turn] + ops.zeros((batch,), "int64")
        targets = targets + ops.take(values, index)[:, None] * ops.one_hot(agent, count)
        allowed, stride = ops.pick(legal, agent) > 0, ops.take(_strides(sizes), agent)
        moved = index[:, None] + (choices - ops.pick(action, agent)[:, None]) * stride[:, None]
        moved = ops.where(allowed, moved, index[:, None])
        response = ops.pick(moved, greedy(ops.take(values, moved), allowed))
        index = ops.where(ops.pick(alive, agent) > 0, response, index)
    return targets


class JointCritic(Component, type=None):
    """States [B, S] to the values [B, joint actions]."""

    network: Features
    head: ActionHead

    @graph_fn
    def __call__(self, state: Tensor) -> Tensor:
        return self.head(self.network(state))[:, 0]
