"""Gamma functions and draws for arguments of 1 and more, composed of primitives."""

import math

import numpy as np

from graphrl import ops
from graphrl.ops import Tensor

_PROPOSALS = 8
"""Each is accepted 19 times in 20 or more, so all fail less than once in 10**10 draws."""


def log_gamma(x: Tensor) -> Tensor:
    """Stirling's series at x + 3, where its error is below float32's."""
    z = x + 3
    inverse = 1 / (z * z)
    series = (1 / 12 - inverse * (1 / 360 - inverse / 1260)) / z
    stirling = (z - 0.5) * ops.log(z) - z + 0.5 * math.log(2 * math.pi) + series
    return stirling - ops.log(x * (x + 1) * (x + 2))


def digamma(x: Tensor) -> Tensor:
    """The derivative of `log_gamma`."""
    z = x + 3
    inverse = 1 / (z * z)
    series = inverse * (1 / 12 - inverse * (1 / 120 - inverse / 252))
    return ops.log(z) - 0.5 / z - series - 1 / x - 1 / (x + 1) - 1 / (x + 2)


def sample_gamma(concentration: Tensor) -> Tensor:
    """Draws of scale 1, by rejection (Marsaglia and Tsang 2000)."""
    shape, d = (*concentration.shape, _PROPOSALS), concentration[..., None] - 1 / 3
    normal, uniform = ops.random_normal(shape), ops.random_uniform(shape)
    root = ops.clip(1 + normal / ops.sqrt(9 * d), 1e-10, math.inf)
    cube = root * root * root
    accepted = ops.log(1 - uniform) < 0.5 * normal * normal + d * (1 - cube + 3 * ops.log(root))
    earliest = ops.constant(np.arange(_PROPOSALS, 0, -1, dtype=np.float32))
    return ops.pick(d * cube, ops.argmax(ops.cast(accepted, "float32") * earliest))
