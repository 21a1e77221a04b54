"""The wrappers that a spec names. Only wrapper classes that are imported already can be called."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from graphrl.envs import teams
from graphrl.envs.layers import AnyEnv, name_of
from graphrl.errors import GraphRLError, SpecError, import_extra
from graphrl.spec import normalise, unknown

Wrappers = Sequence[Mapping[str, Any]]
"""From the inside out. Each has a class's name as its "type", and that class's arguments."""


def _descendants(kind: type[object]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _imported() -> dict[str, type]:
    """By their full names. A class that was defined again replaces the earlier one."""
    bases: list[type] = [gymnasium.Wrapper]
    if pettingzoo := sys.modules.get("pettingzoo.utils.wrappers"):
        bases += [pettingzoo.BaseParallelWrapper, pettingzoo.BaseWrapper]
    return {f"{x.__module__}.{x.__name__}": x for base in bases for x in _descendants(base)}


def _find(name: str, position: int) -> type:
    module, _, short = name.rpartition(".")
    imported = _imported()
    matches = [
        full
        for full, kind in imported.items()
        if normalise(kind.__name__) == normalise(short)
        and (not module or full.startswith(f"{module}."))
    ]
    if len(matches) == 1:
        return imported[matches[0]]
    if matches:
        problem = f"{name!r} names both {' and '.join(matches)}; give the full name"
    else:
        names = imported if module else [kind.__name__ for kind in imported.values()]
        problem = unknown("wrapper", name, names, lists_all=False)
        problem += f" ({teams.IMPORT_ADVICE})"
    raise SpecError(problem, ("run", "wrappers", position, "type"))


def wrapper_classes(wrappers: Wrappers) -> list[type]:
    """The classes that they name."""
    return [_find(wrapper["type"], position) for position, wrapper in enumerate(wrappers)]


def _as_annotated(value: object, parameter: inspect.Parameter | None) -> object:
    """JSON has only lists, where a wrapper may insist on a tuple or an array."""
    if isinstance(value, list) and parameter is not None:
        wanted = str(parameter.annotation).lower()
        if "tuple" in wanted:
            return tuple(value)
        if "ndarray" in wanted:
            return np.array(value, np.float32)
    return value


def _around(env: AnyEnv, kind: type, arguments: dict[str, object]) -> AnyEnv:
    is_gymnasiums = issubclass(kind, gymnasium.Wrapper)
    if not (isinstance(env, gymnasium.Env) if is_gymnasiums else teams.is_team(env)):
        library = "Gymnasium" if is_gymnasiums else "PettingZoo"
        raise TypeError(f"it is for a single environment of {library}'s")
    if not hasattr(kind, "agent_iter"):
        return kind(env, **arguments)
    conversions = import_extra("pettingzoo.utils", "multiagent")
    return teams.as_parallel(kind(conversions.parallel_to_aec(env), **arguments))


def wrapped(env: AnyEnv, wrappers: Wrappers) -> AnyEnv:
    """The environment inside these wrappers."""
    for position, kind in enumerate(wrapper_classes(wrappers)):
        parameters = inspect.signature(kind).parameters
        arguments = {
            name: _as_annotated(value, parameters.get(name))
            for name, value in wrappers[position].items()
            if name != "type"
        }
        try:
            env = _around(env, kind, arguments)
        except GraphRLError:
            raise
        except Exception as error:  # Wrappers refuse with errors of every kind.
            problem = f"{kind.__name__} cannot wrap {name_of(env)} like this"
            cause = str(error) or type(error).__name__
            raise SpecError(f"{problem}: {cause}", ("run", "wrappers", position)) from error
    return env
