"""Making environments from the ids in Gymnasium's and PettingZoo's registries."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from graphrl.envs import teams
from graphrl.envs.atari import make_atari
from graphrl.envs.layers import AnyEnv
from graphrl.errors import GraphRLError, NotInstalledError, SpecError, import_extra, install_hint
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
        problem = unknown("environment", name, gymnasium.registry, lists_all=False)
        raise SpecError(f"{problem} ({teams.IMPORT_ADVICE})") from error


def _is_gymnasiums(name: str) -> bool:
    return _registered_id(name).rpartition(":")[2] in gymnasium.registry


def from_id(name: str, count: int, options: Mapping[str, Any], for_team: bool) -> Iterator[AnyEnv]:
    """So many copies or, for an Atari game, possibly one vector environment that has them all."""
    try:
        if not for_team:
            yield from _make_single(name, count, options)
        elif _is_gymnasiums(name):  # Its checker would warn of a reward for each agent.
            yield from _make_single(name, count, {"disable_env_checker": True, **options})
        else:
            yield from (teams.make_team(name, options) for _ in range(count))
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        if not options or isinstance(error, GraphRLError):
            raise
        problem = f"{name} does not take these: {str(error).partition(' was raised')[0]}"
        raise SpecError(problem, ("run", "env_options")) from error
