"""The operations that graph functions are written in.

The body of each primitive is its meaning, in NumPy. An executor puts its own framework's version in
place while it runs a graph function.

Tensors also have Python's arithmetic and comparison operators, `@`, `&`, `|`, `~`, slicing,
`.shape` and `.ndim`. Both sides of an operator need the same dtype, unless one is a Python number.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar
from typing import cast as _cast

import numpy as np

from graphrl import tree
from graphrl.host import Distribution, Host, Stream
from graphrl.tensor import Operand
from graphrl.tensor import Tensor as Tensor
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.graph.frame import Frame

Shape = Sequence[int]
Axis = int | tuple[int, ...] | None
Primitives = dict[str, Callable[..., Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

REFERENCE: Primitives = {}
_add: Callable[..., np.ndarray] = np.add.reduce
_largest: Callable[..., np.ndarray] = np.maximum.reduce
_ZERO = np.zeros((), np.float32)


class Replica(NamedTuple):
    """One of several runs of a graph function, side by side, each on its part of a batch."""

    number: int = 0
    of: int = 1
    mean: Callable[[Tensor], Tensor] = lambda x: x


class _NoExecutor:
    """Outside an executor, operations run on NumPy, and there are no variables or draws."""

    primitives, intercept, all_true, precision = REFERENCE, None, None, "float32"

    def __getattr__(self, name: str) -> None:
        raise RuntimeError("this needs an executor; use graphrl.build or ComponentTest")


_OUTSIDE = _cast("Frame", _NoExecutor())
active: ContextVar["Frame"] = ContextVar("active", default=_OUTSIDE)


def primitive(reference: _Function) -> _Function:
    """Declare an operation that every backend provides."""
    name, current = reference.__name__, active.get
    REFERENCE[name] = reference

    @functools.wraps(reference)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        return current().primitives[name](*arguments, **options)

    return _cast(_Function, dispatch)


def _elementwise(name: str, reference: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    REFERENCE[name], current = reference, active.get

    def dispatch(x: Tensor) -> Tensor:
        return current().primitives[name](x)

    dispatch.__name__, dispatch.__doc__ = name, f"`{name}` of each element."
    return dispatch


abs = _elementwise("abs", np.abs)
cos = _elementwise("cos", np.cos)
exp = _elementwise("exp", np.exp)
expm1 = _elementwise("expm1", np.expm1)
floor = _elementwise("floor", np.floor)
log = _elementwise("log", np.log)
relu = _elementwise("relu", lambda x: np.maximum(x, _ZERO))
round = _elementwise("round", np.rint)
sigmoid = _elementwise("sigmoid", lambda x: 0.5 * np.tanh(0.5 * x) + 0.5)
sign = _elementwise("sign", np.sign)
sin = _elementwise("sin", np.sin)
softplus = _elementwise("softplus", lambda x: np.logaddexp(x, 0))
sqrt = _elementwise("sqrt", np.sqrt)
stop_gradient = _elementwise("stop_gradient", lambda x: x)
tanh = _elementwise("tanh", np.tanh)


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


def image_windows(images: np.ndarray, size: Shape, stride: int) -> np.ndarray:
    """A view [B, H', W', h, w, C] of each window of each image."""
    batch, height, width, channels = images.shape
    counts = ((height - size[0]) // stride + 1, (width - size[1]) // stride + 1)
    per_image, per_row, per_column, per_channel = images.strides
    steps = (per_image, per_row * stride, per_column * stride, per_row, per_column, per_channel)
    return np.lib.stride_tricks.as_strided(images, (batch, *counts, *size, channels), steps)


@primitive
def conv2d(images: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Cross-correlate `images` [B, H, W, C] with `kernel` [h, w, C, filters], without padding."""
    windows = image_windows(images, kernel.shape[:2], stride)
    weights = kernel.reshape(-1, len(bias))
    return (windows.reshape(-1, len(weights)) @ weights + bias).reshape(*windows.shape[:3], -1)


@primitive
def pad(images: Tensor, rows: tuple[int, int], columns: tuple[int, int], value: float) -> Tensor:
    """`images` [B, H, W, C] with a border of `value`, as (before, after) on each axis."""
    return np.pad(images, ((0, 0), rows, columns, (0, 0)), constant_values=value)


