"""PettingZoo environments."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.envs.blaming import checked_reset
from graphrl.envs.layers import Proxy, name_of
from graphrl.errors import BuildError, DataError, NotInstalledError, SpecError, import_extra
from graphrl.spaces import AnySpace, Dict, unbounded
from graphrl.spaces.structure import is_bytes
from graphrl.spaces.team_codec import STATE_KEY, state_array
from graphrl.spec import unknown

NAMESPACES = ("mpe", "games")
"""Ids in these are known to be for teams, even before PettingZoo is loaded."""

IMPORT_ADVICE = "if a package provides it, install that and import it first, as with --import"

_TURN_BASED = (
    "is turn-based, and its agents cannot act at the same time; a team needs the Parallel API"
)


def is_team(env: Any) -> bool:
    """Whether an environment is one of PettingZoo's."""
    return hasattr(env, "possible_agents")


def make_team(name: str, options: Mapping[str, Any]) -> Any:
    """The parallel environment with this id in PettingZoo's registry."""
    pettingzoo = import_extra("pettingzoo", "multiagent")
    import_extra("graphrl.envs.games", "multiagent")
    if name.lower().startswith("mpe/"):
        import_extra("mpe2", "multiagent")
    ids = {
        known.lower(): known for known in [*pettingzoo.aec_registry, *pettingzoo.parallel_registry]
    }
    if name.lower() not in ids:
        problem = unknown("PettingZoo environment", name, ids.values(), lists_all=False)
        raise SpecError(f"{problem} ({IMPORT_ADVICE})")
    if (name := ids[name.lower()]) not in pettingzoo.parallel_registry:
        raise BuildError(f"{name} {_TURN_BASED}")
    try:
        env = pettingzoo.make("parallel", name, **options)
        if _may_need_to_draw(env) and _is_blank(env.reset(seed=0)[0]):
            env.close()
            env = pettingzoo.make("parallel", name, **{**options, "render_mode": "rgb_array"})
        return _streamlined(env)
    except Exception as error:
        if isinstance(error.__cause__, ImportError):
            raise NotInstalledError(str(error)) from error
        raise


def _may_need_to_draw(env: Any) -> bool:
    """Whether the observations are pictures, which some draw only if they have a render mode."""
    can_draw = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
    spaces = map(env.observation_space, env.possible_agents)
    are_pictures = all(is_bytes(space) and len(space.shape) == 3 for space in spaces)
    return can_draw and are_pictures and getattr(env, "render_mode", None) is None


def _is_blank(observations: dict[Any, Any]) -> bool:
    return not any(map(np.any, tree.leaves(observations)))


def _streamlined(env: Any) -> Any:
    """Drop the work that PettingZoo adds when it converts an environment to the Parallel API."""
    conversions = import_extra("pettingzoo.utils.conversions", "multiagent")
    if type(env) is not conversions.aec_to_parallel_wrapper:
        return env
    wrappers = import_extra("pettingzoo.utils.wrappers", "multiagent")
    # These only check calls, and graphrl's are right.
    while type(env.aec_env) in (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper):
        env.aec_env = env.aec_env.env
    # The conversion asks for each agent's observation before its turn, and never reads it.
    env.aec_env.last = functools.partial(env.aec_env.last, observe=False)
    return env


def as_parallel(env: Any) -> Any:
    """A PettingZoo environment with the Parallel API."""
    if not hasattr(env, "agent_iter"):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise BuildError(f"{env} {_TURN_BASED}")
    return import_extra("pettingzoo.utils", "multiagent").aec_to_parallel(env)


def team_spaces(env: Any) -> tuple[AnySpace, AnySpace]:
    """The observation and action spaces by agent."""
    observations = Dict([(agent, env.observation_space(agent)) for agent in env.possible_agents])
    return observations, Dict([(agent, env.action_space(agent)) for agent in env.possible_agents])


def state_space(env: Any) -> AnySpace | None:
    """The space of the global state, if there is one. Only asking for it tells, after a reset."""
    checked_reset(env, 0)
    try:
        given = env.state() if hasattr(env, "state") else None
    except NotImplementedError:
        return None
    if given is None:
        return None
    state = np.asarray(state_array(given))
    return unbounded(state.shape, np.uint8 if state.dtype == np.uint8 else np.float32)


class TeamEnv(Proxy):
    """Passes on the actions of the agents present, and adds the global state to the infos."""

    def __init__(self, env: Any, with_state: bool) -> None:
        super().__init__(env)
        self.with_state = with_state

    def _infos(self, infos: dict[Any, Any]) -> dict[Any, Any]:
        return {**infos, STATE_KEY: self.env.state()} if self.with_state else infos

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        observations, infos = checked_reset(self.env, seed)
        if seed is not None and _may_need_to_draw(self.env) and _is_blank(observations):
            advice = 'make it with render_mode="rgb_array"'
            raise DataError(f"{name_of(self.env)} shows blank pictures; {advice}")
        return {agent: observations[agent] for agent in self.env.agents}, self._infos(infos)

    def step(self, actions: dict[Any, Any]) -> tuple[Any, ...]:
        *results, infos = self.env.step({agent: actions[agent] for agent in self.env.agents})
        return (*results, self._infos(infos))
