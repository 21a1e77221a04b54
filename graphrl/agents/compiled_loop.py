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
from graphrl.graph.frame import Loop
from graphrl.host import Host
from graphrl.ops import Tensor
from graphrl.spaces.codec import Observed
from graphrl.tensor import required
from graphrl.tree import Tree

_MOST_TICKS, _MOST_STEPS = 2**14, 2**16


def most_ticks(count: int) -> int:
    """How many one call can take, with so many environments."""
    return max(1, min(_MOST_TICKS, _MOST_STEPS // count))


class Tally(NamedTuple):
    """The returns of B environments. Those of a team's agents have one more axis."""

    running: Tensor
    """[B]"""
    ended: Tensor
    """[most ticks, B]: the return of an episode that ended there, and NaN elsewhere."""

    def add(self, reward: Tensor, done: Tensor, tick: Tensor) -> "Tally":
        """With the rewards of one more tick."""
        total = self.running + ops.cast(reward, "float64")
        done = done if total.ndim == 1 else done[:, None]
        ended = ops.scatter(self.ended, tick, ops.where(done, total, math.nan)[None])
        return Tally(ops.where(done, 0.0, total), ended)


class Progress(NamedTuple):
    """What the loop carries from tick to tick. A tick is one step of all environments."""

    state: State
    episodes: Episodes
    returns: Tally
    agent_returns: Tally | None
    ticks: Tensor
    is_valid: Tensor
    """[B], for the latest step. A step that is not valid is not stored."""
    metrics: Tensor
    """Of the latest update."""
    history: Tensor
    """[most ticks, metrics]: those of the last update after a tick, where one followed."""


def _all_valid(progress: Progress) -> Tensor:
    return ~ops.any(~progress.is_valid)


def _is_sound(progress: Progress) -> Tensor:
    return _all_valid(progress) & (ops.abs(ops.sum(progress.metrics)) < math.inf)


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
        self.count, self.most_ticks = count, most_ticks(count)
        self.amounts = clock.fixed_amounts()
        entries = clock.executor.graph.entry_points
        self.collecting_writes = [
            *entries["collect/act"].writes,
            *entries["collect/observe"].writes,
        ]
        self.ticks = self._end = 0
        """How many the next call is to take."""
        self.updates = 0
        """How many the latest call was to make."""
        self._calls: Sequence[int] = ()

    def __call__(
        self, state: State, episodes: Episodes, returns: Tensor, agent_returns: Tensor | None
    ) -> Progress:
        """Go on from these environments and episodes."""

        def tally(running: Tensor) -> Tally:
            return Tally(running, ops.constant(np.full((self.most_ticks, *running.shape), np.nan)))

        own = None if agent_returns is None else tally(agent_returns)
        is_valid = ops.constant(np.ones(self.count, bool))
        names = *self.algorithm.metric_names, *self.algorithm.rollout_metric_names
        metrics = ops.zeros((len(names),))
        ticks, history = ops.zeros((1,), "int64"), ops.zeros((self.most_ticks, len(names)))
        first = Progress(state, episodes, tally(returns), own, ticks, is_valid, metrics, history)
        return ops.active.get().repeat(
            Loop(self._begin, self.most_ticks, _is_sound), self._round, first
        )

    def _round(self, progress: Progress) -> Progress:
        """The ticks up to the next updates, and those."""
        repeat = ops.active.get().repeat
        ticks = Loop(
            self._ticks_until_due, self.most_ticks, _all_valid, self.collecting_writes, self.count
        )
        progress = repeat(ticks, self._tick, progress)
        most_rounds = self.most_ticks * self.count // self.clock.every + 1
        for position, amount in enumerate(self.amounts):
            updates = Loop(self._times(position), most_rounds, _is_sound)
            progress = repeat(updates, self._update(amount), progress)
        tick = ops.maximum(progress.ticks - 1, 0)
        return progress._replace(
            history=ops.scatter(progress.history, tick, progress.metrics[None])
        )

    def _tick(self, progress: Progress) -> Progress:
        algorithm, episodes = self.algorithm, progress.episodes
        decision = algorithm.act(episodes, True)
        state, result, is_valid = checked_step(self.simulation, progress.state, decision.action)
        following, first = (self._as_kept(x, episodes) for x in (result.following, result.first))

        def follow(_: Tree) -> tuple[Episodes, Tensor]:
            moved = algorithm.observe(
                episodes, decision, algorithm.reward_in(result), result.terminated, following
            )
            started = algorithm.start(first, False)
            return tree.map_leaves(
                lambda *x: _in_rows(result.done, *x), started, moved
            ), progress.ticks + 1

        is_sound = ~ops.any(~is_valid)
        episodes, ticks = ops.active.get().unless_spoilt(
            is_sound, follow, (episodes, progress.ticks)
        )
        returns = progress.returns.add(result.reward, result.done, progress.ticks)
        if (own := progress.agent_returns) is not None:
            own = own.add(required(result.agent_rewards), result.done, progress.ticks)
        return Progress(
            state, episodes, returns, own, ticks, is_valid, progress.metrics, progress.history
        )

    def _as_kept(self, observed: Observed, episodes: Episodes) -> Observed:
        mask = None if episodes.mask is None else self.algorithm.legal(observed.mask, self.count)
        return Observed(observed.observation, mask)

    def _update(self, amount: int) -> Callable[[Progress], Progress]:
        def update(progress: Progress) -> Progress:
            with in_mode("learn"):
                return progress._replace(metrics=self.algorithm.update(amount))

        return update

    # These run on the host, before the call.

    def _begin(self, host: Host) -> int:
        """How often ticks are followed by updates, or by the end."""
        self.updates, self._end = 0, host.steps + self.ticks * self.count
        steps = host.steps + self.count * np.arange(1, self.ticks)
        rounds = np.maximum(0, 1 + (steps - self.clock.due_at) // self.clock.every)
        return 1 + int(np.count_nonzero(np.diff(rounds, prepend=0)))

    def _ticks_until_due(self, host: Host) -> int:
        return -((host.steps - min(self._end, self.clock.due_at)) // self.count)

    def _times(self, position: int) -> Callable[[Host], int]:
        updates = self.algorithm.updates_in(self.amounts[position])

        def times(host: Host) -> int:
            if not position:
                self._calls = self.clock.calls_for(self.clock.take_due())
            self.updates += self._calls[position] * updates
            return self._calls[position]

        return times
