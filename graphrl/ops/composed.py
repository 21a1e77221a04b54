"""Operations that are written in the primitives, so that no backend has to provide them."""

import numpy as np

from graphrl.ops.arrays import cast, constant, exp, max, stop_gradient, sum, where
from graphrl.ops.dispatch import Axis, Shape
from graphrl.tensor import Operand, Tensor


def minimum(x: Tensor, y: Operand) -> Tensor:
    """The lesser of each pair. `y` may be a Python number; at a tie, `x` gets the gradient."""
    return where(x <= y, x, y)


def maximum(x: Tensor, y: Operand) -> Tensor:
    """The greater of each pair. `y` may be a Python number; at a tie, `x` gets the gradient."""
    return where(x >= y, x, y)


def min(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The least value along an axis. Ties share the gradient."""
    return -max(-x, axis, keepdims)


def any(flags: Tensor, axis: Axis = None) -> Tensor:
    """Whether any flag is set, along an axis or at all."""
    return sum(cast(flags, "int64"), axis) > 0


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Probabilities from logits along an axis."""
    powers = exp(x - max(stop_gradient(x), axis, True))
    return powers / sum(powers, axis, True)


def zeros(shape: Shape, dtype: str = "float32") -> Tensor:
    """A tensor of zeros."""
    return constant(np.zeros(shape, dtype))


def arange(size: int) -> Tensor:
    """The numbers below `size`, as int64."""
    return constant(np.arange(size))


def one_hot(index: Tensor, size: int) -> Tensor:
    """Integers as float32 indicator vectors, along a new last axis."""
    return cast(cast(index, "int64")[..., None] == arange(size), "float32")


def check_shape(x: Tensor, shape: Shape) -> Tensor:
    """Return `x` if it has this shape: a guard against silent broadcasting."""
    if x.shape != shape:
        raise ValueError(f"expected shape {tuple(shape)}, got {tuple(x.shape)}")
    return x
