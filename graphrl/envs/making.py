"""Turning whatever stands for environments into a group that an agent can step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from graphrl.components import environments
from graphrl.components.environments import Environment, TeamEnvironment
from graphrl.envs import teams
from graphrl.envs.adapters import Environments, EnvList
from graphrl.envs.ids import from_id
from graphrl.envs.layers import (
    AnyEnv,
    EnvSource,
    all_layers,
    is_ale_vector,
    is_factory,
    layers,
    members,
    name_of,
    stacks_frames,
)
from graphrl.envs.masks import with_mask_in_info
from graphrl.envs.registrations import Registrations
from graphrl.envs.simulated import Simulated
from graphrl.envs.subprocesses import Subprocesses
from graphrl.envs.tuple_teams import TupleTeam, is_tuple_team
from graphrl.envs.vector import Vectorized
from graphrl.envs.wrappers import Wrappers, wrapped
from graphrl.errors import (
    BuildError,
    DataError,
    NotInstalledError,
    SpecError,
    install_hint,
)
from graphrl.notices import notice
from graphrl.spaces import AnySpace
from graphrl.spaces.codec import Codec
from graphrl.spaces.team_codec import TeamCodec


class Making(NamedTuple):
    """How environments are made from a source."""

    options: Mapping[str, Any] = {}
    """For an id."""
    wrappers: Wrappers = ()
    processes: int = 0
    render_mode: str | None = None


def _distinct(envs: list[Any]) -> list[Any]:
    """The user's environments, if each row will have one of its own."""
    if not envs:
        raise DataError("the list of environments is empty")
    if any(isinstance(env, str | list | tuple) or is_factory(env) for env in envs):
        advice = "for copies from an id or a factory, pass num_envs"
        raise DataError(f"a list holds environment objects; {advice}")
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
        notice(f"{problem}, so these returns are not game scores")


def _check_kind(source: EnvSource, is_team: bool, for_team: bool) -> None:
    if is_team != for_team:
        name = type(source).__name__ if isinstance(source, Environment) else source
        fitting = (
            "vdn, qmix, qtran, had3qn, ippo, mappo or happo" if is_team else "dqn, ppo, a2c or sac"
        )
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


def _ordinary(env: AnyEnv, render_mode: str | None = None) -> AnyEnv:
    """A component as an environment of PettingZoo's or Gymnasium's. Others stay as they are."""
    if isinstance(env, TeamEnvironment):
        return env.as_pettingzoo(render_mode)
    return env.as_gymnasium(render_mode) if isinstance(env, Environment) else env


def _from_id(name: str, count: int, making: Making, for_team: bool) -> Iterator[AnyEnv]:
    if name.lower().partition("/")[0] in teams.NAMESPACES:
        _check_kind(name, True, for_team)
    options = {
        **making.options,
        **({"render_mode": making.render_mode} if making.render_mode else {}),
    }
    # Wrappers need single environments, also of Atari games.
    for size in [1] * count if making.wrappers else [count]:
        yield from from_id(name, size, options, for_team)


def _from_factory(factory: Callable[[], AnyEnv], count: int) -> Iterator[AnyEnv]:
    for _ in range(count):
        if not hasattr(env := _ordinary(factory()), "step"):
            raise TypeError(f"a factory must return an environment, got {env!r:.60}")
        yield env
        if isinstance(env, VectorEnv):  # It has all the copies.
            return


def _close(envs: list[AnyEnv]) -> None:
    with ExitStack() as stack:
        for env in envs:
            stack.callback(env.close)


