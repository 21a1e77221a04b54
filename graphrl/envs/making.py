"""Making environments from ids, and taking those that users made."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from graphrl.components import environments
from graphrl.components.environments import Environment, TeamEnvironment
from graphrl.envs import teams
from graphrl.envs.adapters import Environments, EnvList
from graphrl.envs.atari import make_atari
from graphrl.envs.layers import EnvSource, all_layers, is_ale_vector, members, name_of
from graphrl.envs.masks import with_mask_in_info
from graphrl.envs.simulated import Simulated
from graphrl.envs.vector import Vectorized
from graphrl.errors import (
    BuildError,
    DataError,
    GraphRLError,
    NotInstalledError,
    SpecError,
    import_extra,
    install_hint,
)
from graphrl.spaces import AnySpace
from graphrl.spaces.codec import Codec
from graphrl.spaces.team_codec import TeamCodec
from graphrl.spec import unknown


def _registered_id(name: str) -> str:
    """The id as Gymnasium spells it, after loading the package that registers it."""
    module, colon, _ = name.partition(":")
    if colon and module not in sys.modules:  # Else a spec or checkpoint could run any module.
        raise SpecError(f"{name} names a module; import that first, as with --import {module}")
    namespace = name.lower().partition("/")[0]
    if namespace == "ale" or "noframeskip" in namespace:
        import_extra("ale_py", "atari")
    elif namespace == "minatar" and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()
    return next((known for known in gymnasium.registry if known.lower() == name.lower()), name)


def _make_single(name: str, count: int, options: Mapping[str, Any]) -> Iterator[Any]:
    name = _registered_id(name)
    try:
        if name.startswith("ALE/"):
            yield make_atari(name, count, options)
        else:
            yield from (gymnasium.make(name, **options) for _ in range(count))
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        known = [
            library for library in ("Box2D", "MuJoCo") if library.lower() in str(error).lower()
        ]
        hint = f"{known[0]}; {install_hint(known[0].lower())}" if known else f"more: {error}"
        raise NotInstalledError(f"{name} needs {hint}") from error
    except gymnasium.error.Error as error:
        if name in gymnasium.registry or isinstance(error, gymnasium.error.DeprecatedEnv):
            raise SpecError(str(error)) from error
        problem = unknown("environment", name, gymnasium.registry).partition("; choose")[0]
        advice = "if a package provides it, install that and import it first, as with --import"
        raise SpecError(f"{problem} ({advice})") from error


def _distinct(envs: list[Any]) -> list[Any]:
    """The user's environments, if each row will have one of its own."""
    if not envs:
        raise DataError("the list of environments is empty")
    if any(isinstance(env, str | list | tuple) for env in envs):
        raise DataError("a list holds environment objects; for copies from an id, pass num_envs")
    if len(envs) > 1 and any(isinstance(env, VectorEnv) for env in envs):
        raise DataError("a list cannot hold vector environments; pass one with all the copies")
    seen = set()
    for layer in all_layers(envs):
        if id(layer) in seen:
            advice = "make a new one for each, as in [make() for _ in range(4)]"
            raise DataError(f"the same {name_of(layer)} object stands in several rows; {advice}")
        seen.add(id(layer))
    return envs


def _mention_clipping(env: VectorEnv[Any, Any, Any]) -> None:
    made = env.unwrapped.spec
    if is_ale_vector(env.unwrapped) and made is not None and "reward_clipping" not in made.kwargs:
        problem = "ale-py clips rewards unless told reward_clipping=False"
        print(f"graphrl: {problem}, so these returns are not game scores", file=sys.stderr)


def _check_kind(source: EnvSource, is_team: bool, for_team: bool) -> None:
    if is_team != for_team:
        name = type(source).__name__ if isinstance(source, Environment) else source
        fitting = "vdn, qmix, qtran or had3qn" if is_team else "dqn, ppo, a2c or sac"
        raise BuildError(f"{name} is for {'a team' if is_team else 'one agent'}; use {fitting}")


