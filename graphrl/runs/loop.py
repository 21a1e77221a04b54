"""The loop of one call of `train` or `train_offline`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from graphrl.agents import scheduling
from graphrl.agents.offline import OfflineUpdates
from graphrl.agents.worker import Finished
from graphrl.notices import seconds_between_bars
from graphrl.runs.callbacks import Session, Timer
from graphrl.runs.collecting import Collector
from graphrl.runs.evaluation import Evaluation
from graphrl.runs.folder import RunFolder
from graphrl.runs.rows import Rows

_RECENT_EPISODES = 20
_COLD_ROUNDS = 2  # With several environments, the first round is smaller than the others.


class Progress(NamedTuple):
    """An amount of training."""

    steps: int
    updates: int
    seconds: float


@dataclass(frozen=True)
class Training:
    """What one call of `train` or `train_offline` did."""

    steps: int
    updates: int
    seconds: float
    returns: list[float]
    """Of the episodes that ended, in order."""
    metrics: dict[str, float]
    """Of the last update."""
    steady: Progress
    """The part after the first two rounds of updates, which pay for tracing and compiling."""
    evaluation: Evaluation | None
    """The last one, if there was any."""


class Loop:
    """Steps and updates. Between stretches of them, it attends to timers, logs and checkpoints."""

    def __init__(self, session: Session, folder: RunFolder | None, progress: bool) -> None:
        self.session, self.agent, self.folder = session, session.agent, folder
        self.shows_progress, self.rows = progress, Rows(session)
        self.start = self._since(Progress(0, 0, 0))
        self.warm, self.rounds = self.start, 0
        self.returns: list[float] = []
        self.episode_hooks = session.hooks("on_episode_end")
        is_logged = bool(session.hooks("on_log"))
        self.log_timers = [Timer(self.rows.every, self.rows.write)] if is_logged else []

    def _since(self, mark: Progress) -> Progress:
        agent, seconds = self.agent, time.perf_counter() - mark.seconds
        return Progress(agent.steps - mark.steps, agent.updates - mark.updates, seconds)

    def ended(self, episode: Finished) -> None:
        """Take note of an episode."""
        self.returns.append(episode.total_reward)
        self.rows.add(episode)
        for hook in self.episode_hooks:
            hook(self.session, episode)

    def run(self, collector: Collector | None, steps: int) -> Training:
        """Train for so many steps. Without a collector, each of them is an update."""
        session, agent, self.collector = self.session, self.agent, collector
        with scheduling.training_for(agent, steps, self.folder is not None):
            if self.folder is not None:
                self.folder.begin()
            self._leave_episodes()
            session.notify("on_start")
            if collector is None:
                self._learn_offline(steps)
            else:
                self._pretrain()
                self._collect(collector, steps)
            return self._finish()

    def _learn_offline(self, steps: int) -> None:
        updates = OfflineUpdates(self.agent.learner, steps, is_pretraining=False)

        def advance(until: int) -> None:
            updates.advance(until)
            if self.rounds < _COLD_ROUNDS:
                self._count_round()

        self._phase(
            "update", updates.position, updates.end, advance, self.session.timers, self.log_timers
        )

    def _pretrain(self) -> None:
        """This comes before step 0, so of all the timers only the log's runs."""
        if count := self.agent.learner.clock.due_before_steps():
            updates = OfflineUpdates(self.agent.learner, count, is_pretraining=True)
            self._phase(
                "update", updates.position, updates.end, updates.advance, [], self.log_timers
            )
            if self.agent.updates > self.rows.last.updates:
                self.rows.write(self.session)

    def _collect(self, collector: Collector, steps: int) -> None:
        session, host, clock = self.session, self.agent.executor.host, self.agent.learner.clock
        step, update_if_due = collector.step, collector.update_if_due

        def advance(until: int) -> None:
            until = collector.aim_at(until - host.offline_updates)
            while host.steps < until and not session.stopped:
                step()
                if update_if_due() and self.rounds < _COLD_ROUNDS:
                    self._count_round()

        clock.forget_due()  # Steps observed by hand are the user's to learn from.
        logs, rows = self.log_timers, self.rows
        # A user's hook may look at the agent or stop the run, but a file can be written afterwards.
        only_to_file = self.folder is not None and len(session.hooks("on_log")) == 1
        if only_to_file and collector.reports_every(rows.every, rows.write_at):
            logs = [Timer(rows.every, rows.write_if_missing, pauses=False)]
        end = host.run_steps + steps
        self._phase("step", lambda: host.run_steps, end, advance, session.timers, logs)

    def _count_round(self) -> None:
        self.warm, self.rounds = self._since(Progress(0, 0, 0)), self.rounds + 1

    def _phase(
        self,
        unit: str,
        position: Callable[[], int],
        end: int,
        advance: Callable[[int], None],
        *groups: Sequence[Timer],
    ) -> None:
        """Call `advance` with the position to pause at, until the end. Timers fire in order."""
        session, start, is_hidden = self.session, position(), not self.shows_progress
        with tqdm(
            total=end - start,
            unit=unit,
            disable=is_hidden,
            dynamic_ncols=True,
            mininterval=seconds_between_bars(),
        ) as bar:
            while (before := position()) < end and not session.stopped:
                due = [(x, x.next_after(before)) for timers in groups for x in timers]
                advance(min([end, *(multiple for timer, multiple in due if timer.pauses)]))
                for timer, multiple in due:
                    if position() >= multiple:
                        timer.action(session)
                if self.folder is not None and self.folder.save_is_due():
                    self._keep()
                    self._leave_episodes()
                if not is_hidden:
                    bar.set_postfix_str(self._status(), refresh=False)
                    bar.update(min(position(), end) - start - bar.n)

    def _status(self) -> str:
        if self.returns:
            return f"return {np.mean(self.returns[-_RECENT_EPISODES:]):.1f}"
        evaluation = self.session.evaluation
        return "" if evaluation is None else f"evaluation {evaluation.mean_return:.1f}"

    def _finish(self) -> Training:
        session, agent = self.session, self.agent
        steady = self._since(self.warm)
        self._keep()
        total = self._since(self.start)
        session.notify("on_end")
        if session.logged or agent.run_steps > self.rows.last.steps:
            self.rows.write(session)
        if self.returns:
            self.rows.numbers.mention_missing()
        return Training(
            *total, self.returns, dict(agent.learner.metrics), steady, session.evaluation
        )

    def _leave_episodes(self) -> None:
        """The episodes that the agent holds are out of date from the next environment step."""
        if self.collector is not None:
            self.agent.episodes = None

    def _keep(self) -> None:
        """Bring the agent up to date, and save it if there is a run folder."""
        if self.collector is not None:
            self.collector.keep()
        if self.folder is not None:
            self.folder.save()
