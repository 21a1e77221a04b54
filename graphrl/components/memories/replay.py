"""Replay memories."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from graphrl import ops
from graphrl.components.memories import sum_tree
from graphrl.components.memories.memory import Memory
from graphrl.components.schedules import FractionSchedule, Linear
from graphrl.graph import Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace

_ENTERED_AT_ONCE = 64
_SEARCHED_AT_ONCE = 4096


class Replay(Memory):
    """A ring of steps, drawn uniformly."""

    def draw(self, count: int) -> tuple[Tensor, Tensor | None]:
        shares = ops.random_uniform((count,), "float64")
        return ops.cast(shares * ops.cast(self.size(), "float64"), "int64"), None


class Prioritized(Memory):
    """A ring of steps, drawn by the size of their last error (Schaul et al. 2016)."""

    alpha: NonNegativeFloat = 0.6
    """The exponent on priorities; 0 is uniform."""
    beta: FractionSchedule = Linear(start=0.4, end=1.0, steps=100_000)
    """The exponent of the importance weights: a number or a schedule."""
    epsilon: PositiveFloat = 1e-6
    """Added to each priority, so that every step can be drawn."""

    def create_variables(self, records: AnySpace, previous: AnySpace | None = None) -> None:
        super().create_variables(records, previous)
        self.tree = sum_tree.levels(self.capacity, self.size_on_host)
        """A record's mass is its priority to the power of alpha."""
        self.largest_mass = Variable((), 1.0, trainable=False, dtype="float64")
        self.least_mass = Variable((), -1.0, trainable=False, dtype="float64")
        self.lightest = Variable((), trainable=False, dtype="int64")
        """The slot that had the least mass. It is out of date if its mass has changed since."""
        self.entered = Variable((), trainable=False, dtype="int64")
        """How many of the records have been given a mass."""

    def masses(self, slots: Tensor) -> Tensor:
        """The masses in some slots, as float64."""
        return ops.take(self.tree[0].value, slots)

    def draw(self, count: int) -> tuple[Tensor, Tensor | None]:
        self._enter_new_records()
        strata = self.batch_size if self.batch_size and not count % self.batch_size else count
        ends = ops.constant(1.0 + np.arange(count) % strata)
        shares = (ends - ops.random_uniform((count,), "float64")) / strata
        size = self.size()
        slots = ops.minimum(sum_tree.find(self.tree, shares), size - 1)
        is_stale = self.masses(self.lightest.value) != self.least_mass.value
        self._find_lightest(ops.where(is_stale, size, 0))
        ratios = ops.cast(self.least_mass.value / self.masses(slots), "float32")
        return slots, ratios ** self.beta.now()

    @graph_fn
    def update_priorities(self, slots: Tensor, priorities: Tensor) -> None:
        self._enter_new_records()
        masses = (ops.cast(priorities, "float64") + self.epsilon) ** self.alpha
        sum_tree.assign(self.tree, slots, masses)
        self.largest_mass.assign(ops.maximum(self.largest_mass.value, ops.max(masses, 0)))
        self._note_lightest(slots, is_first=False)

    def priorities(self, slots: Tensor) -> Tensor:
        self._enter_new_records()
        priorities = self.masses(slots) ** (1 / (self.alpha or 1)) - self.epsilon
        return ops.relu(ops.cast(priorities, "float32"))

    def _enter_new_records(self) -> None:
        """Give new records the largest mass. For many at once, that is hardly more work."""
        end = self.inserted.value
        if self.entered.value is end:  # For a loop that cannot run, XLA would still copy the tree.
            return

        def enter(first: Tensor) -> Tensor:
            slots = self.slots_of(ops.minimum(first + ops.arange(_ENTERED_AT_ONCE), end - 1))
            masses = self.largest_mass.value + ops.zeros(slots.shape, "float64")
            sum_tree.assign(self.tree, slots, masses)
            return first + _ENTERED_AT_ONCE

        ops.while_loop(lambda first: first < end, enter, self.entered.value)
        self.entered.assign(end)

    def _find_lightest(self, end: Tensor) -> None:
        """Search the slots below `end` anew."""

        def search(first: Tensor) -> Tensor:
            slots = ops.minimum(first + ops.arange(_SEARCHED_AT_ONCE), end - 1)
            self._note_lightest(slots, is_first=first == 0)
            return first + _SEARCHED_AT_ONCE

        ops.while_loop(lambda first: first < end, search, end * 0)

    def _note_lightest(self, slots: Tensor, is_first: Tensor | bool) -> None:
        slot = ops.take(slots, ops.argmax(-self.masses(slots)))
        is_lighter = ((mass := self.masses(slot)) <= self.least_mass.value) | is_first
        self.lightest.assign(ops.where(is_lighter, slot, self.lightest.value))
        self.least_mass.assign(ops.where(is_lighter, mass, self.least_mass.value))
