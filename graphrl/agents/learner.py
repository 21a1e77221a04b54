"""The learning half of an agent: how updates are run, watched and checked."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from graphrl import tree
from graphrl.agents.clock import clock_for
from graphrl.agents.placement import Placement
from graphrl.algorithms.base import AnyBatch
from graphrl.components.memories.transitions import Transition
from graphrl.errors import DivergenceError
from graphrl.execution.backend import Function
from graphrl.execution.executor import Placed, Snapshot
from graphrl.tree import Tree

OnStart = Callable[[AnyBatch], None]
OnEnd = Callable[[AnyBatch, dict[str, np.ndarray]], None]


class Learner:
    """Calls an algorithm's `update` when its clock says so."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.algorithm = placement, placement.algorithm
        self.executor, self.host = placement.executor, placement.executor.host
        self.clock = clock_for(placement)
        self.replicas = self.algorithm.execution.replicas
        self.metrics: dict[str, float] = {}
        """Of the last update."""
        self._names = *self.algorithm.metric_names, *self.algorithm.rollout_metric_names
        """Of the vector of an update. That of a single batch lacks those of the rollout."""
        self._hooks: tuple[OnStart | None, OnEnd | None] = None, None
        self._version = -1

    def _bind(self) -> None:
        executor, algorithm, replicas = self.executor, self.algorithm, self.replicas

        def bind(name: str, repeated: bool = False) -> Function:
            if replicas == 1:
                return executor.function(name, repeated=repeated)
            return executor.replicated(name, replicas, repeated=repeated)

        self._learn, self._learn_each = bind("learn"), bind("learn", repeated=True)
        self._learn_with_values = bind("learn_with_values")
        stages: Placed = {
            (algorithm, "learn_from"): self.learn_from,
            (algorithm, "assess"): self.assess,
        }
        self._update = executor.in_stages(algorithm.update, "learn", stages)
        if self.placement.memory_is_on_backend():
            self._update = self._update_on_backend
        self._version = self.placement.version

    def update_if_due(self) -> bool:
        """Run the updates that have come due, and say whether there were any."""
        if self.host.steps < self.clock.due_at:
            return False
        for amount in self.clock.amounts(self.clock.take_due()):
            self.update(amount)
        return True

    def update_now(self, count: int) -> None:
        """Update so many times, whatever is due."""
        for amount in self.clock.by_hand(count):
            self.update(amount)

    def update(self, amount: int) -> None:
        """Call the algorithm's `update`."""
        if self._version != self.placement.version:
            self._bind()
        try:
            metrics = self._update(amount, self.replicas)
        except BaseException:
            self.clock.after_failure()
            raise
        if names := self.algorithm.rollout_metric_names:
            self.metrics.update(zip(names, metrics[-len(names) :].tolist(), strict=True))

    def _update_on_backend(self, amount: int, replicas: int) -> np.ndarray:
        before = self.executor.snapshot()
        metrics: np.ndarray = self.executor.function("update")(amount)
        self.accept(metrics, self.algorithm.updates_in(amount), before)
        return metrics

    def assess(self, steps: Transition) -> Tree:
        """Value the steps of a rollout, wherever so many are quickest."""
        return self.placement.acting("assess", steps.reward.shape[0])(steps)

    def learn_from(self, batches: AnyBatch, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Update on a batch, or on `count` stacked ones. Returns the metrics and the errors."""
        if self._version != self.placement.version:
            self._bind()
        before = self.executor.snapshot()
        if self.placement.is_watched:
            metrics, errors = self._learn_watched(batches, count)
        else:
            metrics, errors = (self._learn if count == 1 else self._learn_each)(batches)
            metrics = metrics if self.replicas == 1 else metrics.mean(-2)
        self.accept(metrics if count == 1 else metrics[-1], count, before, batches)
        return metrics, errors

    def named(self, metrics: np.ndarray) -> dict[str, float]:
        """An update's vector of metrics, by name."""
        return dict(zip(self._names, metrics.tolist(), strict=False))

    def accept(
        self, metrics: np.ndarray, count: int, before: Snapshot, batches: AnyBatch | None = None
    ) -> None:
        """Count so many updates, or undo them if the last one's metrics are not finite."""
        last = self.named(metrics)
        if not math.isfinite(sum(last.values())):
            self.executor.restore(before, self.executor.graph.entry_points["learn"].writes)
            self._explain(
                [name for name, x in last.items() if not math.isfinite(x)], count, batches
            )
        self.host.updates += count
        self.metrics = last

    def _explain(self, names: list[str], count: int, batches: AnyBatch | None) -> NoReturn:
        from graphrl.execution.numpy.diagnosis import find_cause

        algorithm = self.algorithm

        def again() -> None:
            if batches is None:
                algorithm.learn(algorithm.example_batch())
                return
            for batch in [batches] if count == 1 else tree.unstack(batches):
                for part in [batch] if self.replicas == 1 else tree.unstack(batch):
                    algorithm.learn(part)

        advice = "lower the learning rate, set max_grad_norm, or scale observations and rewards"
        raise DivergenceError(
            f"update {self.host.updates + count} gave NaN or infinity in {', '.join(names)}, "
            f"and was not applied; {find_cause(self.executor, again) or advice}"
        )

    def _learn_watched(self, batches: AnyBatch, count: int) -> tuple[Tree, Tree]:
        """The same updates one by one, between the hooks."""
        (on_start, on_end), results = self._hooks, []
        for batch in [batches] if count == 1 else tree.unstack(batches):
            if on_start is not None:
                on_start(batch)
            values, errors = self._learn_with_values(batch)
            metrics = {name: values[name].mean() for name in self.algorithm.metric_names}
            if on_end is not None:
                on_end(batch, values | metrics)
            has_weights = getattr(batch, "weight", None) is not None
            results.append((np.array(list(metrics.values())), errors if has_weights else None))
        return results[0] if count == 1 else tree.stack(results)

    @contextmanager
    def watched(self, on_start: OnStart | None, on_end: OnEnd | None) -> Iterator[None]:
        """Call `on_start(batch)` and `on_end(batch, values)` around each update, unless None."""
        self._watch(on_start, on_end)
        try:
            yield
        finally:
            self._watch(None, None)

    def _watch(self, on_start: OnStart | None, on_end: OnEnd | None) -> None:
        self._hooks, self.placement.is_watched = (on_start, on_end), bool(on_start or on_end)
        self.placement.version += 1

    def get_state(self) -> dict[str, Any]:
        """All that decides the next updates, beside the executor's state."""
        return {
            "metrics": self.metrics,
            "keeps_masks": self.placement.keeps_masks,
        } | self.clock.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`. It must come before the executor's."""
        self.metrics = state["metrics"]
        if state["keeps_masks"]:
            self.placement.keep_masks()
        self.clock.set_state(state)
