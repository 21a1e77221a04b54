"""Products in bfloat16, inside a graph whose weights, targets and losses are all float32."""

import math
from collections.abc import Callable

import numpy as np

from graphrl import ops
from graphrl.ops import Tensor
from graphrl.tensor import Native

APPRAISING = "appraise"
"""The purpose of a pass outside an update, whose results an update compares with its own."""
MIN_WIDTH = 16
"""With fewer inputs or outputs, a product does not fill the hardware's registers or tiles."""


def _rounded(x: Native) -> Native:
    """The nearest bfloat16, with ties to even, as a float32: the upper half of its bits."""
    bits = x.view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(x), x, nearest.view(np.float32))


@ops.primitive
def to_bfloat16(x: Tensor) -> Tensor:
    """A float32 tensor as a factor of a product. NumPy has no such dtype, so it only rounds."""
    return _rounded(x)


@ops.primitive
def from_bfloat16(x: Tensor) -> Tensor:
    """A product of such factors as float32. NumPy rounds here, as the others did in the product."""
    return _rounded(x)


def in_precision(
    layer: Callable[..., Tensor], x: Tensor, kernel: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    """`ops.linear`, `ops.stacked_linear` or `ops.conv2d`, with products in the agent's precision.

    The result may keep only 8 bits, so this is for hidden layers. Acting is always in float32:
    the host would have to round all weights for each step, and exports would differ.
    """
    frame = ops.active.get()
    if frame.precision == "float32" or not (frame.mode == "learn" or frame.purpose == APPRAISING):
        return layer(x, kernel, bias, *settings)
    if min(math.prod(kernel.shape) // math.prod(bias.shape), bias.shape[-1]) < MIN_WIDTH:
        return layer(x, kernel, bias, *settings)
    no_bias = ops.zeros(bias.shape)
    return from_bfloat16(layer(*map(to_bfloat16, (x, kernel, no_bias)), *settings)) + bias
