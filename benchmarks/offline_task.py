"""What graphrl and d3rlpy share in the offline benchmark: settings, data and scoring."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np

ENV = "Pendulum-v1"
TYPES = "bc", "iql", "td3_bc"
_EPISODES, _FIRST_SEED = 100, 10_000


class Settings(NamedTuple):
    """All else is as in the papers, which both libraries follow by default."""

    updates: int = 5000
    network: tuple[int, ...] = (64, 64)
    batch_size: int = 256
    learning_rate: float = 1e-3
    reward_scale: float = 0.1
    discount: float = 0.98
    target_sync_rate: float = 0.02


SETTINGS = Settings()


def random_episodes(steps: int) -> dict[str, np.ndarray]:
    """So many steps of random torques, as arrays [episodes, time, ...]. They serve for timing."""
    length = gymnasium.spec(ENV).max_episode_steps
    envs = gymnasium.make_vec(ENV, steps // length, vectorization_mode="sync")
    actions = np.random.default_rng(0).uniform(-2, 2, (length, envs.num_envs, 1)).astype(np.float32)
    first, _ = envs.reset(seed=0)
    following, rewards = zip(*(envs.step(action)[:2] for action in actions), strict=True)
    by_time = {"observations": [first, *following], "actions": actions, "rewards": rewards}
    return {name: np.stack(x, 1) for name, x in by_time.items()}


def score(policy: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean return of a policy for batches, always from the same starts."""
    envs = gymnasium.make_vec(ENV, _EPISODES, vectorization_mode="sync")
    (observations, _), returns, is_over = envs.reset(seed=_FIRST_SEED), np.zeros(_EPISODES), False
    while not is_over:
        observations, rewards, _, truncated, _ = envs.step(policy(observations))
        returns, is_over = returns + rewards, truncated.all()
    return float(returns.mean())
