"""The local worker: it steps environments with an actor's actions, and keeps the score."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphrl.envs import Environments
from graphrl.spaces.codec import ALL_ROWS, Step


class Actor(Protocol):
    """What the worker needs of an agent."""

    def act(self) -> np.ndarray: ...

    def follow(self, actions: np.ndarray, step: Step) -> None: ...


class Finished(NamedTuple):
    """An episode that has ended."""

    env: int
    total_reward: float
    length: int


class Worker:
    """Runs episodes in a group of environments, starting new ones as they end.

    With `state`, from `get_state`, it goes on counting episodes that are under way.
    """

    def __init__(
        self,
        envs: Environments,
        actor: Actor,
        on_episode_end: Callable[[Finished], None],
        state: dict[str, Any] | None = None,
    ) -> None:
        self.envs, self.actor, self.on_episode_end = envs, actor, on_episode_end
        self.ticks = 0
        self.returns, self.start_ticks = np.zeros(envs.count), np.zeros(envs.count, int)
        if state is not None:
            self.returns[:], self.start_ticks[:] = state["returns"], -state["lengths"]

    def get_state(self) -> dict[str, Any]:
        """The returns and lengths of the running episodes."""
        return {"returns": self.returns.copy(), "lengths": self.ticks - self.start_ticks}

    def step(self) -> None:
        """Take one step in each environment."""
        actions = self.actor.act()
        step = self.envs.step(actions)
        self.actor.follow(actions, step)
        self.ticks += 1
        if len(step.reward) == len(self.returns) == 1:  # Several times quicker than NumPy's sum.
            self.returns[0] += step.reward.item()
        elif step.rows is ALL_ROWS:
            self.returns += step.reward
        else:
            self.returns[step.rows] += step.reward
        if step.ended:
            for env in np.arange(self.envs.count)[step.rows][step.ended].tolist():
                length = self.ticks - int(self.start_ticks[env])
                self.on_episode_end(Finished(env, float(self.returns[env]), length))
        if step.restarted is not None:
            self.returns[step.restarted], self.start_ticks[step.restarted] = 0, self.ticks
