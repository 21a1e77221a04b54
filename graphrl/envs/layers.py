"""Looking through wrappers, lists and vector environments."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import FrameStackObservation

EnvSource = Any
"""An id, an `Env`, a `VectorEnv`, a `ParallelEnv`, a list of copies, a component or a factory."""

AnyEnv = Any
"""One object with `reset` and `step`. The libraries that define them share no base class."""


class Proxy:
    """A wrapper for an environment of any kind."""

    def __init__(self, env: AnyEnv) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def layers(env: AnyEnv) -> list[AnyEnv]:
    """The wrappers from the outside in, and last the environment itself."""
    if isinstance(env, gymnasium.Wrapper | VectorWrapper | Proxy):
        return [env, *layers(env.env)]
    inner = getattr(env, "unwrapped", env)
    return [env] if inner is env else [env, inner]


def is_factory(source: EnvSource) -> bool:
    """Whether it is a class or function that makes an environment."""
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def members(source: EnvSource) -> list[AnyEnv]:
    """The objects in a list, or the one object."""
    return list(source) if isinstance(source, list | tuple) else [source]


def all_layers(source: EnvSource) -> Iterator[AnyEnv]:
    """The layers of every environment in this process that belongs to a source."""
    for env in members(source):
        yield from (found := layers(env))
        if isinstance(found[-1], SyncVectorEnv):
            yield from all_layers(found[-1].envs)


def method_of(env: AnyEnv, name: str) -> Callable[..., object] | None:
    """The method of the outermost layer that has it, if any does."""
    return next((getattr(layer, name) for layer in all_layers(env) if hasattr(layer, name)), None)


def overlap(first: EnvSource, second: EnvSource) -> bool:
    """Whether stepping one would move the other."""
    return not set(map(id, all_layers(first))).isdisjoint(map(id, all_layers(second)))


def name_of(env: AnyEnv) -> str:
    """The id, or else the class, for messages."""
    core = layers(env)[-1]
    return getattr(getattr(core, "spec", None), "id", None) or type(core).__name__


def is_ale_vector(env: AnyEnv) -> bool:
    """Whether this is ale-py's own vector environment. Its package need not be installed."""
    return any(kind.__name__ == "AtariVectorEnv" for kind in type(env).__mro__)


def stacks_frames(env: AnyEnv) -> bool:
    """Whether each observation is known to be a stack of the latest frames."""
    return any(
        all(layer.call("has_wrapper_attr", "stack_size"))
        if isinstance(layer, AsyncVectorEnv)
        else isinstance(layer, FrameStackObservation) or is_ale_vector(layer)
        for layer in all_layers(env)
    )
