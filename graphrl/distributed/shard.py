"""A shard: a process that holds part of a replay memory, and draws batches from it."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from graphrl import tree
from graphrl.algorithms import OffPolicy
from graphrl.components import Batch, Memory
from graphrl.components.memories.buffer import Drawn, ReplayBuffer
from graphrl.components.memories.fragments import Fragment, Held, Inbox, cut, held
from graphrl.components.memories.room import steps_per_call
from graphrl.components.memories.transitions import Transition, use_masks
from graphrl.execution.executor import Executor
from graphrl.graph import Builder, EntryPoint
from graphrl.graph.builder import BATCH_SIZE
from graphrl.spaces import unbounded


class PriorityUpdate(NamedTuple):
    """New priorities for steps that were drawn."""

    slots: np.ndarray
    priorities: np.ndarray
    inserted: int
    """How many steps had been inserted when they were drawn."""


class Store:
    """Moves steps, with their priorities, into and out of a memory that an executor holds."""

    def __init__(self, executor: Executor, memory: Memory, keep_masks: Callable[[], None]) -> None:
        self.executor, self.memory, self.inbox = executor, memory, Inbox(memory)
        self._keep_masks = keep_masks

    def held(self) -> Held:
        """Which steps there are."""
        return self.executor.call_on_host(held, self.memory)

    def add(self, source: Hashable, fragment: Fragment) -> bool:
        """Store a fragment. It returns True, as a pool takes None for a failure."""
        steps, column = fragment.records, self.memory.columns.mask
        if steps.mask is not None:
            self._keep_masks()
        elif column is not None and column.in_use:  # Its sampler has not met a mask yet.
            legal = np.broadcast_to(column.initializer, (fragment.length, *column.shape[1:]))
            fragment = fragment._replace(records=steps._replace(mask=legal, next_mask=legal))
        self.executor.call_on_host(self.inbox.add, source, fragment)
        return True

    def add_demonstrations(self, fragment: Fragment | None) -> None:
        """Store the steps that stay for good, if there are any."""
        if fragment is not None and self.memory.permanent is not None:
            self.add("demonstrations", fragment)
            self.executor.set({self.memory.permanent.path: fragment.length})

    def fragment(self, start: int, end: int) -> Fragment:
        """The steps with these numbers."""
        return self.executor.call_on_host(cut, self.memory, start, end)

    def spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """A range of numbers in pieces that are small enough to send."""
        size = 8 * steps_per_call(self.memory)
        return ((first, min(first + size, end)) for first in range(start, end, size))


class Layout(NamedTuple):
    """What a shard must know of the steps that it will hold."""

    spaces: Transition
    is_linked: bool
    all_legal: np.ndarray


def parts_of_shard(algorithm: OffPolicy, capacity: int) -> tuple[ReplayBuffer, Layout]:
    """A buffer like that of an algorithm that has been built, and the layout of its steps."""
    buffer, memory = algorithm.buffer.clone(), algorithm.memory
    buffer.memory.capacity = capacity
    spaces = tree.map_leaves(lambda column: column.space, memory.columns)
    return buffer, Layout(spaces, memory.is_linked, algorithm.branches.real)


class Shard(Store):
    """A replay buffer by itself, as the root of a graph."""

    def __init__(
        self, buffer: ReplayBuffer, layout: Layout, seed: int, demonstrations: Fragment | None
    ) -> None:
        memory = buffer.memory
        if demonstrations is not None:
            memory.keep_first_records()
        builder = Builder(buffer, seed)
        previous = unbounded((), "int64") if layout.is_linked else None
        builder.add("insert", EntryPoint(memory.insert, (layout.spaces, previous)))
        builder.add("sample", EntryPoint(buffer.sample, ((BATCH_SIZE,),), "learn"))
        use_masks(memory, layout.all_legal, False)
        super().__init__(Executor(builder.graph), memory, functools.cache(self._start_masks))
        self.all_legal = layout.all_legal
        self.add_demonstrations(demonstrations)

    def _start_masks(self) -> None:
        use_masks(self.memory, self.all_legal)
        self.executor.forget_traces()

    def update_priorities(self, priority_updates: list[PriorityUpdate]) -> Held:
        """Give new priorities to the steps that are still there, and say which there are."""
        found, memory = self.held(), self.memory
        for slots, priorities, inserted in priority_updates:
            turn = (slots - inserted) % (memory.capacity - found.permanent)
            if (kept := (slots < found.permanent) | (turn >= found.end - inserted)).any():
                self.executor.call_on_host(memory.update_priorities, slots[kept], priorities[kept])
        return found

    def draw(
        self, priority_updates: list[PriorityUpdate], shape: tuple[int, ...], steps: int
    ) -> tuple[Batch, Drawn, int]:
        """Batches of this shape, and how many steps have been inserted so far."""
        inserted, self.executor.host.steps = self.update_priorities(priority_updates).end, steps
        batches, drawn = self.executor.function("sample", on_host=True)(shape)
        return batches, drawn, inserted
