"""The learning half of an agent: the memory, and when and how updates are run."""

import math

import numpy as np

from graphrl import seeding, spaces
from graphrl.agents.algorithm import Algorithm
from graphrl.components.memories.records import Batch
from graphrl.errors import DataError, DivergenceError
from graphrl.execution.executor import Executor
from graphrl.spaces import Branches

MAX_CALL_BYTES = 2**24
"""A round of updates is split into several calls if its observations are larger than this."""


class Learner:
    """Draws batches from the memory and hands them to the executor, a whole round at a time."""

    def __init__(self, algorithm: Algorithm, executor: Executor, branches: Branches) -> None:
        self.algorithm, self.executor, self.memory = algorithm, executor, algorithm.memory
        self.memory.allocate(algorithm.stored_space, branches, linked=algorithm.n_step > 1)
        self.rng = seeding.generator(executor.graph.seed, "memory")
        self.updates = self.rounds = 0
        self.metrics: dict[str, float] = {}
        self.margins = np.zeros(0, np.float32)
        """For each step of the demonstrations, which fill the memory's permanent slots."""
        self._imitates = algorithm.imitation() is not None
        self._update = executor.function("update")
        self._round = executor.function("update", repeated=True)
        leaves = spaces.leaves(algorithm.stored_space).values()
        size = sum(math.prod(x.shape or ()) * spaces.graph_dtype(x).itemsize for x in leaves)
        self._updates_per_call = max(1, MAX_CALL_BYTES // (2 * size * algorithm.batch_size))

    def rounds_by_now(self) -> int:
        """How many rounds of updates the steps so far call for."""
        steps = self.executor.host.steps - self.algorithm.warmup_steps
        return steps // self.algorithm.update_every_steps if steps > 0 else 0

    def update_if_due(self) -> bool:
        """Run the rounds that have come due, and say whether there were any."""
        due = self.rounds_by_now() - self.rounds
        if due:
            self.update(due * self.algorithm.updates_per_round)
            self.rounds += due
        return due > 0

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
        function = self._update if count == 1 else self._round
        metrics, signals = function(self.read(slots, weights))
        last = {name: float(x if count == 1 else x[-1]) for name, x in metrics.items()}
        if not math.isfinite(sum(last.values())):
            self.executor.restore(before)
            names = ", ".join(name for name, x in last.items() if not math.isfinite(x))
            raise DivergenceError(
                f"update {self.updates + count} gave NaN or infinity in {names}, "
                "and was not applied; "
                "lower the learning rate, set max_grad_norm, or scale observations and rewards"
            )
        if weights is not None:
            self.memory.update_priorities(slots, np.abs(signals).sum(-1))
        self.updates += count
        self.metrics = last

    def read(self, slots: np.ndarray, weights: np.ndarray | None = None) -> Batch:
        """The samples in some slots of the memory."""
        ring, n_step, discount = self.memory.steps, self.algorithm.n_step, self.algorithm.discount
        outcome = ring.outcome(slots, n_step, discount)
        batch = Batch(ring.observations(slots), ring.action.take(slots, 0), outcome, weights)
        if not self._imitates:
            return batch
        margins = self.margins if ring.permanent else np.zeros(1, np.float32)
        return batch._replace(
            mask=None if ring.mask is None else ring.mask.take(slots, 0),
            first_outcome=ring.outcome(slots, 1, discount) if n_step > 1 else None,
            demonstrated=(slots < ring.permanent).astype(np.float32),
            margin=margins.take(slots, mode="clip"),
        )
