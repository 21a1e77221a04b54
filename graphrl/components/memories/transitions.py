"""A ring of single steps, linked within each episode."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.components.memories.frames import (
    Slots,
    load_column_pair,
    observation_columns,
    save_column_pair,
)
from graphrl.components.memories.records import Outcome
from graphrl.spaces import AnySpace, Branches
from graphrl.spaces.codec import Observed
from graphrl.storage import Chunks
from graphrl.tree import Tree

NO_STEP = -1


def _take(columns: Tree, slots: np.ndarray) -> Tree:
    if isinstance(columns, np.ndarray):
        return columns.take(slots, 0)
    return tree.map_leaves(lambda column: column.take(slots, 0), columns)


class Transitions:
    """Steps in a ring. The first `permanent` slots are never overwritten.

    Each step links to its successor in the episode, or to itself if it has none. A link points to
    a newer step, so it stays valid for as long as its own step does.
    """

    def __init__(self, capacity: int, space: AnySpace, branches: Branches, linked: bool) -> None:
        self.capacity, self.branches = capacity, branches
        self.size = self.permanent = self.added = 0
        self.observation, self.next_observation = observation_columns(space, capacity)
        self.action = np.zeros((capacity, branches.width), branches.dtype)
        self.reward = np.zeros(capacity, np.float32)
        self.terminated = np.zeros(capacity, bool)
        self.linked, self.successor = linked, np.zeros(capacity if linked else 0, np.int64)
        self.mask: np.ndarray | None = None
        self.next_mask: np.ndarray | None = None

    def columns(self) -> dict[str, np.ndarray]:
        """The arrays with a row for each slot, but for the observations."""
        names = ("action", "reward", "terminated", "successor", "mask", "next_mask")
        present = {name: column for name in names if (column := getattr(self, name)) is not None}
        return present | self.extras()

    def extras(self) -> dict[str, np.ndarray]:
        """Those columns of data that `add` is not given."""
        return {}

    def held(self) -> tuple[int, int]:
        """The numbers of the oldest step that is not permanent, and of the next to be added."""
        return self.added - self.size + self.permanent, self.added

    def _observation_pairs(self) -> Iterator[tuple[Any, Any]]:
        return zip(tree.leaves(self.observation), tree.leaves(self.next_observation), strict=True)

    def get_state(self) -> dict[str, Any]:
        """All steps, as views that are valid until the next one is added."""
        return {
            "counts": [self.size, self.permanent, self.added],
            "columns": {
                name: Chunks.of(column[: self.size]) for name, column in self.columns().items()
            },
            "observations": [
                save_column_pair(*pair, self.size) for pair in self._observation_pairs()
            ],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.size, self.permanent, self.added = state["counts"]
        if "mask" in state["columns"]:
            self._add_masks(slice(0), None, None)
        for name, column in self.columns().items():
            state["columns"][name].fill(column)
        for pair, saved in zip(self._observation_pairs(), state["observations"], strict=True):
            load_column_pair(*pair, saved)

    def slot_of(self, number: Any) -> Any:
        """Where a step is stored, by the number of steps that were added before it."""
        return self.permanent + (number - self.permanent) % (self.capacity - self.permanent)

    def add(
        self,
        seen: Observed,
        action: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        following: Observed,
        previous: np.ndarray,
    ) -> Slots:
        """Store one step for each of several environments, and return the slots.

        `previous` has the number of each one's previous step, or `NO_STEP`, and is moved on.
        """
        count, start = len(reward), self.slot_of(self.added)
        slots: Slots = slice(start, start + count)
        if start + count > self.capacity:
            slots = self.slot_of(self.added + np.arange(count))
        if isinstance(seen.observation, np.ndarray):
            self.observation[slots] = seen.observation
            self.next_observation[slots] = following.observation
        else:
            columns = tree.leaves((self.observation, self.next_observation))
            given = tree.leaves((seen.observation, following.observation))
            for column, values in zip(columns, given, strict=True):
                column[slots] = values
        self.action[slots], self.reward[slots], self.terminated[slots] = action, reward, terminated
        if self.mask is not None or seen.mask is not None or following.mask is not None:
            self._add_masks(slots, seen.mask, following.mask)
        if self.linked:
            self._link_all(previous)
        self.added += count
        self.size = min(self.added, self.capacity)
        return slots

    def _add_masks(
        self, slots: Slots, mask: np.ndarray | None, next_mask: np.ndarray | None
    ) -> None:
        real = self.branches.real
        if self.mask is None or self.next_mask is None:  # The first sign of masks.
            self.mask, self.next_mask = (np.tile(real, (self.capacity, 1, 1)) for _ in range(2))
        self.mask[slots] = real if mask is None else mask
        self.next_mask[slots] = real if next_mask is None else next_mask

    def _link_all(self, previous: np.ndarray) -> None:
        oldest = max(self.added + len(previous) - (self.capacity - self.permanent), self.permanent)
        for row, earlier in enumerate(previous.tolist()):
            previous[row] = number = self.added + row
            self.link(
                number, self.slot_of(number), self.slot_of(earlier) if earlier >= oldest else None
            )

    def link(self, number: int, slot: int, earlier: int | None) -> None:
        """Join a new step to the slot of the one before it in its episode, if that is held."""
        self.successor[slot] = slot
        if earlier is not None:
            self.successor[earlier] = slot

    def observations(self, slots: np.ndarray) -> Tree:
        """The observations that the steps began with."""
        return _take(self.observation, slots)

    def next_observations(self, slots: np.ndarray) -> Tree:
        """The observations that the steps led to."""
        return _take(self.next_observation, slots)

    def masks(self, slots: np.ndarray) -> np.ndarray | None:
        """The legal actions that the steps began with, or None if all always are."""
        return _take(self.mask, slots)

    def next_masks(self, slots: np.ndarray) -> np.ndarray | None:
        """The legal actions after the steps."""
        return _take(self.next_mask, slots)

    def returns(self, slots: np.ndarray, steps: int, discount: float) -> tuple[np.ndarray, ...]:
        """The summed reward, the discount and the last slot, over so many steps.

        That is fewer steps where the episode ends, or has not been stored any further yet.
        """
        reward = self.reward.take(slots)
        factor: Any = np.float32(discount)
        for _ in range(steps - 1):
            earlier, slots = slots, self.successor.take(slots)
            moved = slots != earlier
            reward += self.reward.take(slots) * factor * moved
            factor = np.where(moved, factor * discount, factor)
        return reward, ~self.terminated.take(slots) * factor, slots

    def outcome(self, slots: np.ndarray, steps: int, discount: float) -> Outcome:
        """What followed within so many steps."""
        reward, factor, last = self.returns(slots, steps, discount)
        return Outcome(reward, factor, self.next_observations(last), self.next_masks(last))
