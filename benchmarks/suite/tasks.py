"""The suite's tasks, and how a policy is scored on them. Peers import this too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
from gymnasium import wrappers
from gymnasium.spaces import Box

import benchmarks.envs  # noqa: F401  Registers the stock-control task.

AnyEnv = gymnasium.Env[Any, Any]
EPISODES = 20
_FIRST_EVALUATION_SEED = 1_000_000


@dataclass(frozen=True)
class Task:
    """A score is 0 for the return of random play, and 1 for `good`."""

    id: str
    kind: str
    """Of its actions: "discrete", "continuous" or "team"."""
    random: float
    good: float
    is_held_out: bool = False
    """No default was chosen on it."""

    def normalized(self, returns: float) -> float:
        """The score of a return."""
        return (returns - self.random) / (self.good - self.random)


TASKS = {
    "cartpole": Task("CartPole-v1", "discrete", 22, 500),
    "acrobot": Task("Acrobot-v1", "discrete", -497, -80),
    "breakout": Task("MinAtar/Breakout-v1", "discrete", 0.4, 10),
    "minigrid": Task("MiniGrid-Empty-Random-6x6-v0", "discrete", 0.28, 0.96),
    "stock": Task("PlainStockControl-v0", "discrete", 633, 780),
    "pendulum": Task("Pendulum-v1", "continuous", -1230, -150),
    "inverted_pendulum": Task("InvertedPendulum-v5", "continuous", 5, 1000),
    "spread": Task("graphrl/simple_spread-v4", "team", -25.6, -8),
    "lunarlander": Task("LunarLander-v3", "discrete", -202, 250, is_held_out=True),
    "invaders": Task("MinAtar/SpaceInvaders-v1", "discrete", 4, 45, is_held_out=True),
    "reacher": Task("Reacher-v5", "continuous", -43, -4, is_held_out=True),
    "speaker_listener": Task("mpe/simple_speaker_listener-v4", "team", -42, -14, is_held_out=True),
}


REWARD_FACTORS = {"large_rewards": 1000, "small_rewards": 0.001}
UNITS = ("plain", "observations", *REWARD_FACTORS, "actions")
"""A task can be posed in each of these."""


def moved(observation: Any) -> Any:
    """An observation in other units."""
    return 1000 * observation + 5000


def _in_units(env: AnyEnv, units: str) -> AnyEnv:
    if units in REWARD_FACTORS:
        return wrappers.TransformReward(env, lambda x: REWARD_FACTORS[units] * float(x))
    if units == "observations":
        box = cast(Box, env.observation_space)
        return wrappers.TransformObservation(env, moved, Box(moved(box.low), moved(box.high)))
    if units == "actions":
        box = cast(Box, env.action_space)
        return wrappers.TransformAction(env, lambda x: x / 1e6, Box(1e6 * box.low, 1e6 * box.high))
    return env


def make(task: Task, units: str = "plain") -> AnyEnv:
    """A task for a single agent."""
    if task.id.startswith("MinAtar") and task.id not in gymnasium.registry:
        import minatar.gym

        minatar.gym.register_envs()
    if task.id.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        return _in_units(ImgObsWrapper(gymnasium.make(task.id)), units)
    return _in_units(gymnasium.make(task.id), units)


def score(policy: Callable[[Any], Any], task: Task, units: str = "plain") -> float:
    """The mean return in the task's own units, from the same starts for every policy."""
    env, total = make(task, "plain" if units in REWARD_FACTORS else units), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=_FIRST_EVALUATION_SEED + episode)
        has_ended = False
        while not has_ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, has_ended = total + float(reward), terminated or truncated
    return total / EPISODES
