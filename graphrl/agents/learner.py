"""The learning half of an agent: the memory, and when and how updates are run."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphrl import seeding, spaces, tree
from graphrl.agents.algorithm import Algorithm
from graphrl.components.memories.records import Batch
from graphrl.components.memories.sequences import Sequences, as_rows, window_priorities
from graphrl.errors import DataError, DivergenceError
from graphrl.execution.executor import Executor
from graphrl.tree import Tree

MAX_CALL_BYTES = 2**24
"""A round of updates is split into several calls if its observations are larger than this."""


class Learner:
    """Draws batches from the memory and hands them to the executor, a whole round at a time."""

    def __init__(self, algorithm: Algorithm, executor: Executor) -> None:
        self.algorithm, self.executor, self.memory = algorithm, executor, algorithm.memory
        window = algorithm.window()
        self.rng = seeding.generator(executor.graph.seed, "memory")
        self.updates = 0
        self.warm_at = algorithm.warmup_steps
        """The step from which the memory is full enough to learn from."""
        self.forget_due()
        self.metrics: dict[str, float] = {}
        self.margins = np.zeros(0, np.float32)
        """For each step of the demonstrations, which fill the memory's permanent slots."""
        self._imitates = algorithm.imitation() is not None
        self._update = executor.function("update")
        self._hooks: Any = None
        self._update_with_values = executor.function("update_with_values")
        self._round = executor.function("update", repeated=True)
        leaves = spaces.leaves(algorithm.stored_space).values()
        size = sum(math.prod(x.shape or ()) * spaces.graph_dtype(x).itemsize for x in leaves)
        size *= sum(window) if window else 1
        self._updates_per_call = max(1, MAX_CALL_BYTES // (2 * size * algorithm.batch_size))

    def forget_due(self) -> None:
        """Count the rounds that the steps so far call for as done."""
        warmup, every = self.warm_at, self.algorithm.update_every_steps
        self._due_at = warmup + every * (1 + max(0, self.executor.host.steps - warmup) // every)

    def update_if_due(self) -> bool:
        """Run the rounds that have come due, and say whether there were any."""
        if self.executor.host.steps < self._due_at:
            return False
        due = 1 + (self.executor.host.steps - self._due_at) // self.algorithm.update_every_steps
        self.update(due * self.algorithm.updates_per_round)
        self.forget_due()
        return True

    def update(self, count: int) -> None:
        """Run so many updates, and keep the last one's metrics."""
        if not self.memory.steps.size:
            raise DataError("there is nothing to learn from yet; call observe first")
        while count:
            now = min(count, self._updates_per_call)
            self._run(now)
            count -= now

    def _run(self, count: int) -> None:
        size = self.algorithm.batch_size
        shape = (size,) if count == 1 else (count, size)
        slots, weights = self.memory.draw(shape, self.executor.host.steps, self.rng)
        before = self.executor.snapshot()
        ring, real = self.memory.steps, None
        if isinstance(ring, Sequences):
            slots, real = ring.windows(slots)
        batch = self.read(slots, weights, real)
        if self._hooks is None:
            metrics, signals = (self._update if count == 1 else self._round)(batch)
        else:
            metrics, signals = self._update_watched(batch, count)
        numbers = (metrics if count == 1 else metrics[-1]).tolist()
        last = dict(zip(self.algorithm.metric_names, numbers, strict=True))
        if not math.isfinite(sum(numbers)):
            self.executor.restore(before)
            names = ", ".join(name for name, x in last.items() if not math.isfinite(x))
            raise DivergenceError(
                f"update {self.updates + count} gave NaN or infinity in {names}, "
                "and was not applied; "
                "lower the learning rate, set max_grad_norm, or scale observations and rewards"
            )
        if weights is not None:
            errors = np.abs(signals).sum(-1)
            self.memory.update_priorities(
                slots, errors if real is None else window_priorities(errors, real)
            )
        self.updates += count
        self.metrics = last

    def _update_watched(self, batch: Batch, count: int) -> tuple[Tree, np.ndarray]:
        """The same updates one by one, between the hooks."""
        on_start, on_end = self._hooks
        results = []
        for samples in [batch] if count == 1 else tree.unstack(batch):
            if on_start is not None:
                on_start(samples)
            values, signals = self._update_with_values(samples)
            if on_end is not None:
                on_end(samples, values)
            results.append(
                (np.array([values[name] for name in self.algorithm.metric_names]), signals)
            )
        return results[0] if count == 1 else tree.map_leaves(lambda *x: np.array(x), *results)

    @contextmanager
    def watched(self, on_start: Any, on_end: Any) -> Iterator[None]:
        """Call `on_start(batch)` and `on_end(batch, values)` around each update, unless None."""
        self._hooks = (on_start, on_end) if on_start or on_end else None
        try:
            yield
        finally:
            self._hooks = None

    def get_state(self) -> dict[str, Any]:
        """The memory, and all that decides the next updates."""
        return {
            "memory": self.memory.get_state(),
            "generator": self.rng.bit_generator.state,
            "warm_at": self.warm_at,
            "due_at": self._due_at,
            "margins": self.margins,
            "metrics": self.metrics,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.memory.set_state(state["memory"])
        self.rng.bit_generator.state, self._due_at = state["generator"], state["due_at"]
        self.margins, self.metrics, self.warm_at = (
            state["margins"],
            state["metrics"],
            state["warm_at"],
        )

    def read(self, slots: np.ndarray, weights: Any = None, real: np.ndarray | None = None) -> Batch:
        """The samples in some slots of the memory; with `real`, in the slots of windows."""
        algorithm, ring, share = self.algorithm, self.memory.steps, None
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
