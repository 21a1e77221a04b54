"""The steps that a policy took since it last learned."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphrl import spaces, tree
from graphrl.components.memories.frames import FrameColumn, Slots
from graphrl.components.memories.transitions import Transitions
from graphrl.spaces import AnySpace, Branches


class Rollouts(Transitions):
    """A ring that also keeps the episode states that each step was acted from."""

    def __init__(
        self,
        capacity: int,
        space: AnySpace,
        branches: Branches,
        states: Mapping[str, AnySpace],
        discount: float,
    ) -> None:
        super().__init__(capacity, space, branches, linked=True)
        self.discount = discount
        self.states = {
            path: np.zeros((capacity, *(x.shape or ())), spaces.graph_dtype(x))
            for path, x in states.items()
        }
        self.running_return = np.zeros(capacity, np.float32)
        """The episode's rewards so far, with the earlier ones discounted."""
        self.log_prob = np.full(capacity, np.nan, np.float32)
        """Of the action, where a policy other than the learner's own may have taken it."""

    def extras(self) -> dict[str, np.ndarray]:
        own = {"running_return": self.running_return, "log_prob": self.log_prob}
        return own | {f"state/{path}": x for path, x in self.states.items()}

    def link(self, number: int, slot: int, earlier: int | None) -> None:
        super().link(number, slot, earlier)
        past = 0 if earlier is None else self.discount * self.running_return.item(earlier)
        self.running_return[slot], self.log_prob[slot] = self.reward.item(slot) + past, np.nan

    def grow(self) -> None:
        """Double the capacity. In columns that are repeated, each step is also at its new slot."""
        old = np.arange(self.capacity)
        gaps, self.capacity = (self.successor - old) % self.capacity, 2 * self.capacity
        self.map_columns(lambda column: np.concatenate([column, column]))
        self.successor[:] = (np.arange(self.capacity) + np.tile(gaps, 2)) % self.capacity

    def map_columns(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace each array that has a row for each slot."""

        def mapped(column: Any) -> Any:
            if not isinstance(column, FrameColumn):
                return function(column)
            column.frames = function(column.frames)
            return column

        names = [name for name in self.columns() if not name.startswith("state/")]
        for name in (*names, "states", "observation", "next_observation"):
            setattr(self, name, tree.map_leaves(mapped, getattr(self, name)))

    def record_states(self, slots: Slots, states: Mapping[str, np.ndarray]) -> None:
        """Keep the states of the steps just added. A missing one is zero."""
        for path, column in self.states.items():
            column[slots] = states.get(path, 0)

    def successors(self, slots: np.ndarray) -> np.ndarray:
        """For consecutive slots, the position among them of each step's successor, or its own."""
        positions = (self.successor.take(slots) - slots[0]) % self.capacity
        return np.where(positions < len(slots), positions, np.arange(len(slots)))


def by_episode(successor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions that put steps episode after episode, and where in that order each begins."""
    last = successor
    for _ in range(len(successor).bit_length()):
        last = last.take(last)
    order = last.argsort(kind="stable")
    return order, np.diff(last.take(order), prepend=-1) != 0
