"""Explorations: how the actions taken while collecting differ from the greedy ones."""

import numpy as np

from graphrl.components.schedules import FractionSchedule, Linear
from graphrl.graph import Component


def random_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A uniform choice among the legal ones along the last axis."""
    return (rng.random(legal.shape) + legal).argmax(-1)


class Exploration(Component, type=None):
    """Runs on the host, so it is written in NumPy."""

    default_type = "epsilon_greedy"

    def explore(
        self, greedy: np.ndarray, legal: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Actions [B, K] from the greedy ones [B, K] and the mask of legal ones [B, K, A]."""
        raise NotImplementedError


class EpsilonGreedy(Exploration):
    """With probability epsilon, drawn for each environment, a random legal action."""

    epsilon: FractionSchedule = Linear(start=1.0, end=0.05, steps=10_000)
    """A number or a schedule."""

    def explore(
        self, greedy: np.ndarray, legal: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        coins, epsilon = rng.random(len(greedy)), self.epsilon.at(steps)
        if coins[coins.argmin()] >= epsilon:
            return greedy
        return np.where(coins[:, None] < epsilon, random_actions(legal, rng), greedy)
