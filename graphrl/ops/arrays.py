"""The primitives of arithmetic, shapes and indexing."""

from collections.abc import Callable, Sequence

import numpy as np

from graphrl.ops.dispatch import Axis, Shape, elementwise, primitive
from graphrl.tensor import Operand, Tensor

_add: Callable[..., np.ndarray] = np.add.reduce
_largest: Callable[..., np.ndarray] = np.maximum.reduce
_ZERO = np.zeros((), np.float32)

abs = elementwise("abs", np.abs)
cos = elementwise("cos", np.cos)
exp = elementwise("exp", np.exp)
expm1 = elementwise("expm1", np.expm1)
floor = elementwise("floor", np.floor)
log = elementwise("log", np.log)
relu = elementwise("relu", lambda x: np.maximum(x, _ZERO))
round = elementwise("round", np.rint)
sigmoid = elementwise("sigmoid", lambda x: 0.5 * np.tanh(0.5 * x) + 0.5)
sign = elementwise("sign", np.sign)
sin = elementwise("sin", np.sin)
softplus = elementwise("softplus", lambda x: np.logaddexp(x, 0))
sqrt = elementwise("sqrt", np.sqrt)
stop_gradient = elementwise("stop_gradient", lambda x: x)
tanh = elementwise("tanh", np.tanh)


@primitive
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of each point (x, y), between -pi and pi. Both have the same shape."""
    return np.arctan2(y, x)


@primitive
def constant(array: np.ndarray) -> Tensor:
    """A NumPy array as a tensor of the same dtype."""
    return array


@primitive
def cast(x: Tensor, dtype: str) -> Tensor:
    """`x` in the dtype of that name, such as "float32"."""
    return x.astype(dtype, "C", copy=False)


@primitive
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """`x` in another shape. One size may be -1."""
    return x.reshape(shape)


@primitive
def transpose(x: Tensor, axes: Shape) -> Tensor:
    """`x` with its axes in another order."""
    return x.transpose(axes)


@primitive
def concat(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Join tensors along an axis that they have."""
    return np.concatenate(tensors, axis)


@primitive
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    return np.stack(tensors, axis)


@primitive
def pack(tensors: Sequence[Tensor]) -> Tensor:
    """All elements of the tensors in one flat vector. No gradient flows through."""
    return np.concatenate(tensors, None)


@primitive
def unpack(flat: Tensor, shapes: Sequence[Shape], sizes: Sequence[int]) -> Sequence[Tensor]:
    """The inverse of `pack`, for tensors of these shapes and sizes. No gradient flows through."""
    end = 0
    pairs = zip(shapes, sizes, strict=True)
    return [flat[end : (end := end + size)].reshape(shape) for shape, size in pairs]


@primitive
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    """`x` where the condition holds, else `y`. One of the two may be a Python number."""
    return np.where(condition, x, y)


@primitive
def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """`x` limited to a range between two Python numbers or fed scalars."""
    return np.minimum(np.maximum(x, low), high)


@primitive
def lerp(start: Tensor, end: Tensor, share: float) -> Tensor:
    """The point a `share` of the way from `start` to `end`."""
    return start + share * (end - start)


@primitive
def add_over_root(x: Tensor, y: Tensor, square: Tensor, epsilon: Tensor, factor: Tensor) -> Tensor:
    """x + factor * y / (sqrt(square) + epsilon): an adaptive optimizer's step. No gradient."""
    result = np.sqrt(square)
    result += epsilon
    np.divide(y, result, result)
    result *= factor
    result += x
    return result


@primitive
def sum(x: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The sum along an axis, or of all elements."""
    return _add(x, axis, keepdims=keepdims)


@primitive
def mean(x: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The mean along an axis, or of all elements."""
    total = _add(x, axis, keepdims=keepdims)
    return total / (x.size // total.size)


@primitive
def norm(x: Tensor) -> Tensor:
    """The Euclidean length of a vector. No gradient flows through."""
    return np.sqrt(x.dot(x))


@primitive
def max(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The largest value along an axis. Ties share the gradient."""
    return _largest(x, axis, keepdims=keepdims)


@primitive
def argmax(x: Tensor) -> Tensor:
    """The first position of the largest value, or of a set flag, along the last axis, as int64."""
    return x.argmax(-1)


@primitive
def cumsum(x: Tensor) -> Tensor:
    """Running sums along the last axis."""
    return np.add.accumulate(x, -1)


@primitive
def log_softmax(x: Tensor) -> Tensor:
    """Log-probabilities from logits along the last axis."""
    shifted = x - max(x, -1, keepdims=True)
    return shifted - log(sum(exp(shifted), -1, keepdims=True))


@primitive
def pick(x: Tensor, index: Tensor) -> Tensor:
    """One entry for each index: `x` [B, K, A, ...] and `index` [B, K] give [B, K, ...]."""
    rows = x.reshape(index.size, *x.shape[index.ndim :])
    return rows[np.arange(index.size), index.ravel()].reshape(index.shape + rows.shape[2:])


@primitive
def take(table: Tensor, index: Tensor) -> Tensor:
    """Rows of a table: `table` [N, ...] and `index` [B], or of any shape, give [B, ...]."""
    return table.take(index, 0)


@primitive
def scatter(table: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """A copy of `table` [N, ...] with `rows` [B, ...] at `index` [B]. No gradient flows through.

    Which row a repeated index gets is left open.
    """
    table = table.copy()
    table[index] = rows
    return table


@primitive
def argsort(x: Tensor) -> Tensor:
    """Positions, as int64, that put the last axis in ascending order. Ties come in any order."""
    return x.argsort(-1)


@primitive
def count_below(ascending: Tensor, x: Tensor) -> Tensor:
    """For each of `x` [R, M], how many in the same row of `ascending` [R, N] are less, as int64."""
    if len(x) == 1:
        return ascending[0].searchsorted(x)
    return np.array([row.searchsorted(values) for row, values in zip(ascending, x, strict=True)])


@primitive
def linear(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """`x @ kernel + bias`, as one operation."""
    if x.ndim != 2:
        return x @ kernel + bias
    result = x.dot(kernel)
    result += bias[None]  # For a single row, this spares NumPy its slower broadcasting loop.
    return result


@primitive
def stacked_linear(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """`linear` for M layers at once: `x` [M, B, F], `kernel` [M, F, U] and `bias` [M, 1, U]."""
    return x @ kernel + bias
