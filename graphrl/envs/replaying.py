"""Bringing an environment back to the middle of an episode, by playing that episode again."""

from typing import Any

import numpy as np

from graphrl.spaces.codec import Codec, Observed

MAX_RECORDED_STEPS = 100_000


def _generator(env: Any) -> np.random.Generator | None:
    generator = getattr(getattr(env, "unwrapped", env), "np_random", None)
    return generator if isinstance(generator, np.random.Generator) else None


class Recording:
    """How one episode began, and the actions since."""

    def __init__(self, seed: int | None, generator: Any, actions: list[list[float]]) -> None:
        self.seed, self.generator, self.actions = seed, generator, actions

    @classmethod
    def before_reset(cls, env: Any, seed: int | None) -> "Recording":
        """The recording of the episode that `env.reset(seed=seed)` is about to start."""
        generator = _generator(env) if seed is None else None
        return cls(seed, None if generator is None else generator.bit_generator.state, [])

    def get_state(self) -> dict[str, Any]:
        """The recording as a checkpoint holds it."""
        return {
            "seed": self.seed,
            "generator": self.generator,
            "actions": np.array(self.actions),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Recording":
        """The inverse of `get_state`."""
        return cls(state["seed"], state["generator"], state["actions"].tolist())

    def replay(self, env: Any, codec: Codec) -> Observed | None:
        """What the environment shows at the end, or None if it plainly went another way."""
        if len(self.actions) >= MAX_RECORDED_STEPS:
            return None
        if self.generator is not None:
            if _generator(env) is None:
                env.reset(seed=0)  # Some make their generator only when they are first reset.
            generator = _generator(env)
            if (
                generator is None
                or type(generator.bit_generator).__name__ != self.generator["bit_generator"]
            ):
                return None
            generator.bit_generator.state = self.generator
        observation, info = env.reset(seed=self.seed)
        seen = codec.encode([observation], [info])
        branches = codec.branches
        for action in np.array(self.actions, branches.dtype).reshape(-1, 1, branches.width):
            if seen.mask is not None and not branches.are_legal(action, seen.mask).all():
                return None
            step = codec.encode_step([env.step(codec.decode_actions(action)[0])])
            if step.ended:
                return None
            seen = step.following
        return seen
