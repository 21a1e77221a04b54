"""Explorations: how the actions taken while collecting differ from the policy's own."""

import math

import numpy as np

from graphrl import ops
from graphrl.components.fields import PositiveFraction
from graphrl.components.schedules import (
    Constant,
    FractionSchedule,
    Linear,
    NonNegativeSchedule,
    Schedule,
)
from graphrl.errors import BuildError
from graphrl.graph import Component, EpisodeState, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box, Branches
from graphrl.spaces.branches import random_choices


class Exploration(Component, type=None):
    """Varies choices on the host, in `explore`, or amounts inside the graph, in `perturb`."""

    default_type = "epsilon_greedy"

    def prepare(self, branches: Branches) -> None:
        """Take note of the action space, or refuse it."""
        if not branches.is_discrete:
            raise BuildError(f"{self.type_name} needs discrete actions, not {branches.space}")

    def specialize(self, exponent: float) -> None:
        """Become the exploration of one of Ape-X's samplers, whose exponents run from 1 up."""

    def explore(
        self, greedy: np.ndarray, legal: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Actions [B, K] from the greedy ones [B, K] and the mask of legal ones [B, K, A]."""
        return greedy

    def perturb(self, actions: Tensor) -> Tensor:
        """Encoded actions from the policy's own."""
        return actions


class _Power(Schedule, type=None):
    base: Schedule
    exponent: float

    def at(self, steps: int) -> float:
        return float(self.base.at(steps) ** self.exponent)


class EpsilonGreedy(Exploration):
    """With probability epsilon, drawn for each environment, a random legal action."""

    epsilon: FractionSchedule = Linear(start=1.0, end=0.05, steps=10_000)
    """A number or a schedule."""

    def specialize(self, exponent: float) -> None:
        self.epsilon = _Power(base=self.epsilon, exponent=exponent)

    def explore(
        self, greedy: np.ndarray, legal: np.ndarray, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        coins, epsilon = rng.random(len(greedy)), self.epsilon.at(steps)
        if min(coins.tolist()) >= epsilon:
            return greedy
        return np.where(coins[:, None] < epsilon, random_choices(legal, rng), greedy)


class GaussianNoise(Exploration):
    """Adds independent normal noise to the Box elements of each action."""

    std: NonNegativeSchedule = Constant(value=0.1)
    """As a share of half the range between the bounds: a number or a schedule."""

    def prepare(self, branches: Branches) -> None:
        if branches.is_discrete:
            raise BuildError(f"{self.type_name} needs Box actions, not {branches.space}")
        branches.check_bounded(str(self.type_name))
        self.amounts = branches.amounts

    def noise(self, normal: Tensor) -> Tensor:
        """The noise before scaling, from this step's standard normal draws."""
        return normal

    @graph_fn
    def perturb(self, actions: Tensor) -> Tensor:
        noise = self.noise(ops.random_normal(actions.shape)) * self.std.now()
        return ops.where(ops.constant(self.amounts), ops.clip(actions + noise, -1, 1), actions)


class OrnsteinUhlenbeck(GaussianNoise):
    """Adds noise that drifts back to zero, and starts there in each episode (Lillicrap 2016)."""

    std: NonNegativeSchedule = Constant(value=0.2)
    """Of the drift in a unit of time, as a share of half the range: a number or a schedule."""
    theta: PositiveFraction = 0.15
    """How quickly the noise returns to zero."""
    time_step: PositiveFraction = 1.0
    """The time that one step takes."""

    def create_variables(self, actions: Box) -> None:
        self.drift = EpisodeState(actions.shape)

    def noise(self, normal: Tensor) -> Tensor:
        def step(drift: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
            drift = (1 - self.theta * self.time_step) * drift + math.sqrt(self.time_step) * draws
            return drift, drift

        return self.drift.run(step, normal)
