"""An environment component behind Gymnasium's interface."""

import copy
from typing import Any

import gymnasium

from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.components.environments.episodes import ALONE
from graphrl.components.environments.single import SingleEpisode
from graphrl.errors import BuildError


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """Runs `environment` on NumPy, with draws from `np_random`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}

    def __init__(self, environment: Environment, render_mode: str | None = None) -> None:
        if isinstance(environment, TeamEnvironment):
            raise BuildError(f"{type(environment).__name__} is for a team; use as_pettingzoo()")
        self.environment, self._episode = environment, SingleEpisode(environment, render_mode)
        self.metadata, self.render_mode = self._episode.metadata, render_mode
        # A space has a generator of its own, which copies of an environment must not share.
        self.observation_space = copy.deepcopy(environment.observation_space)
        self.action_space = copy.deepcopy(environment.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._episode.observation(ALONE, self._episode.reset(self.np_random)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        views, rewards, terminated, truncated = self._episode.step(self.np_random, action)
        observation = self._episode.observation(ALONE, views)
        return observation, rewards[ALONE].item(), terminated, truncated, {}

    def render(self) -> Any:
        return self._episode.render() if self.render_mode else None
