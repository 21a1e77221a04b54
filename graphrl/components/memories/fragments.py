"""Steps on their way from one ring to another, with the links of their episodes."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from graphrl import tree
from graphrl.components.memories.frames import FrameColumn
from graphrl.components.memories.transitions import NO_STEP, Transitions
from graphrl.spaces.codec import Observed

_LOOK_BACK = 2**17
"""A step further than this from its predecessor counts as the first of an episode."""


class Fragment(NamedTuple):
    """Consecutive steps of a ring. Each large frame is in it once, also when it is pickled."""

    start: int
    """The first step's number in its own ring."""
    seen: Observed
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    following: Observed
    distance: np.ndarray
    """How far back the previous step of the episode lies; 0 if there is none."""
    extras: dict[str, np.ndarray]
    priorities: np.ndarray | None = None


def slots_of(ring: Transitions, start: int, end: int) -> np.ndarray:
    """The slots of the steps with these numbers, permanent or not."""
    numbers = np.arange(start, end)
    return numbers if end <= ring.permanent else ring.slot_of(numbers)


def cut(ring: Transitions, start: int, end: int) -> Fragment:
    """The steps with these numbers, which are all permanent or all not."""
    slots, distance = slots_of(ring, start, end), np.zeros(end - start, np.int64)
    if ring.linked:
        first = max(start - _LOOK_BACK, 0 if end <= ring.permanent else ring.held()[0])
        sources = slots_of(ring, first, end)
        gaps = (ring.successor.take(sources) - sources) % (ring.capacity - ring.permanent)
        targets = np.arange(first, end) + gaps - start
        inside = (gaps > 0) & (targets >= 0) & (targets < end - start)
        distance[targets[inside]] = gaps[inside]

    def rows(column: Any) -> np.ndarray:
        return (column.frames if isinstance(column, FrameColumn) else column).take(slots, 0)

    steps = Observed(ring.observation, ring.mask), ring.action, ring.reward, ring.terminated
    *steps, following, extras = tree.map_leaves(
        rows, (*steps, Observed(ring.next_observation, ring.next_mask), ring.extras())
    )
    return Fragment(start, *steps, following, distance, extras)  # type: ignore[call-arg]


class Inbox:
    """Adds fragments to a ring, and joins each to the previous one from its source."""

    def __init__(self, ring: Transitions) -> None:
        self.ring = ring
        self._latest: dict[Hashable, tuple[int, int, int]] = {}
        """By source: the range of its numbers that lie together here, and their offset."""

    def add(self, source: Hashable, fragment: Fragment) -> np.ndarray:
        """Store the steps, and return their slots."""
        ring, start, count = self.ring, fragment.start, len(fragment.reward)
        offset = ring.added - start
        since, end, old_offset = self._latest.get(source, (start, start, offset))
        if end != start:
            since, old_offset = start, offset
        earlier = np.arange(start, start + count) - fragment.distance
        previous = earlier + np.where(earlier < start, old_offset, offset)
        previous[(fragment.distance == 0) | (earlier < since)] = NO_STEP
        self._latest[source] = since if offset == old_offset else start, start + count, offset
        slots = slots_of(ring, ring.added, ring.added + count)
        ring.add(*fragment[1:6], previous)
        for name, column in ring.extras().items():
            column[slots] = fragment.extras[name]
        return slots
