"""Action masks from an environment's `action_masks` method, as sb3-contrib asks for them."""

from typing import Any

import gymnasium

from graphrl.spaces.codec import MASK_KEY

_METHOD = "action_masks"


class _MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    def _with_mask(self, result: tuple[Any, ...]) -> Any:
        *outcome, info = result
        return *outcome, {MASK_KEY: self.env.get_wrapper_attr(_METHOD)(), **info}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._with_mask(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))


def with_mask_in_info(env: Any) -> Any:
    """The environment, with what that method gives in its info, if it has the method."""
    has_one = isinstance(env, gymnasium.Env) and env.has_wrapper_attr(_METHOD)
    return _MaskInInfo(env) if has_one and callable(env.get_wrapper_attr(_METHOD)) else env
