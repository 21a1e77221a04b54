"""Records on their way from one memory to another. These functions run on the host."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from graphrl import tree
from graphrl.components.memories.memory import NO_RECORD, Memory
from graphrl.graph import Storage
from graphrl.ops import Tensor
from graphrl.tree import Tree


class Fragment(NamedTuple):
    """Consecutive records of a memory. Each large frame is in it once, also when it is pickled."""

    start: int
    """The first record's number in its own memory."""
    length: int
    records: Tree
    previous: np.ndarray | None
    priorities: Tensor | None


class Held(NamedTuple):
    """Which records a memory holds, by their numbers."""

    permanent: int
    """All below this."""
    start: int
    """The others run from here to `end`, which is also the number of the next."""
    end: int

    @property
    def size(self) -> int:
        """How many there are."""
        return self.permanent + self.end - self.start


def held(memory: Memory) -> Held:
    """Which records a memory holds."""
    permanent = 0 if memory.permanent is None else int(np.asarray(memory.permanent.value))
    end = int(np.asarray(memory.inserted.value))
    return Held(permanent, max(0, end - memory.capacity) + permanent, end)


def cut(memory: Memory, start: int, end: int) -> Fragment:
    """The records with these numbers."""
    slots = memory.slots_of(np.arange(start, end))

    def rows(column: Storage) -> np.ndarray | None:
        if not column.in_use:
            return None
        return (column.value if column.pool is None else column.value.frames).take(slots, 0)

    previous = rows(memory.previous) if memory.is_linked else None
    records = tree.map_leaves(rows, memory.columns)
    return Fragment(start, end - start, records, previous, memory.priorities(slots))


def paste(memory: Memory, fragment: Fragment, previous: np.ndarray | None) -> None:
    """Insert a fragment's records, with these numbers of their previous ones."""
    slots = memory.slots_of(memory.insert(fragment.records, previous))
    if fragment.priorities is not None and fragment.length:
        memory.update_priorities(slots, fragment.priorities)


class Inbox:
    """Adds fragments to a memory, and joins each to the previous one from its source."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._latest: dict[Hashable, tuple[int, int, int]] = {}
        """By source: the range of its numbers that lie together here, and their offset."""

    def add(self, source: Hashable, fragment: Fragment) -> None:
        """Store the records."""
        start, earlier = fragment.start, fragment.previous
        offset = held(self.memory).end - start
        since, end, old_offset = self._latest.get(source, (start, start, offset))
        if end != start:
            since, old_offset = start, offset
        self._latest[source] = (
            since if offset == old_offset else start,
            start + fragment.length,
            offset,
        )
        if earlier is not None:
            moved = earlier + np.where(earlier < start, old_offset, offset)
            earlier = np.where(earlier < since, NO_RECORD, moved)
        paste(self.memory, fragment, earlier)
