"""The loop of one call of `train`."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphrl.agents import scheduling
from graphrl.agents.worker import Finished
from graphrl.runs.callbacks import Session
from graphrl.runs.collecting import Collector
from graphrl.runs.evaluation import Evaluation
from graphrl.runs.folder import RunFolder
from graphrl.runs.info_numbers import InfoNumbers

_RECENT_EPISODES = 20
_COLD_ROUNDS = 2  # With several environments, the first round is smaller than the others.


class Progress(NamedTuple):
    """An amount of training."""

    steps: int
    updates: int
    seconds: float


@dataclass(frozen=True)
class Training:
    """What one call of `train` did."""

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

    def __init__(self, session: Session, folder: RunFolder | None, bar: Any) -> None:
        self.session, self.agent, self.folder, self.bar = session, session.agent, folder, bar
        self.start = self.last_logged = self._since(Progress(0, 0, 0))
        self.warm, self.rounds = self.start, 0
        self.returns: list[float] = []
        self.lengths: list[int] = []
        """Of the episodes since the last row of metrics."""
        self.numbers = InfoNumbers(self.agent.spec.run.log_info)
        self.episode_hooks = session.hooks("on_episode_end")

    def _since(self, mark: Progress) -> Progress:
        agent, seconds = self.agent, time.perf_counter() - mark.seconds
        return Progress(agent.steps - mark.steps, agent.updates - mark.updates, seconds)

    def ended(self, episode: Finished) -> None:
        """Take note of an episode."""
        self.returns.append(episode.total_reward)
        self.lengths.append(episode.length)
        if episode.info:
            self.numbers.add(episode.info)
        for hook in self.episode_hooks:
            hook(self.session, episode)

    def run(self, collector: Collector, steps: int) -> Training:
        """Train for so many steps."""
        with scheduling.training_for(self.agent, steps, self.folder is not None):
            if self.folder is not None:
                self.folder.begin()
            return self._run(collector, steps)

    def _run(self, collector: Collector, steps: int) -> Training:
        session, agent, end = self.session, self.agent, self.agent.steps + steps
        self.collector, agent.episodes = collector, None  # They are out of date from the next step.
        session.notify("on_start")
        if session.hooks("on_log"):
            session.every(agent.spec.run.log_every_steps, self._log)
        while not session.stopped and (count := agent.learner.clock.due_before_steps()):
            agent.update(count)
        agent.learner.clock.forget_due()  # Steps observed by hand are the user's to learn from.
        while (before := agent.steps) < end and not session.stopped:
            multiples = [(before // every + 1) * every for every, _ in session.timers]
            self._stretch(collector.aim_at(min([end, *multiples])))
            for multiple, timer in zip(multiples, session.timers, strict=False):
                if agent.steps >= multiple:
                    timer.action(session)
            if self.folder is not None and self.folder.save_is_due():
                self._keep()
                agent.episodes = None
            if not self.bar.disable:
                if self.returns:
                    recent = np.mean(self.returns[-_RECENT_EPISODES:])
                    self.bar.set_postfix_str(f"return {recent:.1f}", refresh=False)
                self.bar.update(min(agent.steps, end) - self.start.steps - self.bar.n)
        self.bar.close()
        steady = self._since(self.warm)
        self._keep()
        total = self._since(self.start)
        session.notify("on_end")
        if session.logged or agent.steps > self.last_logged.steps:
            self._log(session)
        if self.returns:
            self.numbers.mention_missing()
        return Training(
            *total, self.returns, dict(agent.learner.metrics), steady, session.evaluation
        )

    def _stretch(self, until: int) -> None:
        session, host = self.session, self.agent.executor.host
        step, update_if_due = self.collector.step, self.collector.update_if_due
        while host.steps < until and not session.stopped:
            step()
            if update_if_due() and self.rounds < _COLD_ROUNDS:
                self.warm, self.rounds = self._since(Progress(0, 0, 0)), self.rounds + 1

    def _keep(self) -> None:
        """Bring the agent up to date, and save it if there is a run folder."""
        self.collector.keep()
        if self.folder is not None:
            self.folder.save()

    def _log(self, session: Session) -> None:
        agent, passed = self.agent, self._since(self.last_logged)
        row: dict[str, float] = {"steps": agent.steps}
        if passed.steps:
            row |= {"updates": agent.updates, "steps_per_second": passed.steps / passed.seconds}
            row |= agent.learner.metrics if passed.updates else {}
            row |= scheduling.current_values(agent)
        if count := len(self.lengths):
            row["episode_return"] = sum(self.returns[-count:]) / count
            row["episode_length"] = sum(self.lengths) / count
            row |= self.numbers.take_means()
        row, session.logged = row | session.logged, {}
        self.last_logged, self.lengths = self._since(Progress(0, 0, 0)), []
        session.notify("on_log", row)
