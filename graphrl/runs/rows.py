"""What each row of a run's log holds."""

import time
from collections.abc import Mapping
from typing import Any

from graphrl.agents import scheduling
from graphrl.agents.worker import Finished, Moment
from graphrl.runs.callbacks import Session
from graphrl.runs.info_numbers import InfoNumbers


class Rows:
    """Gathers what happens between two rows, and hands each row to the callbacks."""

    def __init__(self, session: Session) -> None:
        self.session, self.agent = session, session.agent
        self.every = self.agent.spec.run.log_every_steps
        self.last = self._now()
        """Of the latest row, or else of the start."""
        self.numbers = InfoNumbers(self.agent.spec.run.log_info)
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._agent_returns: list[Mapping[Any, float]] = []

    def _now(self) -> Moment:
        agent = self.agent
        return Moment(agent.run_steps, agent.updates, time.perf_counter(), agent.learner.metrics)

    def add(self, episode: Finished) -> None:
        """Count an episode towards the next row."""
        self._returns.append(episode.total_reward)
        self._lengths.append(episode.length)
        if episode.agent_returns:
            self._agent_returns.append(episode.agent_returns)
        if episode.info:
            self.numbers.add(episode.info)

    def write(self, session: Session) -> None:
        """Write a row for the present."""
        self.write_at(self._now())

    def write_if_missing(self, session: Session) -> None:
        """The same, unless there is a row for the latest multiple of `every`."""
        if self.agent.run_steps // self.every > self.last.steps // self.every:
            self.write(session)

    def write_at(self, moment: Moment) -> None:
        """Write a row for a moment, which may have passed."""
        session, last, self.last = self.session, self.last, moment
        steps, updates = moment.steps - last.steps, moment.updates - last.updates
        row: dict[str, float] = {"steps": moment.steps}
        if steps or updates:
            row["updates"] = moment.updates
            row |= {"steps_per_second": steps / (moment.time - last.time)} if steps else {}
            row |= moment.metrics if updates else {}
            row |= scheduling.values_at(self.agent, moment.steps)
        if count := len(self._lengths):
            row["episode_return"] = sum(self._returns) / count
            row["episode_length"] = sum(self._lengths) / count
            row |= self.numbers.take_means()
        if teams := self._agent_returns:
            row |= {f"episode_return/{a}": sum(x[a] for x in teams) / len(teams) for a in teams[0]}
        row, session.logged = row | session.logged, {}
        self._returns, self._lengths, self._agent_returns = [], [], []
        session.notify("on_log", row)
