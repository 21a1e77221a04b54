"""The worker's loop as one entry point: many steps of an environment, with their updates."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.agents.clock import Clock
from graphrl.algorithms.base import Algorithm, Episodes
from graphrl.components.environments import Simulation
from graphrl.components.environments.episodes import State
from graphrl.envs.simulated import checked_step
from graphrl.graph import in_mode
from graphrl.host import Host
from graphrl.ops import Tensor
from graphrl.spaces.codec import Observed
from graphrl.tree import Tree

_MOST_TICKS, _MOST_STEPS = 4096, 2**16


class Progress(NamedTuple):
    """What the loop carries from tick to tick. A tick is one step of all environments."""

    state: State
    episodes: Episodes
    returns: Tensor
    """Of the running episodes [B]."""
    ticks: Tensor
    scores: Tensor
    """[most ticks, B]: the return of an episode that ended there, and NaN elsewhere."""
    is_valid: Tensor
    """[B], for the latest step. A step that is not valid is not stored."""
    metrics: Tensor
    """Of the latest update."""


def _is_finite(values: Tensor) -> Tensor:
    return ops.abs(ops.sum(values)) < math.inf


def _all_valid(progress: Progress) -> Tensor:
    return ~ops.any(~progress.is_valid)


def _in_rows(flags: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """`chosen` for the flagged environments. A team's state has several rows for each."""
    pair = (ops.reshape(x, (flags.shape[0], -1)) for x in (chosen, others))
    return ops.reshape(ops.where(flags[:, None], *pair), others.shape)


class CompiledLoop:
    """Act, step, observe, and update when due.

    The host knows the clock, so it works out beforehand how many updates follow each tick, and
    feeds all that they draw. One graph then serves the warm-up and any number of ticks.
    """

    def __init__(
        self, algorithm: Algorithm, clock: Clock, simulation: Simulation, count: int
    ) -> None:
        self.algorithm, self.clock, self.simulation = algorithm, clock, simulation
        self.count, self.most_ticks = count, max(1, min(_MOST_TICKS, _MOST_STEPS // count))
        self.amounts = clock.fixed_amounts()
        self.ticks = 0
        """How many the next call is to take."""
        self.updates = 0
        """How many the latest call was to make."""
        self._calls: Sequence[int] = ()

    def __call__(self, state: State, episodes: Episodes, returns: Tensor) -> Progress:
        """Go on from these environments and episodes."""
        scores = ops.constant(np.full((self.most_ticks, self.count), np.nan))
        is_valid = ops.constant(np.ones(self.count, bool))
        names = *self.algorithm.metric_names, *self.algorithm.rollout_metric_names
        metrics = ops.zeros((len(names),))
        first = Progress(
            state, episodes, returns, ops.zeros((1,), "int64"), scores, is_valid, metrics
        )

        def is_sound(progress: Progress) -> Tensor:
            return _all_valid(progress) & _is_finite(progress.metrics)

        return ops.active.get().repeat(self._begin, self.most_ticks, is_sound, self._tick, first)

    def _tick(self, progress: Progress) -> Progress:
        algorithm, repeat = self.algorithm, ops.active.get().repeat
        decision = algorithm.act(progress.episodes, True)
        state, result, is_valid = checked_step(self.simulation, progress.state, decision.action)
        following, first = (
            self._as_kept(x, progress.episodes) for x in (result.following, result.first)
        )

        def follow(progress: Progress) -> Progress:
            given = decision, result.reward, result.terminated, following
            episodes = algorithm.observe(progress.episodes, *given)
            started = algorithm.start(first, False)
            returns = progress.returns + ops.cast(result.reward, "float64")
            scores = ops.where(result.done, returns, math.nan)
            return Progress(
                state,
                tree.map_leaves(lambda *x: _in_rows(result.done, *x), started, episodes),
                ops.where(result.done, 0.0, returns),
                progress.ticks + 1,
                ops.scatter(progress.scores, progress.ticks, scores[None]),
                is_valid,
                progress.metrics,
            )

        progress = repeat(
            self._advance, self.most_ticks, _all_valid, follow, progress._replace(is_valid=is_valid)
        )
        metrics, most_rounds = (
            progress.metrics,
            self.most_ticks * self.count // self.clock.every + 1,
        )
        for position, amount in enumerate(self.amounts):
            metrics = repeat(
                self._times(position), most_rounds, _is_finite, self._update(amount), metrics
            )
        return progress._replace(metrics=metrics)

    def _as_kept(self, observed: Observed, episodes: Episodes) -> Observed:
        mask = None if episodes.mask is None else self.algorithm.legal(observed.mask, self.count)
        return Observed(observed.observation, mask)

    def _update(self, amount: int) -> Callable[[Tensor], Tensor]:
        def update(_: Tree) -> Tensor:
            with in_mode("learn"):
                return self.algorithm.update(amount)

        return update

    # These run on the host, before the call.

    def _begin(self, host: Host) -> int:
        self.updates = 0
        return self.ticks

    def _advance(self, host: Host) -> int:
        host.steps += self.count
        self._calls = (
            self.clock.calls_for(self.clock.take_due()) if host.steps >= self.clock.due_at else []
        )
        return 1

    def _times(self, position: int) -> Callable[[Host], int]:
        updates = self.algorithm.updates_in(self.amounts[position])

        def times(host: Host) -> int:
            count = self._calls[position] if self._calls else 0
            self.updates += count * updates
            return count

        return times
