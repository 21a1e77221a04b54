"""A shard: a process that holds part of a replay memory, and draws batches from it."""

from collections.abc import Hashable, Iterator

import numpy as np

from graphrl.agents import Agent, Algorithm
from graphrl.agents.replay_learner import Drawn, ReplayLearner
from graphrl.components.memories.fragments import Fragment, Inbox, cut, slots_of
from graphrl.spaces.codec import Codec

Settlement = tuple[np.ndarray, np.ndarray, int]
"""Slots, their new priorities, and how many steps had been added when they were drawn."""


class Store:
    """Moves steps, with their priorities, into and out of a learner's memory."""

    def __init__(self, learner: ReplayLearner) -> None:
        self.learner, self.ring, self.inbox = learner, learner.ring, Inbox(learner.ring)

    def add(self, source: Hashable, fragment: Fragment) -> bool:
        """Store a fragment. It returns True, as a pool takes None for a failure."""
        slots = self.inbox.add(source, fragment)
        if fragment.priorities is not None:
            self.learner.memory.update_priorities(slots, fragment.priorities)
        return True

    def add_demonstrations(self, fragment: Fragment | None) -> None:
        """Store the steps that stay for good, if there are any."""
        if fragment is not None:
            self.add("demonstrations", fragment)
            self.ring.permanent = self.ring.added

    def fragment(self, start: int, end: int) -> Fragment:
        """The steps with these numbers."""
        priorities = self.learner.memory.priorities(slots_of(self.ring, start, end))
        return cut(self.ring, start, end)._replace(priorities=priorities)

    def spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """A range of numbers in pieces that are small enough to send."""
        size = 8 * self.learner.steps_per_call
        return ((first, min(first + size, end)) for first in range(start, end, size))


class Shard(Store):
    """Its agent never learns; it is there to store and read steps as the learner's own would."""

    def __init__(
        self,
        spec: Algorithm,
        codec: Codec,
        backend: str,
        demonstrations: Fragment | None,
        margins: np.ndarray,
    ) -> None:
        super().__init__(Agent(spec, codec, backend, "cpu").learner)
        self.learner.margins = margins
        self.add_demonstrations(demonstrations)

    def settle(self, settlements: list[Settlement]) -> tuple[int, int]:
        """Give new priorities to the steps that are still there. Returns the numbers it holds."""
        ring = self.ring
        for slots, priorities, added in settlements:
            turn = (slots - ring.slot_of(added)) % (ring.capacity - ring.permanent)
            if (kept := (slots < ring.permanent) | (turn >= ring.added - added)).any():
                self.learner.memory.update_priorities(slots[kept], priorities[kept])
        return ring.held()

    def draw(self, settlements: list[Settlement], count: int, steps: int) -> tuple[Drawn, int]:
        """Batches for `count` updates, and how many steps have been added so far."""
        self.settle(settlements)
        self.learner.executor.host.steps = steps
        return self.learner.draw(count), self.ring.added
