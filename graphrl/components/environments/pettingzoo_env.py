"""An environment component behind PettingZoo's Parallel API."""

import copy
from typing import Any

import numpy as np
import pettingzoo

from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.components.environments.episodes import View
from graphrl.components.environments.single import SingleEpisode, draw_from
from graphrl.errors import BuildError, DataError
from graphrl.spaces import AnySpace


def _present(views: dict[str, View]) -> list[str]:
    return [agent for agent, view in views.items() if view.present is None or view.present[0]]


class PettingZooEnv(pettingzoo.ParallelEnv):  # type: ignore[misc]
    """Runs `environment` on NumPy, with draws from `np_random`.

    An agent terminates in the step after which it is no longer present.
    """

    def __init__(self, environment: Environment, render_mode: str | None = None) -> None:
        name = type(environment).__name__
        if not isinstance(environment, TeamEnvironment):
            raise BuildError(f"{name} is not a TeamEnvironment; use as_gymnasium()")
        self.environment, self._episode = environment, SingleEpisode(environment, render_mode)
        self.metadata, self.render_mode = self._episode.metadata | {"name": name}, render_mode
        self.np_random = np.random.default_rng()
        codecs = {agent: player.codec for agent, player in self._episode.episodes.players.items()}
        self.possible_agents, self.agents = list(codecs), list[str]()
        self.observation_spaces = {a: copy.deepcopy(x.observation_space) for a, x in codecs.items()}
        self.action_spaces = {a: copy.deepcopy(x.action_space) for a, x in codecs.items()}
        if self._episode.state_space is not None:
            self.state_space = self._episode.state_space
        self._idle = {
            agent: codec.decode_actions(np.zeros((1, codec.branches.width), codec.branches.dtype))[
                0
            ]
            for agent, codec in codecs.items()
        }
        """What stands in for the action of an agent that is absent."""

    def observation_space(self, agent: str) -> AnySpace:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> AnySpace:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        views = self._episode.reset(self.np_random)
        self.agents = _present(views)
        observations = {agent: self._episode.observation(agent, views) for agent in self.agents}
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise DataError(f"there is no action for {', '.join(missing)}")
        action = self._idle | {agent: actions[agent] for agent in self.agents}
        views, rewards, terminated, truncated = self._episode.step(self.np_random, action)
        present = _present(views)
        took_part = [a for a in self.possible_agents if a in self.agents or a in present]
        self.agents = [] if terminated or truncated else present
        return (
            {agent: self._episode.observation(agent, views) for agent in took_part},
            {agent: rewards[agent].item() for agent in took_part},
            {agent: terminated or agent not in present for agent in took_part},
            dict.fromkeys(took_part, truncated),
            {agent: {} for agent in took_part},
        )

    def state(self) -> np.ndarray:
        if (space := self._episode.state_space) is None:
            raise NotImplementedError(f"{self.metadata['name']} has no global_state method")
        state = self._episode.state.environment
        shared: Any = draw_from(self.np_random, self.environment.global_state, state)
        return np.array(shared[0], space.dtype)

    def render(self) -> np.ndarray | None:
        return self._episode.render() if self.render_mode else None
