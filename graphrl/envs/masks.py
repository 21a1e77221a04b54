"""Action masks from an environment's `action_masks` method, as sb3-contrib asks for them."""

import functools
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from graphrl.envs.layers import AnyEnv, Proxy, layers
from graphrl.errors import DataError
from graphrl.spaces.codec import MASK_KEY

_METHOD = "action_masks"


def mask_method(env: AnyEnv) -> Callable[[], Any] | None:
    """What gives the present mask or, for a vector environment, one for each of its rows."""
    for layer in layers(env):
        if callable(method := getattr(layer, _METHOD, None)):
            return method
        if isinstance(layer, AsyncVectorEnv):
            found = layer.call("has_wrapper_attr", _METHOD)
            if all(found):
                return functools.partial(layer.call, _METHOD)
            if any(found):
                raise DataError(f"only some of the environments in {layer} have {_METHOD}()")
    return None


class _MaskInInfo(Proxy):
    def __init__(self, env: AnyEnv, method: Callable[[], Any]) -> None:
        super().__init__(env)
        self._method = method

    def _with_mask(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        if not isinstance(result[-1], dict) or result[-1].get(MASK_KEY) is not None:
            return result
        return *result[:-1], {**result[-1], MASK_KEY: self._method()}

    def reset(self, **options: Any) -> tuple[Any, ...]:
        return self._with_mask(self.env.reset(**options))

    def step(self, action: Any) -> tuple[Any, ...]:
        return self._with_mask(self.env.step(action))


def with_mask_in_info(env: AnyEnv) -> AnyEnv:
    """The environment, with what that method gives in its info, if it has the method."""
    method = mask_method(env)
    return env if method is None else _MaskInInfo(env, method)
