"""Replay memories. They run on the host, so they are written in NumPy."""

import functools
from typing import Any

import numpy as np
import psutil
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from graphrl.components.memories.frames import observation_bytes
from graphrl.components.memories.sequences import Sequences
from graphrl.components.memories.sum_tree import SumTree
from graphrl.components.memories.transitions import Transitions
from graphrl.components.schedules import FractionSchedule, Linear
from graphrl.errors import BuildError
from graphrl.graph import Component
from graphrl.spaces import AnySpace, Branches
from graphrl.storage import Chunks

_BOOKKEEPING_BYTES = 32

Window = tuple[int, int] | None


@functools.lru_cache(8)
def _stratum_ends(count: int) -> np.ndarray:
    return np.arange(1.0, count + 1)


def check_room(key: str, capacity: int, space: AnySpace, branches: Branches) -> None:
    """Refuse a memory that cannot fit this machine, naming the spec's key."""
    needed = capacity * (observation_bytes(space) + 8 * branches.width + _BOOKKEEPING_BYTES)
    if needed > (present := psutil.virtual_memory().total):
        raise BuildError(
            f"{key}: {capacity:,} steps need {needed / 1e9:,.1f} GB, "
            f"but this machine has {present / 1e9:,.1f} GB"
        )


class Memory(Component, type=None):
    """Holds the latest steps, and chooses which of them to learn from."""

    default_type = "replay"

    capacity: PositiveInt = 100_000
    """How many steps are kept."""

    def allocate(
        self, space: AnySpace, branches: Branches, linked: bool, window: Window = None
    ) -> None:
        """Make room for steps with observations from `space`; `linked` allows n-step outcomes.

        With a `window`, as (length, burn-in), the steps can be read as sequences.
        """
        check_room("memory.capacity", self.capacity, space, branches)
        self.steps = (
            Sequences(self.capacity, space, branches, *window)
            if window
            else Transitions(self.capacity, space, branches, linked)
        )

    def draw(
        self, shape: tuple[int, ...], steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Slots of this shape, with a batch along the last axis, and their importance weights.

        A memory that gives weights is told the new priorities after the update.
        """
        raise NotImplementedError

    def update_priorities(self, slots: np.ndarray, signals: np.ndarray) -> None:
        """Take note of how much there was to learn from the steps just drawn."""

    def priorities(self, slots: np.ndarray) -> np.ndarray | None:
        """What `update_priorities` was last told of these steps, if it is told anything."""
        return None

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint holds of this memory: arrays and JSON values, in dicts and lists."""
        return {"steps": self.steps.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.steps.set_state(state["steps"])


class Replay(Memory):
    """A ring of steps, drawn uniformly."""

    def draw(
        self, shape: tuple[int, ...], steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return (rng.random(shape) * self.steps.size).astype(np.int64), None


class Prioritized(Memory):
    """A ring of steps, drawn by the size of their last error (Schaul et al. 2016)."""

    alpha: NonNegativeFloat = 0.6
    """The exponent on priorities; 0 is uniform."""
    beta: FractionSchedule = Linear(start=0.4, end=1.0, steps=100_000)
    """The exponent of the importance weights: a number or a schedule."""
    epsilon: PositiveFloat = 1e-6
    """Added to each priority, so that every step can be drawn."""

    def allocate(
        self, space: AnySpace, branches: Branches, linked: bool, window: Window = None
    ) -> None:
        super().allocate(space, branches, linked, window)
        self.tree = SumTree(self.capacity)
        self.largest_mass, self.entered = 1.0, 0
        self._lightest, self._least_mass = 0, np.inf

    def draw(
        self, shape: tuple[int, ...], steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        self._enter_new_steps()
        shares = _stratum_ends(shape[-1]) - rng.random(shape)
        shares /= shape[-1]
        slots = self.tree.find(shares)
        masses = self.tree.masses
        if masses[self._lightest] != self._least_mass:  # That step has changed since.
            self._lightest = self.steps.size - 1 - int(masses[self.steps.size - 1 :: -1].argmin())
            self._least_mass = masses[self._lightest]
        weights = (self._least_mass / masses.take(slots)) ** self.beta.at(steps)
        return slots, weights.astype(np.float32)

    def update_priorities(self, slots: np.ndarray, signals: np.ndarray) -> None:
        self._enter_new_steps()
        masses = np.add(signals, self.epsilon, dtype=np.float64).ravel() ** self.alpha
        self.tree.set(slots := slots.ravel(), masses)
        self.largest_mass = max(self.largest_mass, masses[masses.argmax()])
        self._note_lightest(slots[self.tree.masses.take(slots).argmin()])

    def priorities(self, slots: np.ndarray) -> np.ndarray:
        self._enter_new_steps()
        return np.maximum(self.tree.masses.take(slots) ** (1 / (self.alpha or 1)) - self.epsilon, 0)

    def get_state(self) -> dict[str, Any]:
        masses = Chunks.of(self.tree.masses[: self.steps.size])
        own = {"masses": masses, "largest_mass": float(self.largest_mass), "entered": self.entered}
        return super().get_state() | own

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.largest_mass, self.entered = state["largest_mass"], state["entered"]
        state["masses"].fill(self.tree.masses)
        self.tree.sum_all()
        self._least_mass = -1.0  # No step has it, so the next draw looks for the lightest.

    def _enter_new_steps(self) -> None:
        """Give the steps added since the last call the largest priority, all at once."""
        ring = self.steps
        if self.entered < ring.added:
            oldest = max(self.entered, ring.permanent, ring.added - ring.capacity + ring.permanent)
            slots = ring.slot_of(np.arange(oldest, ring.added))
            if self.entered < ring.permanent:
                slots = np.append(np.arange(self.entered, ring.permanent), slots)
            self.tree.set(slots, self.largest_mass)
            self._note_lightest(slots[-1])
            self.entered = ring.added

    def _note_lightest(self, slot: int) -> None:
        if (mass := self.tree.masses[slot]) <= self._least_mass:
            self._lightest, self._least_mass = slot, mass
