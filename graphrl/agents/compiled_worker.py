"""The worker for an environment component on a backend that compiles loops."""

import contextlib
import heapq
import math
import operator
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphrl.agents.actor import Actor
from graphrl.agents.agent import Agent
from graphrl.agents.compiled_loop import CompiledLoop, Progress, most_ticks
from graphrl.agents.worker import Finished, Moment, Worker
from graphrl.envs.simulated import PURPOSE, Simulated
from graphrl.graph import EntryPoint
from graphrl.host import SAMPLERS
from graphrl.tree import Tree

_CALL_SECONDS = 0.3
"""A call cannot be interrupted, so it should not last longer. No result depends on this."""

_Event = tuple[int, Callable[..., None], Finished | Moment]
"""After which tick of a call something happened, who is to hear of it, and what it was."""


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off, as the memory is changed in place before the rest is."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    earlier = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier or signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGINT)


class CompiledWorker:
    """Takes a worker's steps, and the updates between them, many at a time."""

    def __init__(self, agent: Agent, worker: Worker, actor: Actor, envs: Simulated) -> None:
        self.agent, self.worker, self.actor, self.envs = agent, worker, actor, envs
        self._until = 0
        self._has_updated = False
        self._rounds = 1
        """How many rounds of updates fit in a call."""
        self._reporting: tuple[int, Callable[[Moment], None]] | None = None

    def report_every(self, steps: int, action: Callable[[Moment], None]) -> None:
        """After each call, tell of the multiples of `steps` that it passed before its last tick."""
        self._reporting = steps, action

    def _loop(self) -> CompiledLoop:
        """The loop for these environments, which the agent keeps from call to call of `train`."""
        agent, envs, actor = self.agent, self.envs, self.actor
        if actor.episodes.mask is not None and (agent.uses_masks or agent.algorithm.for_teams):
            agent.placement.keep_masks()
        actor.match_masks()
        entry = agent.graph.entry_points.get("loop")
        loop = entry.function if entry else None
        if isinstance(loop, CompiledLoop) and (loop.simulation, loop.count) == (
            envs.simulation,
            envs.count,
        ):
            return loop
        loop = CompiledLoop(agent.algorithm, agent.learner.clock, envs.simulation, envs.count)
        agent.builder.adopt(envs.simulation, "environment")
        agent.builder.add("loop", EntryPoint(loop, self._inputs(), "collect", has_float64=True))
        agent.builder.release_examples()
        agent.executor.forget_traces("loop")
        return loop

    def _inputs(self) -> tuple[Tree, ...]:
        own = self.worker.agent_returns
        return self.envs.state, self.actor.episodes, self.worker.returns, own if own.size else None

    def aim_at(self, steps: int) -> int:
        """The step that the next call is to reach: that one, or as far as one call should go."""
        clock = self.agent.learner.clock
        now = self.agent.steps
        last_round = max(clock.due_at, now + 1) + (self._rounds - 1) * clock.every
        self._until = min(steps, last_round, now + most_ticks(self.envs.count) * self.envs.count)
        return self._until

    def step(self) -> None:
        """Take steps towards the aim."""
        agent, envs, clock = self.agent, self.envs, self.agent.learner.clock
        executor, host, loop = agent.executor, agent.executor.host, self._loop()
        agent.learner.update_if_due()  # Steps that were observed by hand may fill a rollout.
        loop.ticks = math.ceil((self._until - host.steps) / envs.count)
        host.generators.update(
            {(PURPOSE, x): envs.host.generators[PURPOSE, x] for x in (*SAMPLERS, "permutation")}
        )
        function = executor.function("loop")
        with _uninterrupted():
            before, steps, started = executor.snapshot(), host.steps, time.perf_counter()
            due_at, start = (
                clock.due_at,
                Moment(host.run_steps, host.updates, started, agent.learner.metrics),
            )
            progress = function(*self._inputs())  # A `Progress` of NumPy arrays.
            ticks, seconds = progress.ticks.item(), time.perf_counter() - started
            envs.state, self.actor.episodes = progress.state, progress.episodes
            finished = self._finish(progress, ticks)
            if ticks < loop.ticks:  # The clock has run on to where the call was to end.
                host.steps, clock.due_at = steps + ticks * envs.count, due_at
                calls = clock.take_due()
                loop.updates = calls * agent.algorithm.updates_in(clock.per_round)
            self._has_updated = loop.updates > 0
            if self._has_updated:
                rounds = (clock.due_at - due_at) // clock.every
                self._rounds = max(1, min(8 * self._rounds, int(rounds * _CALL_SECONDS / seconds)))
                agent.learner.accept(progress.metrics, loop.updates, before)
        passed = self._moments(
            start, due_at + host.offline_updates, progress.history[:ticks], seconds
        )
        for _, report, event in heapq.merge(finished, passed, key=operator.itemgetter(0)):
            report(event)
        if not progress.is_valid.all():
            self.worker.is_mid_step = True
            raise self.worker.explained(envs.blame(progress.is_valid))

    def update_if_due(self) -> bool:
        """The updates came with the steps, so this only says whether there were any."""
        return self._has_updated

    def _moments(
        self, start: Moment, due_at: int, history: np.ndarray, seconds: float
    ) -> Iterator[_Event]:
        """Those of a call that are to be reported. Its time is shared evenly among its ticks."""
        if self._reporting is None:
            return
        (every, action), count, learner = self._reporting, self.envs.count, self.agent.learner
        clock, tick = learner.clock, 0
        while True:
            multiple = ((start.steps + tick * count) // every + 1) * every
            if (tick := math.ceil((multiple - start.steps) / count)) >= len(history):
                return
            steps, updates, metrics = start.steps + tick * count, start.updates, start.metrics
            if (rounds := 1 + (steps - due_at) // clock.every) > 0:
                updates += rounds * self.agent.algorithm.updates_in(clock.per_round)
                last_due = due_at + (rounds - 1) * clock.every
                metrics = learner.named(history[math.ceil((last_due - start.steps) / count) - 1])
            then = start.time + seconds * tick / len(history)
            yield tick, action, Moment(steps, updates, then, metrics)

    def _finish(self, progress: Progress, ticks: int) -> list[_Event]:
        """Bring the worker's running episodes up to date, and list those that ended."""
        worker, scores = self.worker, np.asarray(progress.returns.ended)[:ticks]
        ends, rows = np.nonzero(~np.isnan(scores))
        starts, finished = worker.start_ticks.tolist(), list[_Event]()
        columns = (ends + 1).tolist(), rows.tolist(), scores[ends, rows].tolist()
        own: list[dict[Any, float]] = [{}] * len(rows)
        if (tally := progress.agent_returns) is not None:
            own = list(map(worker.by_agent, np.asarray(tally.ended)[ends, rows]))
            worker.agent_returns[:] = np.asarray(tally.running)
        for tick, row, score, by_agent in zip(*columns, own, strict=True):
            episode = Finished(row, score, worker.ticks + tick - starts[row], {}, by_agent)
            finished.append((tick, worker.on_episode_end, episode))
            starts[row] = worker.ticks + tick
        worker.returns[:], worker.start_ticks[:] = np.asarray(progress.returns.running), starts
        worker.ticks += ticks
        return finished
