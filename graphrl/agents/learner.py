"""The learning half of an agent: how updates are run, watched and checked."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphrl import seeding, spaces, tree
from graphrl.agents.algorithm import Algorithm
from graphrl.components.memories.records import Batch
from graphrl.components.memories.transitions import Transitions
from graphrl.errors import DataError, DivergenceError
from graphrl.execution.executor import Executor
from graphrl.spaces import Branches
from graphrl.tree import Tree

MAX_CALL_BYTES = 2**24
"""A round of updates is split into several calls if its observations are larger than this."""


class Learner:
    """Hands batches to the executor, a whole round at a time. A subclass says which, and when."""

    ring: Transitions
    """Where actors store their steps."""

    def __init__(self, algorithm: Algorithm, branches: Branches, seed: int) -> None:
        self.algorithm, self.rng = algorithm, seeding.generator(seed, "memory")
        self.updates, self.replicas = 0, algorithm.execution.replicas
        self.metrics: dict[str, float] = {}
        self._hooks: Any = None
        leaves = spaces.leaves(algorithm.stored_space).values()
        size = sum(math.prod(x.shape or ()) * spaces.graph_dtype(x).itemsize for x in leaves)
        self.steps_per_call = max(1, MAX_CALL_BYTES // (2 * size))

    def start(self, executor: Executor) -> None:
        """Take up the executor, which loads a framework only once the memory is known to fit."""
        self.executor = executor
        bind: Any = executor.function
        if self.replicas > 1:
            bind = functools.partial(executor.replicated, count=self.replicas)
        self._update, self._round = bind("update"), bind("update", repeated=True)
        self._update_with_values = bind("update_with_values")

    def by_replica(self, samples: np.ndarray) -> np.ndarray:
        """[..., B] as [..., replicas, B / replicas], if there are several."""
        if self.replicas == 1:
            return samples
        return samples.reshape(*samples.shape[:-1], self.replicas, -1)

    def check_environments(self, count: int) -> None:
        """Refuse to train on so many environments, if that cannot work."""

    def make_room(self, steps: int) -> None:
        """See that so many more steps can be stored without losing any that must be kept."""

    def after_loading_policy(self) -> None:
        """Go on from weights and clocks alone, with nothing in the memory."""

    def forget_due(self) -> None:
        """Count the rounds that the steps so far call for as done, if they can be made up for."""

    def update_if_due(self) -> bool:
        """Run the rounds that have come due, and say whether there were any."""
        raise NotImplementedError

    def update(self, count: int) -> None:
        """Run so many updates, and keep the last one's metrics."""
        raise NotImplementedError

    def check_not_empty(self) -> None:
        """Refuse to update without a single step."""
        if not self.ring.size:
            raise DataError("there is nothing to learn from yet; call observe first")

    def apply(self, batch: Batch, count: int) -> tuple[np.ndarray, Any]:
        """Update on a batch, or `count` stacked ones. Returns metrics and priority signals."""
        before = self.executor.snapshot()
        if self._hooks is None:
            metrics, signals = (self._update if count == 1 else self._round)(batch)
            metrics = metrics if self.replicas == 1 else metrics.mean(-2)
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
        self.updates += count
        self.metrics = last
        return metrics, signals

    def _update_watched(self, batch: Batch, count: int) -> tuple[Tree, np.ndarray]:
        """The same updates one by one, between the hooks."""
        on_start, on_end = self._hooks
        results = []
        for samples in [batch] if count == 1 else tree.unstack(batch):
            if on_start is not None:
                on_start(samples)
            values, signals = self._update_with_values(samples)
            metrics = {name: values[name].mean() for name in self.algorithm.metric_names}
            if on_end is not None:
                on_end(samples, values | metrics)
            results.append((np.array(list(metrics.values())), signals))
        return results[0] if count == 1 else tree.stack(results)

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
        return {"generator": self.rng.bit_generator.state, "metrics": self.metrics}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.rng.bit_generator.state, self.metrics = state["generator"], state["metrics"]