@primitive
def pool2d(images: Tensor, size: int, stride: int, mode: Literal["max", "mean"]) -> Tensor:
    """The maximum or mean of each window of `images` [B, H, W, C], without padding."""
    windows = image_windows(images, (size, size), stride)
    return windows.max((3, 4)) if mode == "max" else windows.mean((3, 4))


@primitive
def resize(planes: Tensor, height: int, width: int, method: Literal["area", "bilinear"]) -> Tensor:
    """`planes` [B, H, W], uint8 or float32, at another size, as OpenCV computes it."""
    import cv2

    mode = cv2.INTER_AREA if method == "area" else cv2.INTER_LINEAR
    return np.stack([cv2.resize(plane, (width, height), interpolation=mode) for plane in planes])


@primitive
def scan(body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree) -> Tree:
    """Run `carry, output = body(carry, item)` along the first axis of `inputs`.

    Returns the last carry and the stacked outputs. The body may assign variables.
    """
    outputs = []
    for item in tree.unstack(inputs):
        carry, output = body(carry, item)
        outputs.append(output)
    return carry, tree.map_leaves(lambda *steps: stack(steps), *outputs)


@primitive
def cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    """The result of one of two functions. They may assign variables, but may not draw."""
    return if_true() if condition else if_false()


@primitive
def either(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    """`cond` for cheap functions that assign nothing. A backend that compiles computes both."""
    return if_true() if condition else if_false()


@primitive
def while_loop(
    condition: Callable[[Tree], Tensor], body: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """Run `carry = body(carry)` while `condition(carry)` holds, and return the last carry.

    The body may assign variables, but may not draw. No gradient flows through.
    """
    while condition(carry):
        carry = body(carry)
    return carry


@primitive
def value_and_grad(
    function: Callable[[list[Tensor]], tuple[Tensor, Tree]], inputs: Sequence[Tensor]
) -> tuple[Tensor, Tree, Sequence[Tensor]]:
    """Call `loss, extras = function(inputs)`; return both, and the gradient by each input."""
    raise RuntimeError("gradients need an executor; use graphrl.testing.ComponentTest")


def feed(function: Callable[[Host], Any], shape: Shape = ()) -> Tensor:
    """A Python number, or a float32 array of this shape, that the host computes afresh each time.

    Feeds are computed in the same order on every backend, and never cause retracing. Inside `cond`
    or `while_loop` that order is open, so there the function must not change anything.
    """
    return active.get().feed(function, shape)


def _draw(distribution: Distribution, shape: Shape) -> Tensor:
    frame, size = active.get(), tuple(shape)
    stream, (number, replicas, _) = Stream(frame.purpose or frame.mode, distribution), frame.replica
    if replicas == 1 or len(size) < 2:
        return frame.draw(stream, size)
    # With several axes, the first is taken to be the batch: each replica gets its own rows.
    draws = frame.draw(stream, (replicas * size[0], *size[1:]))
    return draws[number * size[0] : (number + 1) * size[0]]


def random_uniform(shape: Shape, dtype: Literal["float32", "float64"] = "float32") -> Tensor:
    """Fresh draws from U[0, 1), the same on every backend. float64 tells millions apart."""
    return _draw("uniform" if dtype == "float32" else "double", shape)


def random_normal(shape: Shape) -> Tensor:
    """Fresh draws from N(0, 1), the same on every backend."""
    return _draw("normal", shape)


def random_gumbel(shape: Shape) -> Tensor:
    """Fresh draws from the standard Gumbel distribution, the same on every backend."""
    return _draw("gumbel", shape)


def random_permutations(count: int, size: int) -> Tensor:
    """`count` random orders of the numbers below `size`, as int64 [count, size]."""
    key = active.get().mode, "permutation"

    def shuffled(host: Host) -> np.ndarray:
        ordered = np.broadcast_to(np.arange(size), (count, size))
        return host.generators[key].permuted(ordered, axis=1).astype(np.float32)

    return cast(feed(shuffled, (count, size)), "int64")


def mean_over_replicas(x: Tensor) -> Tensor:
    """The mean of what each replica of a data-parallel update has in this place."""
    return active.get().replica.mean(x)


def switch(index: Tensor, branches: Sequence[Callable[[], Tree]]) -> Tree:
    """`cond` for any number of functions: the result of the one at `index`."""
    if len(branches) == 1:
        return branches[0]()
    half = len(branches) // 2
    lower, upper = branches[:half], branches[half:]
    return cond(index < half, lambda: switch(index, lower), lambda: switch(index - half, upper))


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
