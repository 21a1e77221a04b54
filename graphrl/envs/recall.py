"""Tasks that cannot be solved without memory."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformObservation


class Recall(gymnasium.Env[Any, Any]):
    """Shows one of several cues, then blanks, then a prompt. Naming the cue there earns 1."""

    def __init__(self, cues: int = 4, delay: int = 8) -> None:
        self.cues, self.delay = cues, delay
        self.observation_space, self.action_space = Discrete(cues + 2), Discrete(cues)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(self.cues)), 0
        return self.cue, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        answered = self.steps > self.delay
        blank, prompt = self.cues, self.cues + 1
        observation = prompt if self.steps == self.delay else blank
        return observation, float(answered and action == self.cue), answered, False, {}


def cartpole_without_velocities(render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
    """CartPole that shows only the cart's position and the pole's angle."""
    env: Any = CartPoleEnv(render_mode=render_mode)
    high = env.observation_space.high[::2]
    return TransformObservation(env, lambda state: state[::2], Box(-high, high))
