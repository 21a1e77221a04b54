"""Advantages and value targets for the steps of a rollout."""

from typing import ClassVar, NamedTuple

from pydantic import PositiveFloat

from graphrl import ops
from graphrl.components.fields import Fraction
from graphrl.components.losses import bellman
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor


class Trajectories(NamedTuple):
    """Steps [N] of any episodes and environments, in any order."""

    reward: Tensor
    discount: Tensor
    """Zero if the episode terminated."""
    value: Tensor
    next_value: Tensor
    """Of the observation that the step led to, also where a time limit cut the episode."""
    successor: Tensor
    """The position of the episode's next step; the step's own, if that is not among them."""
    log_ratio: Tensor
    """The action's log-probability now, less that under the policy that took it."""

    def td_errors(self) -> Tensor:
        """The one-step errors of the values."""
        return bellman(self.reward, self.discount, self.next_value) - self.value

    def of_successor(self, values: Tensor) -> Tensor:
        """The next step's entry of `values`, or zero where there is none."""
        return ops.where(self.goes_on(), ops.take(values, self.successor), 0.0)

    def accumulate(self, terms: Tensor, factors: Tensor) -> Tensor:
        """The sums `total[i] = terms[i] + factors[i] * total[successor[i]]`.

        Each round doubles the steps that a sum covers, so there are only log N rounds.
        """
        ahead, factors = self.successor, ops.where(self.goes_on(), factors, 0.0)
        for _ in range((terms.shape[0] - 1).bit_length()):
            terms = terms + factors * ops.take(terms, ahead)
            factors, ahead = factors * ops.take(factors, ahead), ops.take(ahead, ahead)
        return terms

    def goes_on(self) -> Tensor:
        """Whether each step's episode has a next step among these."""
        return self.successor != ops.arange(self.successor.shape[0])


class Advantages(Component, type=None):
    """Gives each step's advantage and value target, both [N]."""

    default_type = "gae"
    corrects_for_lag: ClassVar[bool] = False
    """Whether the steps may come from an older policy."""

    def __call__(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class GAE(Advantages):
    """Generalised advantage estimation (Schulman et al. 2016)."""

    decay: Fraction = 0.95
    """Lambda: 0 gives one-step errors, and 1 whole returns."""

    @graph_fn
    def __call__(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        advantage = steps.accumulate(steps.td_errors(), self.decay * steps.discount)
        return advantage, advantage + steps.value


class VTrace(Advantages, type="vtrace"):
    """Returns with truncated importance weights, for a lagging policy (Espeholt et al. 2018)."""

    corrects_for_lag = True

    decay: Fraction = 1.0
    """Lambda: a further factor on each trace weight."""
    max_ratio: PositiveFloat = 1.0
    """The limit (rho) on the weight of an error and of an advantage."""
    max_trace_ratio: PositiveFloat = 1.0
    """The limit (c) on the weights that carry later errors back."""

    @graph_fn
    def __call__(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        ratio, errors = ops.exp(steps.log_ratio), steps.td_errors()
        weight, trace = ops.clip(ratio, 0, self.max_ratio), ops.clip(ratio, 0, self.max_trace_ratio)
        correction = steps.accumulate(weight * errors, self.decay * steps.discount * trace)
        advantage = weight * (errors + steps.discount * steps.of_successor(correction))
        return advantage, steps.value + correction
