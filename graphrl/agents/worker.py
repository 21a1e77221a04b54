"""The local worker: it steps environments with an actor's actions, and keeps the score."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphrl.envs import Environments
from graphrl.envs.blaming import BadValueError
from graphrl.errors import DataError
from graphrl.spaces.codec import ALL_ROWS, Info, Step

PAUSE_EVERY_STEPS = 250
"""How often training attends to its progress bar and checkpoints."""


class Actor(Protocol):
    """What the worker needs of an agent."""

    def act(self) -> np.ndarray: ...

    def follow(self, actions: np.ndarray, step: Step) -> None: ...


class Finished(NamedTuple):
    """An episode that has ended."""

    env: int
    total_reward: float
    length: int
    info: Info
    """What the environment gave with the last step."""
    agent_returns: Mapping[Any, float] = {}
    """For a team, each agent's own. `total_reward` is their mean."""


class Moment(NamedTuple):
    """How far training had come at some time."""

    steps: int
    """As in `Agent.run_steps`."""
    updates: int
    time: float
    metrics: dict[str, float]
    """Of the last update."""


class Worker:
    """Runs episodes in a group of environments, starting new ones as they end.

    With `state`, from `get_state`, it goes on counting episodes that are under way.
    `when` says, for errors, how far the work has come.
    """

    def __init__(
        self,
        envs: Environments,
        actor: Actor,
        on_episode_end: Callable[[Finished], None],
        state: dict[str, Any] | None = None,
        when: Callable[[], str] = lambda: "while sampling",
    ) -> None:
        self.envs, self.actor, self.on_episode_end = envs, actor, on_episode_end
        self.when, self.ticks = when, 0
        self.is_mid_step = False
        """After an error, whether the environments may be ahead of the actor."""
        self.returns, self.start_ticks = np.zeros(envs.count), np.zeros(envs.count, int)
        self.agent_returns: np.ndarray = np.zeros((envs.count, len(envs.codec.agents)))
        if state is not None:
            self.returns[:], self.start_ticks[:] = state["returns"], -state["lengths"]
            # A checkpoint of release 0.1.0 does not tell them.
            self.agent_returns[:] = state.get("agent_returns", np.nan)

    def get_state(self) -> dict[str, Any]:
        """The returns and lengths of the running episodes."""
        state = {"returns": self.returns.copy(), "lengths": self.ticks - self.start_ticks}
        if self.agent_returns.size:
            state["agent_returns"] = self.agent_returns.copy()
        return state

    def step(self) -> None:
        """Take one step in each environment."""
        actions = self.actor.act()
        self.is_mid_step = True
        try:
            step = self.envs.step(actions)
        except BadValueError as error:
            raise self.explained(error) from None
        self.actor.follow(actions, step)
        self.ticks += 1
        if len(step.reward) == len(self.returns) == 1:  # Several times quicker than NumPy's sum.
            self.returns[0] += step.reward.item()
        elif step.rows is ALL_ROWS:
            self.returns += step.reward
        else:
            self.returns[step.rows] += step.reward
            self.start_ticks += 1  # The others were reset, which adds nothing to a length.
            self.start_ticks[step.rows] -= 1
        if step.agent_rewards is not None:
            self.agent_returns += step.agent_rewards
        finished = self._finish(step) if step.ended or step.scores else ()
        self.is_mid_step = False
        for episode in finished:
            self.on_episode_end(episode)

    def explained(self, error: BadValueError) -> DataError:
        """The error of the next step, with how far the work and the episode have come."""
        number = self.ticks + 1 - self.start_ticks[error.row]
        return DataError(f"{self.when()}, step {number:,} of an episode of {error}")

    def by_agent(self, returns: np.ndarray) -> dict[Any, float]:
        """A team's returns [n] by name, if they are known."""
        return {} if math.isnan(returns[0]) else self.envs.codec.by_agent(returns)

    def _finish(self, step: Step) -> list[Finished]:
        scores, finished = step.scores, []
        if scores is None:
            scores = dict.fromkeys(np.arange(self.envs.count)[step.rows][step.ended].tolist())
        for env, recorded in scores.items():
            total = float(self.returns[env]) if recorded is None else recorded
            length, info = self.ticks - int(self.start_ticks[env]), (step.infos or {}).get(env, {})
            finished.append(Finished(env, total, length, info))
            if self.agent_returns.size:
                own = self.by_agent(self.agent_returns[env])
                finished[-1], self.agent_returns[env] = finished[-1]._replace(agent_returns=own), 0
            self.returns[env], self.start_ticks[env] = 0, self.ticks
        return finished
