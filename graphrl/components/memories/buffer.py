"""The replay buffer of an off-policy algorithm: steps go in, and batches come out."""

import math
from typing import NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.components.batches import Batch, Outcome
from graphrl.components.memories.memory import NO_RECORD, Memory, Sample
from graphrl.components.memories.transitions import Transition, n_step_outcome
from graphrl.components.memories.windows import (
    Window,
    as_rows,
    history,
    window_priorities,
    windows_around,
)
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor

Links = dict[str, Tensor]
"""What joins an episode's next step to the steps that are stored already, for each environment."""


class Drawn(NamedTuple):
    """Where the steps of some batches lie."""

    slots: Tensor
    real: Tensor | None = None
    """For windows, 1 for each slot that is not padding."""
    weights: Tensor | None = None


class ReplayBuffer(Component, type=None):
    """Makes batches from the steps in a memory, with n-step returns, and as windows if asked."""

    memory: Memory
    batch_size: int
    n_step: int
    discount: float
    window: Window | None = None

    def model_post_init(self, context: object) -> None:
        self.memory.batch_size = self.batch_size

    def first_links(self, count: int) -> Links:
        """Those of so many new episodes."""
        links = {}
        if self.n_step > 1 or self.window or self.memory.needs_links:
            links["previous"] = ops.constant(np.full(count, NO_RECORD))
        if self.window:
            links["place"] = ops.zeros((count,), "int64")
        if self.memory.permanent is not None:
            links["margin"] = ops.zeros((count,))
        return links

    def links_in_order(self, time: Tensor) -> Links:
        """Those of consecutive steps that go in at once, from each one's time in its episode."""
        links = self.first_links(count := time.shape[0])
        if "previous" in links:
            earlier = self.memory.inserted.value + ops.arange(count) - 1
            links["previous"] = ops.where(time > 0, earlier, links["previous"])
        return links | {"place": time % self.window.length} if self.window else links

    def insert(self, step: Transition, links: Links) -> Links:
        """Store a step of each environment, and return the links for their next ones."""
        extras: Links = {name: links[name] for name in ("place", "margin") if name in links}
        numbers = self.memory.insert(step._replace(extras=extras or None), links.get("previous"))
        links = links | {"previous": numbers} if "previous" in links else links
        return (
            links | {"place": (links["place"] + 1) % self.window.length} if self.window else links
        )

    @graph_fn
    def sample(self, shape: tuple[int, ...]) -> tuple[Batch, Drawn]:
        """Batches with these leading axes. The last counts the steps or windows of each."""
        sample = self.memory.sample(math.prod(shape))
        if len(shape) > 1:
            sample = tree.map_leaves(lambda x: ops.reshape(x, (*shape, *x.shape[1:])), sample)
        return self.batch_of(sample)

    def batch_of(self, sample: Sample) -> tuple[Batch, Drawn]:
        """The batch of some sampled steps, or of the windows that they lie in."""
        memory, window, drawn, share = self.memory, self.window, Drawn(sample.slots), None
        observation = sample.records.observation
        if window is not None:
            slots, real = windows_around(memory, sample.slots, window.length)
            drawn = Drawn(slots, real)
            observation = history(memory, slots[..., 0, :], window, self.n_step)
            # A window is drawn in proportion to its length, so each of its steps counts for less.
            share = as_rows(real / ops.mean(real, -2, keepdims=True))
            weights = (
                None if sample.weights is None else ops.concat([sample.weights] * window.length)
            )
            sample = Sample(memory.read(as_rows(slots)), as_rows(slots), weights)

        def outcome(steps: int) -> Outcome:
            found, spans = n_step_outcome(memory, sample, steps, self.discount)
            if window is None:
                return found
            rows = observation.rows + spans * drawn.slots.shape[-1]
            return found._replace(observation=observation._replace(rows=rows))

        step: Transition = sample.records
        batch = Batch(
            observation, step.action, outcome(self.n_step), sample.weights, share, step.mask
        )
        if memory.permanent is not None and step.extras is not None:
            batch = batch._replace(
                first_outcome=outcome(1) if self.n_step > 1 else None,
                demonstrated=ops.cast(sample.slots < memory.permanent.value, "float32"),
                margin=step.extras["margin"],
            )
        return batch, drawn._replace(weights=sample.weights)

    @graph_fn
    def update_priorities(self, drawn: Drawn, errors: Tensor) -> None:
        """Give the steps that were learned from the priorities of their errors [..., B, any]."""
        self.memory.update_priorities(ops.reshape(drawn.slots, (-1,)), priorities(drawn, errors))


def priorities(drawn: Drawn, errors: Tensor) -> Tensor:
    """The new priority of each slot that was drawn, in one vector."""
    sizes = ops.sum(ops.abs(errors), -1)
    # A diverging update must not spoil the memory. Looking at the weights also tells XLA that the
    # memory has been read before it is written, which spares a copy of it.
    weighted = sizes if drawn.weights is None else sizes * drawn.weights
    sizes = ops.where(weighted < math.inf, sizes, 0.0)
    return ops.reshape(sizes if drawn.real is None else window_priorities(sizes, drawn.real), (-1,))
