"""Steps as an algorithm's memory holds them, and the returns over several of them."""

from typing import NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.components.batches import Outcome
from graphrl.components.memories.memory import Memory, Sample
from graphrl.ops import Tensor
from graphrl.tree import Tree


class Transition(NamedTuple):
    """One step in each of B environments. Observations are as early preprocessors leave them."""

    observation: Tree
    action: Tensor
    reward: Tensor
    terminated: Tensor
    """False where a time limit cut the episode."""
    next_observation: Tree
    mask: Tensor | None = None
    """The legal actions [B, K, A]; None until the environment has given a mask."""
    next_mask: Tensor | None = None
    extras: dict[str, Tensor] | None = None
    """What a kind of algorithm keeps beside these."""


def use_masks(memory: Memory, all_legal: np.ndarray, in_use: bool = True) -> None:
    """Have a memory keep masks from now on, or not. Earlier steps get `all_legal`."""
    for column in tree.leaves((memory.columns.mask, memory.columns.next_mask)):
        column.initializer, column.in_use = all_legal, in_use


def n_step_outcome(
    memory: Memory, sample: Sample, steps: int, discount: float
) -> tuple[Outcome, Tensor]:
    """What followed each sampled step, and over how many steps.

    That is fewer than `steps` where the episode ends, or has not been stored any further yet.
    """
    reward = sample.records.reward
    factor = ops.constant(np.full(reward.shape, discount, np.float32))
    spans = ops.constant(np.ones(reward.shape, np.int64))
    for _ in range(steps - 1):
        earlier, sample = sample, memory.following(sample)
        moved = sample.slots != earlier.slots
        reward = ops.where(moved, reward + factor * sample.records.reward, reward)
        factor = ops.where(moved, factor * discount, factor)
        spans = spans + ops.cast(moved, "int64")
    last: Transition = sample.records
    factor = ops.where(last.terminated, 0.0, factor)
    return Outcome(reward, factor, last.next_observation, last.next_mask), spans
