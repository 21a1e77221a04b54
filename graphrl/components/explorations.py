"""Explorations: how the actions taken while collecting differ from the policy's own."""

import math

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
from graphrl.graph import Component, EpisodeState, graph_fn, in_mode
from graphrl.host import Host
from graphrl.ops import Tensor
from graphrl.spaces import Box, Branches


def random_choices(mask: Tensor) -> Tensor:
    """A uniform choice [B, K] among the legal ones [B, K, A]."""
    return _choices_at(ops.random_uniform((*mask.shape[:2], 1)), mask)


def _choices_at(shares: Tensor, mask: Tensor) -> Tensor:
    counts = ops.cumsum(ops.cast(mask, "float32"))
    return ops.argmax(counts > shares * counts[..., -1:])


class Exploration(Component, type=None):
    """Varies the actions that the policy chose, while collecting."""

    default_type = "epsilon_greedy"

    @classmethod
    def __pydantic_init_subclass__(cls, **options: object) -> None:
        if "__call__" not in vars(cls):
            cls.refuse_methods(
                "define the graph function __call__(actions, mask)", "explore", "perturb"
            )

    def model_post_init(self, context: object) -> None:
        self.is_team = False
        """Whether each branch is an agent, which explores by itself."""

    def prepare(self, branches: Branches) -> None:
        """Take note of the action space, or refuse it."""

    def specialize(self, exponent: float) -> None:
        """Become the exploration of one of Ape-X's samplers, whose exponents run from 1 up."""

    def __call__(self, actions: Tensor, mask: Tensor | None) -> Tensor:
        """Encoded actions [B, width] from the policy's own, and the legal choices [B, K, A]."""
        raise BuildError(f"{type(self).__name__} needs a graph function __call__(actions, mask)")


class WarmUp(Exploration, type=None):
    """Uniformly random actions, until there have been so many steps or any update."""

    steps: int

    def prepare(self, branches: Branches) -> None:
        self.branches = branches

    def is_active(self, host: Host) -> bool:
        """Whether the warm-up is still going on."""
        return host.steps < self.steps and not host.updates

    @graph_fn
    def __call__(self, actions: Tensor, mask: Tensor | None) -> Tensor:
        leaves = []
        # With streams of its own, it makes no difference whether this is still called afterwards.
        with in_mode("collect", purpose="warm-up"):
            choices = None if mask is None else random_choices(mask)
            for _, columns, rows in self.branches.parts:
                if rows is None or choices is None:
                    leaves.append(2 * ops.random_uniform(actions[:, columns].shape) - 1)
                else:
                    leaves.append(ops.cast(choices[:, rows], self.branches.dtype.name))
        random = ops.concat(leaves)
        return ops.either(ops.feed(self.is_active) > 0, lambda: random, lambda: actions)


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

    def prepare(self, branches: Branches) -> None:
        if not branches.is_discrete:
            raise BuildError(f"{self.type_name} needs discrete actions, not {branches.space}")

    @graph_fn
    def __call__(self, actions: Tensor, mask: Tensor | None) -> Tensor:
        assert mask is not None
        (count, branches), epsilon = actions.shape, self.epsilon.now()
        coins = branches if self.is_team else 1
        draws = ops.random_uniform((count, coins + branches))

        def random() -> Tensor:
            return _choices_at(draws[:, coins:, None], mask)

        if count * coins == 1:  # The host then skips the rest in most steps.
            return ops.either(draws[0, 0] < epsilon, random, lambda: actions)
        return ops.where(draws[:, :coins] < epsilon, random(), actions)


class GaussianNoise(Exploration):
    """Adds independent normal noise to the Box elements of each action."""

    std: NonNegativeSchedule = Constant(value=0.1)
    """As a share of half the range between the bounds: a number or a schedule."""

    def prepare(self, branches: Branches) -> None:
        if branches.is_discrete:
            raise BuildError(f"{self.type_name} needs Box actions, not {branches.space}")
        branches.check_bounded(str(self.type_name))
        self.branches = branches

    def noise(self, normal: Tensor) -> Tensor:
        """The noise before scaling, from this step's standard normal draws."""
        return normal

    @graph_fn
    def __call__(self, actions: Tensor, mask: Tensor | None) -> Tensor:
        noise = self.noise(ops.random_normal(actions.shape)) * self.std.now()
        varied = ops.clip(actions + noise, -1, 1)
        return (
            varied
            if mask is None
            else ops.where(ops.constant(self.branches.is_continuous), varied, actions)
        )


class OrnsteinUhlenbeck(GaussianNoise):
    """Adds noise that drifts back to zero, and starts there in each episode (Lillicrap 2016)."""

    std: NonNegativeSchedule = Constant(value=0.2)
    """Of the drift in a unit of time, as a share of half the range: a number or a schedule."""
    theta: PositiveFraction = 0.15
    """How quickly the noise returns to zero."""
    time_step: PositiveFraction = 1.0
    """The time that one step takes."""

    def create_variables(self, actions: Box, mask: Box | None) -> None:
        self.drift = EpisodeState(actions.shape)

    def noise(self, normal: Tensor) -> Tensor:
        def step(drift: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
            drift = (1 - self.theta * self.time_step) * drift + math.sqrt(self.time_step) * draws
            return drift, drift

        return self.drift.run(step, normal)