def _environments(
    source: EnvSource, count: int, making: Making, for_team: bool, stack: ExitStack
) -> list[AnyEnv]:
    """The environments that a source stands for. The stack closes those that are made here."""
    made: Iterator[AnyEnv] | None = None
    if (component := _component(source, making.options, for_team)) is not None:
        made = (_ordinary(component, making.render_mode) for _ in range(count))
    elif isinstance(source, str):
        made = _from_id(source, count, making, for_team)
    elif is_factory(source):
        made = _from_factory(source, count)
    owned: list[AnyEnv] = []
    stack.callback(_close, owned)
    for env in made or ():
        owned.append(env)
    envs = _distinct(members(source) if made is None else list(owned))
    if type(envs[0]) is SyncVectorEnv:
        # Stepping them directly is faster, and lets their episodes be replayed.
        envs = list(envs[0].envs)
    if for_team:
        envs = list(map(teams.as_parallel, envs))
    if making.wrappers:
        envs = [wrapped(env, making.wrappers) for env in envs]
        owned[:] = envs if owned else []  # A wrapper may have something of its own to finish.
    if for_team and is_tuple_team(envs[0]):
        envs = [TupleTeam(with_mask_in_info(env)) for env in envs]
    _check_kind(source, teams.is_team(envs[0]), for_team)
    return envs


def _spaces(env: Any) -> tuple[AnySpace, AnySpace]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if teams.is_team(env):
        return teams.team_spaces(env)
    if not hasattr(env, "observation_space"):
        raise TypeError(f"expected an environment or its id, got {env!r:.60}")
    return env.observation_space, env.action_space


def inspect_environment(source: EnvSource, making: Making, for_team: bool) -> tuple[Codec, bool]:
    """The codec for an environment's spaces, and whether it is known to stack frames."""
    component = _component(source, making.options, for_team)
    if component is not None and not making.wrappers:
        return environments.codec_for(component), False
    with ExitStack() as stack:
        env = _environments(source, 1, making, for_team, stack)[0]
        given = _spaces(env)
        codec = TeamCodec(*given, teams.state_space(env)) if for_team else Codec(*given)
        return codec, stacks_frames(env)


@contextmanager
def one_environment(source: EnvSource, making: Making) -> Iterator[AnyEnv]:
    """Yield one agent's environment in this process, or its component, to ask about its rules."""
    if (component := _component(source, making.options, False)) and not making.wrappers:
        yield component
        return
    with ExitStack() as stack:
        env = _environments(source, 1, making, False, stack)[0]
        if isinstance(core := layers(env)[-1], AsyncVectorEnv):
            env = stack.enter_context(closing(core.env_fns[0]()))
        yield env


@contextmanager
def rendering_env(name: str, making: Making, for_team: bool) -> Iterator[AnyEnv]:
    """Yield one environment whose `render` gives pictures."""
    with ExitStack() as stack:
        (env,) = _environments(name, 1, making._replace(render_mode="rgb_array"), for_team, stack)
        try:
            yield env
        except gymnasium.error.DependencyNotInstalled as error:
            raise NotInstalledError(
                f"drawing {name} needs pygame; {install_hint('plot')}"
            ) from error


def is_atari(source: EnvSource) -> bool:
    """Whether a source is the id of an Atari game, which graphrl preprocesses."""
    return isinstance(source, str) and source.lower().startswith("ale/")


def makes_copies(source: EnvSource) -> bool:
    """Whether a source stands for as many environments as are asked of it."""
    return isinstance(source, str | Environment) or is_factory(source)


@contextmanager
def open_environments(
    source: EnvSource, codec: Codec, count: int, making: Making
) -> Iterator[Environments]:
    """Yield environments for an agent: `count` of them, if the source `makes_copies`.

    Those that are made here are closed afterwards.
    """
    for_team = isinstance(codec, TeamCodec)
    component = _component(source, making.options, for_team)
    if component is not None and not making.wrappers:
        yield Simulated(component, codec, count)
        return
    with ExitStack() as stack:
        # ale-py steps its games in threads of its own.
        if making.processes and makes_copies(source) and (making.wrappers or not is_atari(source)):
            opener = partial(open_environments, source, codec, making=making._replace(processes=0))
            known = Registrations.of(source, making.wrappers)
            group = Subprocesses(opener, known, codec, count, making.processes)
            yield stack.enter_context(closing(group))
            return
        envs = _environments(source, count, making, for_team, stack)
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