def _component(source: EnvSource, options: Mapping[str, Any], for_team: bool) -> Environment | None:
    """The environment component that a source stands for, if it stands for one."""
    if isinstance(source, type) and issubclass(source, Environment):
        raise TypeError(f"pass an environment, as in {source.__name__}(), not its class")
    if any(isinstance(x, Environment) for x in members(source)) and isinstance(
        source, list | tuple
    ):
        raise DataError("an environment component is a batch already; pass one, and num_envs")
    try:
        found = environments.make(source, **options) if isinstance(source, str) else source
    except SpecError as error:
        raise SpecError(error.problem, ("run", "env_options", *error.path)) from None
    if not isinstance(found, Environment):
        return None
    _check_kind(source, isinstance(found, TeamEnvironment), for_team)
    return found


def _environments(
    source: EnvSource, count: int, options: Mapping[str, Any], for_team: bool, stack: ExitStack
) -> list[Any]:
    """The environments that a source stands for. The stack closes those that are made here."""
    if not isinstance(source, str):
        envs = _distinct(members(source))
        is_team = teams.is_team(envs[0])
    else:
        is_team = for_team or source.lower().partition("/")[0] in teams.NAMESPACES
    _check_kind(source, is_team, for_team)
    if isinstance(source, str):
        copies = (teams.make_team(source, options) for _ in range(count))
        try:
            made = copies if is_team else _make_single(source, count, options)
            envs = [stack.enter_context(closing(env)) for env in made]
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            if not options or isinstance(error, GraphRLError):
                raise
            problem = f"{source} does not take these: {str(error).partition(' was raised')[0]}"
            raise SpecError(problem, ("run", "env_options")) from error
    if type(envs[0]) is SyncVectorEnv:
        # Stepping them directly is faster, and lets their episodes be replayed.
        return list(envs[0].envs)
    return [teams.as_parallel(env) for env in envs] if is_team else envs


def _spaces(env: Any) -> tuple[AnySpace, AnySpace]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if teams.is_team(env):
        return teams.team_spaces(env)
    if not hasattr(env, "observation_space"):
        raise TypeError(f"expected an environment or its id, got {env!r:.60}")
    return env.observation_space, env.action_space


def codec_for(source: EnvSource, options: Mapping[str, Any], for_team: bool) -> Codec:
    """The codec for an environment's spaces."""
    if (component := _component(source, options, for_team)) is not None:
        return environments.codec_for(component)
    with ExitStack() as stack:
        env = _environments(source, 1, options, for_team, stack)[0]
        return (
            TeamCodec(*_spaces(env), teams.state_space(env)) if for_team else Codec(*_spaces(env))
        )


@contextmanager
def rendering_env(name: str, options: Mapping[str, Any], for_team: bool) -> Iterator[Any]:
    """Yield one environment whose `render` gives pictures."""
    with ExitStack() as stack:
        if (component := _component(name, options, for_team)) is None:
            (env,) = _environments(
                name, 1, {**options, "render_mode": "rgb_array"}, for_team, stack
            )
        elif isinstance(component, TeamEnvironment):
            env = component.as_pettingzoo("rgb_array")
        else:
            env = component.as_gymnasium("rgb_array")
        try:
            yield env
        except gymnasium.error.DependencyNotInstalled as error:
            raise NotInstalledError(
                f"drawing {name} needs pygame; {install_hint('plot')}"
            ) from error


@contextmanager
def open_environments(
    source: EnvSource, codec: Codec, count: int, options: Mapping[str, Any]
) -> Iterator[Environments]:
    """Yield environments for an agent. An id makes `count` of them, which are closed afterwards.

    A component is a batch of `count` too.
    """
    for_team = isinstance(codec, TeamCodec)
    if (component := _component(source, options, for_team)) is not None:
        yield Simulated(component, codec, count)
        return
    with ExitStack() as stack:
        envs = _environments(source, count, options, for_team, stack)
        for env in envs:
            codec.check_same(*_spaces(env))
        if for_team:
            with_state = codec.state_space is not None
            yield EnvList([teams.TeamEnv(env, with_state) for env in envs], codec)
        elif isinstance(envs[0], VectorEnv):
            _mention_clipping(envs[0])
            yield Vectorized(envs[0], codec)
        else:
            yield EnvList(list(map(with_mask_in_info, envs)), codec)
