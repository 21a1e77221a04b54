"""Learning from a replay memory: when updates are due, and how their batches are drawn."""

import functools
from typing import Any

import numpy as np

from graphrl.agents.learner import Learner
from graphrl.agents.off_policy import OffPolicy
from graphrl.components.memories.records import Batch
from graphrl.components.memories.sequences import Sequences, as_rows, window_priorities
from graphrl.errors import SpecError
from graphrl.execution.executor import Executor
from graphrl.spaces import Branches
from graphrl.tree import map_leaves

Drawn = tuple[Batch, np.ndarray, np.ndarray | None]
"""Samples, their slots and, for windows, which of those are not padding."""


class ReplayLearner(Learner):
    """Updates in rounds, at a set ratio to the steps."""

    algorithm: OffPolicy

    def __init__(self, algorithm: OffPolicy, branches: Branches, seed: int) -> None:
        super().__init__(algorithm, branches, seed)
        if algorithm.batch_size % self.replicas:
            raise SpecError(f"must split evenly over {self.replicas} replicas", ("batch_size",))
        self.memory, self._branches, window = algorithm.memory, branches, algorithm.window()
        self.allocate()
        self.warm_at = algorithm.warmup_steps
        """The step from which the memory is full enough to learn from."""
        self.margins = np.zeros(0, np.float32)
        """For each step of the demonstrations, which fill the memory's permanent slots."""
        self._imitates = algorithm.imitation() is not None
        steps = algorithm.batch_size * (sum(window) if window else 1)
        self.updates_per_call = max(1, self.steps_per_call // steps)

    def allocate(self) -> None:
        """Start with an empty memory."""
        algorithm = self.algorithm
        linked, window = algorithm.n_step > 1, algorithm.window()
        self.memory.allocate(algorithm.stored_space, self._branches, linked, window)
        self.ring = self.memory.steps

    def start(self, executor: Executor) -> None:
        super().start(executor)
        executor.function("initialize", on_host=True)()
        self.forget_due()

    def check_environments(self, count: int) -> None:
        if count > self.ring.capacity - self.ring.permanent:
            raise SpecError(f"must hold a step of all {count} environments", ("memory", "capacity"))
        if self._imitates and not self.ring.permanent:
            advice = 'set "file" or "minari", or call agent.add_demonstrations'
            raise SpecError(f"there are none; {advice}", ("demonstrations",))

    def after_loading_policy(self) -> None:
        self.warm_at += self.executor.host.steps
        self.start(self.executor)

    def forget_due(self) -> None:
        warmup, every = self.warm_at, self.algorithm.update_every_steps
        self.due_at = warmup + every * (1 + max(0, self.executor.host.steps - warmup) // every)

    def take_due(self) -> int:
        """How many updates have come due. They then count as done."""
        every = self.algorithm.update_every_steps
        rounds = max(0, 1 + (self.executor.host.steps - self.due_at) // every)
        self.due_at += rounds * every
        return rounds * self.algorithm.updates_per_round

    def update_if_due(self) -> bool:
        if self.executor.host.steps < self.due_at:
            return False
        self.update(self.take_due())
        return True

    def update(self, count: int) -> None:
        self.check_not_empty()
        while count:
            now = min(count, self.updates_per_call)
            batch, slots, real = self.draw(now)
            _, signals = self.apply(batch, now)
            if batch.weight is not None:
                self.memory.update_priorities(slots, priorities(signals, real))
            count -= now

    def draw(self, count: int) -> Drawn:
        """A batch, or `count` stacked ones."""
        size = self.algorithm.batch_size
        shape = (size,) if count == 1 else (count, size)
        drawn = self.memory.draw(shape, self.executor.host.steps, self.rng)
        return self.samples(*(drawn if self.replicas == 1 else map_leaves(self.by_replica, drawn)))

    def samples(self, slots: np.ndarray, weights: np.ndarray | None) -> Drawn:
        """The steps in these slots, or the windows that they lie in."""
        real = None
        if isinstance(self.ring, Sequences):
            slots, real = self.ring.windows(slots)
        return self.read(slots, weights, real), slots, real

    def read(self, slots: np.ndarray, weights: Any = None, real: np.ndarray | None = None) -> Batch:
        """The samples in some slots of the memory; with `real`, in the slots of windows."""
        algorithm, ring, share = self.algorithm, self.ring, None
        if real is not None and isinstance(ring, Sequences):
            observation = ring.history(slots, algorithm.n_step)
            outcome = functools.partial(ring.outcome_in, observation, slots)
            # A window is drawn in proportion to its length, so each of its steps counts for less.
            share = as_rows(real / real.mean(-2, keepdims=True)).astype(np.float32)
            slots, weights = (
                as_rows(slots),
                weights if weights is None else np.tile(weights, ring.length),
            )
        else:
            observation, outcome = ring.observations(slots), functools.partial(ring.outcome, slots)
        mask = ring.masks(slots) if self._imitates or algorithm.reads_current_mask else None
        ahead = outcome(algorithm.n_step, algorithm.discount)
        batch = Batch(observation, ring.action.take(slots, 0), ahead, weights, share, mask)
        if not self._imitates:
            return batch
        margins = self.margins if ring.permanent else np.zeros(1, np.float32)
        return batch._replace(
            first_outcome=outcome(1, algorithm.discount) if algorithm.n_step > 1 else None,
            demonstrated=(slots < ring.permanent).astype(np.float32),
            margin=margins.take(slots, mode="clip"),
        )

    def get_state(self) -> dict[str, Any]:
        own = {"warm_at": self.warm_at, "due_at": self.due_at, "margins": self.margins}
        return super().get_state() | own | {"memory": self.memory.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.memory.set_state(state["memory"])
        self.warm_at, self.due_at, self.margins = (
            state["warm_at"],
            state["due_at"],
            state["margins"],
        )


def priorities(signals: np.ndarray, real: np.ndarray | None) -> np.ndarray:
    """The new priority of each slot that was drawn, from an update's signals."""
    errors = np.abs(signals).sum(-1)
    return errors if real is None else window_priorities(errors, real)
