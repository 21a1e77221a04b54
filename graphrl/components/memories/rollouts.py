"""The memory of an on-policy algorithm: the steps since it last learned."""

import math
from typing import NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.components.batches import Assessment, RolloutBatch, Windows
from graphrl.components.memories.memory import Memory, rows_of
from graphrl.components.memories.transitions import Transition
from graphrl.components.memories.windows import as_rows
from graphrl.graph import Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace
from graphrl.tree import Tree


class Minibatches(NamedTuple):
    """Which of a rollout's steps each update takes, as windows [updates, ..., T, B]."""

    positions: Tensor
    share: Tensor | None
    """With a mean of 1 in each update, and 0 for padding. None if there is none."""
    recalls: Tensor | None
    """For a network that remembers: which steps start from their recorded state."""


class Rollouts(Memory, type=None):
    """Linked steps, which are handed out in order. A position counts from the first unused one."""

    def create_variables(self, records: AnySpace, previous: AnySpace | None = None) -> None:
        super().create_variables(records, previous)
        self.used = Variable((), trainable=False, dtype="int64")
        """How many steps have been learned from."""

    def slots_at(self, positions: Tensor) -> Tensor:
        """Where the steps at some positions are stored."""
        return self.slots_of(self.used.value + positions)

    @graph_fn
    def steps(self, start: int, end: int) -> Transition:
        """The steps between two positions."""
        return self.read(self.slots_at(start + ops.arange(end - start)))

    def first(self, columns: Tree, count: int) -> Tree:
        """What some columns hold for a rollout of so many steps."""
        return rows_of(columns, self.slots_at(ops.arange(count)))

    def next_positions(self, count: int) -> Tensor:
        """For a rollout of so many steps: where each one's episode goes on, or its own position."""
        own = ops.arange(count)
        slots = self.slots_at(own)
        positions = own + (self.successors(slots) - slots) % self.capacity
        return ops.where(positions < count, positions, own)

    @graph_fn
    def minibatches(
        self, count: int, epochs: int, batch_size: int | None, length: int | None, replicas: int
    ) -> Minibatches:
        """Shuffle a rollout of `count` steps for each epoch, and cut it into batches.

        With a `length`, episodes are laid end to end and cut into windows of so many steps.
        """
        steps = length or 1
        windows, per_epoch = math.ceil(count / steps), batches_per_epoch(count, batch_size, length)
        size = replicas * math.ceil(windows / per_epoch / replicas)
        ordered = np.tile(np.arange(per_epoch * size), (epochs, 1))
        chosen = ops.constant(ordered)
        if per_epoch > 1:
            padding = ops.constant(ordered[:, windows:])
            chosen = ops.concat([ops.random_permutations(epochs, windows), padding])
            # Dealt out like cards, so that the padding is spread over the batches.
            chosen = ops.transpose(ops.reshape(chosen, (epochs, size, per_epoch)), (0, 2, 1))
        shape = (-1, 1, size) if replicas == 1 else (-1, replicas, 1, size // replicas)
        places = ops.reshape(chosen, shape) * steps + ops.arange(steps)[:, None]
        share = None
        if per_epoch * size * steps > count:
            real = ops.cast(places < count, "float32")
            share = real / ops.mean(real, tuple(range(1, real.ndim)), keepdims=True)
            places = ops.minimum(places, count - 1)
        if length is None:
            return Minibatches(places, share, None)
        order, begins = by_episode(self.next_positions(count))
        recalls = ops.take(begins, places) | (ops.arange(steps) == 0)[:, None]
        return Minibatches(ops.take(order, places), share, recalls)

    def batch(
        self, chosen: Minibatches, assessment: Assessment, state_shapes: dict[str, tuple[int, ...]]
    ) -> RolloutBatch:
        """The steps of some minibatches, with their part of the rollout's assessment."""
        columns, rows = self.columns, as_rows(chosen.positions)
        slots = self.slots_at(rows)
        if chosen.recalls is None:
            observation = rows_of(columns.observation, slots)
        else:
            by_step = self.slots_at(chosen.positions)
            recorded = {
                path: ops.reshape(
                    rows_of(columns.extras[f"state/{path}"], by_step),
                    (*by_step.shape[:-1], -1, *shape),
                )
                for path, shape in state_shapes.items()
            }
            observations = rows_of(columns.observation, by_step)
            observation = Windows(observations, None, None, None, chosen.recalls, recorded)
        return RolloutBatch(
            observation,
            rows_of(columns.action, slots),
            tree.map_leaves(lambda x: ops.take(x, rows), assessment),
            None if chosen.share is None else as_rows(chosen.share),
            rows_of(columns.mask, slots),
        )

    @graph_fn
    def release(self, count: int) -> None:
        """Count so many more steps as used."""
        self.used.assign(self.used.value + count)


def batches_per_epoch(count: int, batch_size: int | None, length: int | None) -> int:
    """Into how many batches a rollout of so many steps is cut."""
    windows = math.ceil(count / (length or 1))
    return math.ceil(windows / (batch_size or windows))


def by_episode(successor: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that put steps episode after episode, and where in that order each begins."""
    count, last = successor.shape[0], successor
    for _ in range(count.bit_length()):
        last = ops.take(last, last)
    order = ops.argsort(ops.cast(last * count + ops.arange(count), "float64"))
    ends = ops.take(last, order)
    return order, ends != ops.concat([ends[:1] - 1, ends[:-1]])
