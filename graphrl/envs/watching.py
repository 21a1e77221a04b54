"""Noticing that someone has played an environment since training left it.

No environment tells, and its state may lie in C or in another process. So between two calls of
`train` its methods are shadowed on the instance, until the first call of any of them.
"""

import functools
from collections.abc import Callable
from typing import Any, SupportsIndex

from graphrl.envs.layers import AnyEnv, EnvSource, Proxy, all_layers

_MOVES = ("reset", "step", "close", "reset_async", "step_async", "send")
_COPY = "__reduce_ex__"


class Shadow(functools.partial[Any]):
    """What a watch has put in the place of a method."""


class Watch:
    """Watches from its creation, until `stop` or until the environments are played."""

    def __init__(self, source: EnvSource) -> None:
        self.played = False
        self._hidden: list[tuple[AnyEnv, str, object]] = []
        """Each shadowed name, with what the instance itself held under it."""
        for env in all_layers(source):
            if isinstance(env, Proxy):
                continue
            if not hasattr(env, "__dict__"):
                self.played = True  # There is no telling.
                continue
            own = {name: vars(env).get(name) for name in (*_MOVES, _COPY)}
            shadows = {_COPY: Shadow(_reduce, env, own)}
            for name in _MOVES:
                if own[name] is not None or hasattr(type(env), name):
                    shadows[name] = Shadow(self._play, getattr(env, name))
            self._hidden += [(env, name, own[name]) for name in shadows]
            env.__dict__.update(shadows)

    def _play(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        self.played |= bool(self._hidden)
        self.stop()
        return method(*arguments, **options)

    def stop(self) -> None:
        """Leave the environments as they were."""
        while self._hidden:
            env, name, own = self._hidden.pop()
            _restore(env.__dict__, name, own)


def _restore(attributes: dict[str, Any], name: str, own: object) -> None:
    if isinstance(attributes.get(name), Shadow):
        if own is None:
            del attributes[name]
        else:
            attributes[name] = own


def _reduce(env: AnyEnv, own: dict[str, object], protocol: SupportsIndex) -> Any:
    """What `copy` and `pickle` get: the environment without its shadows."""
    parts = list(getattr(type(env), _COPY)(env, protocol))
    if len(parts) > 2 and isinstance(parts[2], dict):
        parts[2] = dict(parts[2])
        for name, value in own.items():
            _restore(parts[2], name, value)
    return tuple(parts)
