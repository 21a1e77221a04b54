"""Proving that an id and some options make the same environment as a user's object."""

import contextlib
import dis
import functools
import hashlib
import inspect
import json
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from graphrl.components import environments
from graphrl.components.environments import Environment
from graphrl.envs.layers import AnyEnv, EnvSource, layers
from graphrl.envs.watching import Shadow

_CHECKERS = (OrderEnforcing, PassiveEnvChecker)
_NOT_SETTINGS = ("env", "spec", "_cached_spec", "render_mode", "_np_random", "_np_random_seed")

Attributes = dict[tuple[int, str], object]
"""Fingerprints by layer and name. Those of two values are equal only if the values are."""


class Recipe(NamedTuple):
    """What makes an environment."""

    id: str
    options: dict[str, Any]


def is_json(options: Mapping[str, Any]) -> bool:
    """Whether a spec file can hold these options."""
    try:
        json.dumps(options)
    except (TypeError, ValueError):
        return False
    return True


def fingerprint(value: object) -> object:
    """Something small that is equal for two values only if they are."""
    if isinstance(value, gymnasium.Space):  # Its generator is no part of the task.
        return value
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # Any error at all may come from an object's own pickling.
        return id(value)


def _acting_layers(env: AnyEnv) -> list[AnyEnv]:
    return [layer for layer in layers(env) if type(layer) not in _CHECKERS]


def _claimed(env: EnvSource) -> Recipe | None:
    """What `gymnasium.make` was given, if no more than a time limit stands around its product."""
    if not isinstance(env, gymnasium.Env):
        return None
    *wrappers, core = _acting_layers(env)
    made = core.spec
    if made is None or made.id not in gymnasium.registry:
        return None
    if made.id.startswith("ALE/"):  # From an id, the frames would be preprocessed.
        return None
    if [type(wrapper) for wrapper in wrappers] not in ([], [TimeLimit]) or env.spec is None:
        return None
    usual = gymnasium.registry[made.id]
    options = {
        key: value
        for key, value in made.kwargs.items()
        if key not in usual.kwargs or fingerprint(value) != fingerprint(usual.kwargs[key])
    }
    options.pop("render_mode", None)
    if (limit := env.spec.max_episode_steps) != usual.max_episode_steps:
        options["max_episode_steps"] = -1 if limit is None else limit
    return Recipe(made.id, json.loads(json.dumps(options))) if is_json(options) else None


def _attributes(env: AnyEnv) -> Attributes:
    found: Attributes = {}
    for depth, layer in enumerate(_acting_layers(env)):
        found[depth, "__class__"] = type(layer)
        for name, value in vars(layer).items():
            is_setting = name not in _NOT_SETTINGS and not name.startswith("_ezpickle")
            if is_setting and value is not None and not isinstance(value, Shadow):
                found[depth, name] = fingerprint(value)
    return found


def _set_by_reset(layer: AnyEnv) -> set[str]:
    code = getattr(inspect.unwrap(type(layer).reset), "__code__", None)
    instructions = dis.get_instructions(code) if code else ()
    return {x.argval for x in instructions if x.opname == "STORE_ATTR"}


class Origin:
    """Where a user's environment came from. Make it before the environment is played."""

    def __init__(self, env: EnvSource) -> None:
        self._env, self._claimed = env, _claimed(env)
        is_new = any(isinstance(x, OrderEnforcing) and not x.has_reset for x in layers(env))
        self._when_new = _attributes(env) if self._claimed and is_new else None

    @functools.cached_property
    def _remade(self) -> Attributes | None:
        """The attributes of what the recipe makes."""
        if self._claimed is None:
            return None
        try:
            with contextlib.closing(gymnasium.make(self._claimed.id, **self._claimed.options)) as x:
                return _attributes(x)
        except Exception:  # Then the recipe does not make it.
            return None

    def recipe(self) -> Recipe | None:
        """The recipe, if all the settings of the environment are still those that it gives."""
        if isinstance(self._env, Environment):
            name, options = environments.recipe(self._env)
            return None if name is None else Recipe(name, options)
        remade = self._remade
        if remade is None or self._when_new not in (None, remade):
            return None
        found, now = _acting_layers(self._env), _attributes(self._env)
        episodic = list(map(_set_by_reset, found))
        for depth, name in remade.keys() | now.keys():
            if depth >= len(found):
                return None
            # What a new environment lacks, and what each reset sets, belongs to an episode.
            is_known = (depth, name) in remade or hasattr(type(found[depth]), name)
            is_setting = is_known and name not in episodic[depth]
            if is_setting and now.get((depth, name)) != remade.get((depth, name)):
                return None
        return self._claimed
