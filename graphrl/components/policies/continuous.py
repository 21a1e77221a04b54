"""Distributions over the elements of a Box, whose bounds are encoded as -1 and 1."""

import math
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from graphrl import ops
from graphrl.components.policies.distributions import Distribution
from graphrl.components.policies.gamma import digamma, log_gamma, sample_gamma
from graphrl.graph import Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box

Pair = tuple[Tensor, Tensor]

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-20, 2)
_INSIDE = 1 - 2**-24
"""The last float32 before 1. On the bounds themselves, densities are zero or infinite."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(64)


def _halves(outputs: Tensor) -> Pair:
    size = outputs.shape[1] // 2
    return outputs[:, :size], outputs[:, size:]


def _log_distances(action: Tensor) -> Pair:
    """log(1 + action) and log(1 - action)."""
    action = ops.clip(action, -_INSIDE, _INSIDE)
    return ops.log(1 + action), ops.log(1 - action)


def _log_tanh_slope(x: Tensor) -> Tensor:
    """log(1 - tanh(x)**2), in a form that stays exact where tanh has rounded to 1."""
    return 2 * (math.log(2) - x - ops.softplus(-2 * x))


class Continuous(Distribution, type=None):
    """A distribution for Box actions. In a spec, its type alone will do."""

    needs_bounds: ClassVar[bool] = True

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value


class Normal(Continuous):
    """A normal distribution. What it draws beyond a bound reaches the environment clipped."""

    needs_bounds = False

    initial_std: PositiveFloat = 1.0
    """As a share of half the range between the bounds; without bounds, in the action's units."""
    state_dependent_std: bool = False
    """The network gives the deviation too. Else that is one learned number for each element."""

    def outputs(self, elements: int) -> int:
        return 2 * elements if self.state_dependent_std else elements

    def create_variables(self, outputs: Box, mask: object = None) -> None:
        if not self.state_dependent_std:
            self.log_std = Variable(outputs.shape, math.log(self.initial_std))

    @graph_fn
    def __call__(self, outputs: Tensor, mask: Tensor | None = None) -> Pair:
        """The means and the logarithms of the deviations."""
        if not self.state_dependent_std:
            return outputs, ops.zeros(outputs.shape) + self.log_std.value
        mean, log_std = _halves(outputs)
        return mean, ops.clip(log_std + math.log(self.initial_std), *_LOG_STD_RANGE)

    def sample(self, parameters: Pair) -> Tensor:
        mean, log_std = parameters
        return mean + ops.exp(log_std) * ops.random_normal(mean.shape)

    def greedy(self, parameters: Pair) -> Tensor:
        return parameters[0]

    def log_prob(self, parameters: Pair, action: Tensor) -> Tensor:
        mean, log_std = parameters
        standard = (action - mean) * ops.exp(-log_std)
        return -ops.sum(0.5 * standard * standard + log_std + _HALF_LOG_TAU, 1)

    def entropy(self, parameters: Pair) -> Tensor:
        return ops.sum(parameters[1] + (0.5 + _HALF_LOG_TAU), 1)

    def kl(self, parameters: Pair, other: Pair) -> Tensor:
        shift, log_ratio = (parameters[0] - other[0]) * ops.exp(-other[1]), parameters[1] - other[1]
        return ops.sum(0.5 * (ops.expm1(2 * log_ratio) + shift * shift) - log_ratio, 1)


class SquashedNormal(Normal):
    """The tanh of a normal draw, which stays within the bounds (Haarnoja et al. 2018)."""

    needs_bounds = True

    initial_std: PositiveFloat = 1.0
    """Before the tanh."""
    state_dependent_std: bool = True
    """The network gives the deviation too. Else that is one learned number for each element."""

    def sample(self, parameters: Pair) -> Tensor:
        return ops.tanh(super().sample(parameters))

    def sample_with_log_prob(self, parameters: Pair) -> Pair:
        """A draw and its log-density, both with gradients."""
        return self.transform(parameters, ops.random_normal(parameters[0].shape))

    def transform(self, parameters: Pair, standard: Tensor) -> Pair:
        """The same from given draws of a standard normal."""
        mean, log_std = parameters
        plain = mean + ops.exp(log_std) * standard
        terms = (0.5 * standard * standard + _HALF_LOG_TAU) + log_std + _log_tanh_slope(plain)
        return ops.tanh(plain), -ops.sum(terms, 1)

    def greedy(self, parameters: Pair) -> Tensor:
        return ops.tanh(parameters[0])

    def log_prob(self, parameters: Pair, action: Tensor) -> Tensor:
        above, below = _log_distances(action)
        return super().log_prob(parameters, 0.5 * (above - below)) - ops.sum(above + below, 1)

    def entropy(self, parameters: Pair) -> Tensor:
        """It has no closed form, so the tanh's share comes from Gauss-Hermite quadrature."""
        mean, log_std = (x[..., None] for x in parameters)
        nodes, weights = (
            ops.constant(x.astype(np.float32)) for x in (_NODES, _WEIGHTS / _WEIGHTS.sum())
        )
        slopes = _log_tanh_slope(mean + ops.exp(log_std) * nodes)
        return super().entropy(parameters) + ops.sum(slopes * weights, (1, 2))


def _log_normaliser(alpha: Tensor, beta: Tensor) -> Tensor:
    return log_gamma(alpha) + log_gamma(beta) - log_gamma(alpha + beta)


class Beta(Continuous):
    """A Beta distribution between the bounds, with a single peak (Chou et al. 2017)."""

    def outputs(self, elements: int) -> int:
        return 2 * elements

    @graph_fn
    def __call__(self, outputs: Tensor, mask: Tensor | None = None) -> Pair:
        """The two concentrations, each above 1."""
        return _halves(1 + ops.softplus(outputs))

    def sample(self, parameters: Pair) -> Tensor:
        return self.greedy(_halves(sample_gamma(ops.concat(parameters))))

    def greedy(self, parameters: Pair) -> Tensor:
        alpha, beta = parameters
        return (alpha - beta) / (alpha + beta)

    def log_prob(self, parameters: Pair, action: Tensor) -> Tensor:
        (alpha, beta), (above, below) = parameters, _log_distances(action)
        terms = (alpha - 1) * above + (beta - 1) * below - (alpha + beta - 1) * math.log(2)
        return ops.sum(terms - _log_normaliser(alpha, beta), 1)

    def entropy(self, parameters: Pair) -> Tensor:
        return self._cross_entropy(parameters, parameters)

    def kl(self, parameters: Pair, other: Pair) -> Tensor:
        return self._cross_entropy(parameters, other) - self.entropy(parameters)

    def _cross_entropy(self, parameters: Pair, other: Pair) -> Tensor:
        total = digamma(parameters[0] + parameters[1])
        first, second = (
            (q - 1) * (digamma(p) - total) for p, q in zip(parameters, other, strict=True)
        )
        return ops.sum(_log_normaliser(*other) - first - second + math.log(2), 1)
