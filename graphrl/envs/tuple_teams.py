"""Teams in the form of one Gymnasium environment, with an entry of a Tuple for each agent."""

from typing import Any

import gymnasium
import numpy as np

from graphrl.envs.blaming import checked_reset
from graphrl.envs.layers import AnyEnv, Proxy
from graphrl.errors import DataError
from graphrl.spaces import AnySpace, Tuple
from graphrl.spaces.codec import MASK_KEY, Info


def is_tuple_team(env: AnyEnv) -> bool:
    """Whether its observations and actions are Tuples of one length."""
    if not isinstance(env, gymnasium.Env):
        return False
    observations, actions = env.observation_space, env.action_space
    return (
        isinstance(observations, Tuple)
        and isinstance(actions, Tuple)
        and len(observations) == len(actions)
    )


class TupleTeam(Proxy):
    """Such an environment with PettingZoo's Parallel API. Its agents are `agent_0` and so on."""

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        self.possible_agents = [f"agent_{number}" for number in range(len(env.action_space))]
        self.agents = self.possible_agents
        """The environment takes an action for each, also for one that is done."""

    def observation_space(self, agent: str) -> AnySpace:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> AnySpace:
        return self.env.action_space[self.possible_agents.index(agent)]

    def state(self) -> None:
        """There is no global state, whatever the environment keeps under that name."""

    def _by_agent(self, values: Any, name: str) -> dict[str, Any]:
        agents = self.possible_agents
        if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(agents):
            problem = f"a team of {len(agents)} needs {name} for each agent"
            raise DataError(f"{problem}, got {values!r:.60}")
        return dict(zip(agents, values, strict=True))

    def _spread(self, values: Any, name: str) -> dict[str, Any]:
        """By agent, from one value for each of them or one for all."""
        each = np.ravel(values).tolist()
        return self._by_agent(each * len(self.possible_agents) if len(each) == 1 else each, name)

    def _infos(self, info: Info) -> Info:
        if not info or info.get(MASK_KEY) is None:
            return info or {}
        masks = self._by_agent(info[MASK_KEY], "an action mask")
        return {**info, **{agent: {MASK_KEY: mask} for agent, mask in masks.items()}}

    def reset(self, seed: int | None = None) -> tuple[dict[str, Any], Info]:
        observations, info = checked_reset(self.env, seed)
        return self._by_agent(observations, "an observation"), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, info = self.env.step(
            tuple(actions[agent] for agent in self.possible_agents)
        )
        return (
            self._by_agent(observations, "an observation"),
            self._spread(rewards, "a reward"),
            self._spread(terminated, "terminated"),
            self._spread(truncated, "truncated"),
            self._infos(info),
        )
