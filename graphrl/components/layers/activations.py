"""Activation functions, by name."""

import math
from collections.abc import Callable
from typing import Literal

from graphrl import ops
from graphrl.ops import Tensor

Activation = Literal[
    "linear",
    "relu",
    "leaky_relu",
    "elu",
    "gelu",
    "silu",
    "hard_swish",
    "softplus",
    "sigmoid",
    "tanh",
]


def _gelu(x: Tensor) -> Tensor:
    """The tanh form of Hendrycks and Gimpel 2016."""
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": ops.relu,
    "leaky_relu": lambda x: ops.where(x > 0, x, 0.01 * x),
    "elu": lambda x: ops.relu(x) + ops.expm1(ops.clip(x, -math.inf, 0)),
    "gelu": _gelu,
    "silu": lambda x: x * ops.sigmoid(x),
    "hard_swish": lambda x: x * ops.clip(x / 6 + 0.5, 0, 1),
    "softplus": ops.softplus,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
}


def activate(activation: Activation, x: Tensor) -> Tensor:
    """Apply the activation of that name."""
    return x if activation == "linear" else _FUNCTIONS[activation](x)
