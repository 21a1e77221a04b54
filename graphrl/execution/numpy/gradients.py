"""Derivatives of the reference primitives, for autograd.

They are stated here, not taken from autograd's own NumPy wrapper, because that one widens float32
to float64 and records several steps where one will do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.core import backward_pass
from autograd.extend import VJPNode, defvjp, primitive
from autograd.numpy.numpy_vjps import unbroadcast_f
from autograd.tracer import getval, trace

from graphrl import ops, tree
from graphrl.execution.backend import resize_by_products
from graphrl.ops import REFERENCE, Primitives
from graphrl.tensor import Native
from graphrl.tree import Tree

_PRIMITIVES: Primitives = dict(REFERENCE)


def _define(name: str, *derivatives: Any) -> None:
    """Each derivative takes the output's gradient, the output, then the primitive's arguments."""

    def maker(derivative: Any) -> Any:
        return derivative and (lambda y, *a, **k: lambda g: derivative(g, y, *a, **k))

    _PRIMITIVES[name] = primitive(REFERENCE[name])
    _PRIMITIVES[name].__name__ = name
    defvjp(_PRIMITIVES[name], *map(maker, derivatives))


def _spread(g: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The gradient of a reduction's result, repeated over the reduced axes."""
    spread = np.empty_like(x)
    spread[...] = g if keepdims or axis is None else np.expand_dims(g, axis)
    return spread


def _max(g: Any, y: Any, x: Any, axis: int, keepdims: bool = False) -> Any:
    winners = (x == _spread(y, x, axis, keepdims)).astype(x.dtype)
    return _spread(g, x, axis, keepdims) * winners / winners.sum(axis, keepdims=True)


def _pick(g: Any, y: Any, x: Any, index: Any) -> Any:
    rows = np.zeros((index.size, *x.shape[index.ndim :]), x.dtype)
    rows[np.arange(index.size), index.ravel()] = g.reshape(index.size, *rows.shape[2:])
    return rows.reshape(x.shape)


def _take(g: Any, y: Any, table: Any, index: Any) -> Any:
    total = np.zeros_like(table)
    np.add.at(total, index, g)
    return total


def _rows(x: Any) -> Any:
    return x.reshape(-1, x.shape[-1])


def _from_windows(by_window: Any, images: Any, stride: int) -> Any:
    """Add gradients [B, H', W', h, w, C] back onto the pixels that each window covers."""
    total = np.zeros(images.shape, images.dtype)
    windows = ops.image_windows(total, by_window.shape[3:5], stride)
    for row, column in np.ndindex(by_window.shape[3:5]):
        windows[:, :, :, row, column] += by_window[:, :, :, row, column]
    return total


def _conv_images(g: Any, y: Any, images: Any, kernel: Any, bias: Any, stride: int) -> Any:
    by_window = (_rows(g) @ _rows(kernel).T).reshape(*g.shape[:3], *kernel.shape[:3])
    return _from_windows(by_window, images, stride)


def _conv_kernel(g: Any, y: Any, images: Any, kernel: Any, bias: Any, stride: int) -> Any:
    windows = ops.image_windows(images, kernel.shape[:2], stride)
    return (windows.reshape(len(_rows(g)), -1).T @ _rows(g)).reshape(kernel.shape)


def _pool(g: Any, y: Any, images: Any, size: int, stride: int, mode: str) -> Any:
    windows = ops.image_windows(images, (size, size), stride)
    shares = np.full(windows.shape, 1 / size**2, g.dtype)
    if mode == "max":  # The first of equal values wins, as in the other backends.
        winner = windows.reshape(*g.shape[:3], size**2, -1).argmax(3)
        shares = winner[:, :, :, None, None] == np.arange(size**2).reshape(size, size, 1)
    return _from_windows(shares * g[:, :, :, None, None], images, stride)


def _unpad(g: Any, y: Any, images: Any, rows: Any, columns: Any, value: float) -> Any:
    return g[:, rows[0] : rows[0] + images.shape[1], columns[0] : columns[0] + images.shape[2]]


def _bias(g: Any, *_: Any) -> Any:
    return np.add.reduce(_rows(g), 0)


_define("abs", lambda g, y, x: g * np.sign(x))
_define("cos", lambda g, y, x: -g * np.sin(x))
_define("exp", lambda g, y, x: g * y)
_define("expm1", lambda g, y, x: g * (y + 1))
_define("log", lambda g, y, x: g / x)
_define("relu", lambda g, y, x: g * (x > 0))
_define("sigmoid", lambda g, y, x: g * y * (1 - y))
_define("sin", lambda g, y, x: g * np.cos(x))
_define(
    "atan2",
    lambda g, angle, y, x: g * x / (x * x + y * y),
    lambda g, angle, y, x: -g * y / (x * x + y * y),
)
_define("softplus", lambda g, y, x: g * REFERENCE["sigmoid"](x))
_define("sqrt", lambda g, y, x: 0.5 * g / y)
_define("tanh", lambda g, y, x: g * (1 - y * y))
_define("reshape", lambda g, y, x, shape: g.reshape(x.shape))
_define("transpose", lambda g, y, x, axes: g.transpose(np.argsort(axes)))
_define("clip", lambda g, y, x, low, high: g * (x == y))
_define("sum", lambda g, y, x, *a, **k: _spread(g, x, *a, **k))
_define("mean", lambda g, y, x, *a, **k: _spread(g * (y.size / x.size), x, *a, **k))
_define("max", _max)
_define("cumsum", lambda g, y, x: g[..., ::-1].cumsum(-1)[..., ::-1])
_define("log_softmax", lambda g, y, x: g - np.exp(y) * g.sum(-1, keepdims=True))
_define("pick", _pick)
_define("take", _take)
_define("linear", lambda g, y, x, k, b: g @ k.T, lambda g, y, x, k, b: _rows(x).T @ _rows(g), _bias)
_define(
    "stacked_linear",
    lambda g, y, x, k, b: g @ k.mT,
    lambda g, y, x, k, b: x.mT @ g,
    lambda g, *_: g.sum(1, keepdims=True),
)
_define("conv2d", _conv_images, _conv_kernel, _bias)
_define("to_bfloat16", lambda g, y, x: REFERENCE["from_bfloat16"](g))
_define("from_bfloat16", lambda g, y, x: REFERENCE["to_bfloat16"](g))
_define("pad", _unpad)
_define("pool2d", _pool)

_PRIMITIVES["where"] = primitive(np.where)
defvjp(
    _PRIMITIVES["where"],
    None,
    lambda _, condition, x, y: unbroadcast_f(x, lambda g: np.where(condition, g, 0)),
    lambda _, condition, x, y: unbroadcast_f(y, lambda g: np.where(condition, 0, g)),
)


def _constant(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*map(getval, arguments))


def _cast(x: Native, dtype: str) -> Native:
    return x if x.dtype == dtype else getval(x).astype(dtype)


def _resize(planes: Native, *arguments: Any) -> Native:
    return (REFERENCE["resize"] if getval(planes) is planes else resize_by_products)(
        planes, *arguments
    )


_STEPWISE = ("argmax", "argsort", "count_below", "floor", "round", "sign")
for _name in (*_STEPWISE, "norm", "scatter", "stop_gradient"):
    _PRIMITIVES[_name] = _constant(REFERENCE[_name])
_PRIMITIVES.update(
    cast=_cast,
    concat=lambda tensors, axis=-1: anp.concatenate(tensors, axis),
    stack=lambda tensors, axis=0: anp.stack(tensors, axis),
    resize=_resize,
)

_tie = primitive(lambda handle, array, found, position: array)
defvjp(_tie, lambda _, handle, array, found, position: lambda g: _collect(found, position, g))


def _collect(found: list[Any], position: int, gradient: Any) -> float:
    found[position] = gradient
    return 0.0


def value_and_grad(
    function: Callable[[list[Native]], tuple[Native, Tree]],
    inputs: Sequence[Native],
    node: type[VJPNode] = VJPNode,
) -> tuple[Native, Tree, Sequence[Native]]:
    """`ops.value_and_grad` on NumPy. A `node` records each operation."""
    frame = ops.active.get()
    found: list[Any] = [None] * len(inputs)
    extras = None

    # autograd differentiates by one argument, and is slow if that is a list. So each input is tied
    # to one scalar handle, and its gradient is collected on the way there.
    def traced(handle: Any) -> Native:
        nonlocal extras
        loss, extras = function([_tie(handle, x, found, i) for i, x in enumerate(inputs)])
        return loss

    plain, frame.primitives = frame.primitives, _PRIMITIVES
    try:
        loss, last = trace(node.new_root(), traced, 0.0)
    finally:
        frame.primitives = plain
    if last is not None:
        backward_pass(np.float32(1), last)
    pairs = zip(inputs, found, strict=True)
    gradients = [np.zeros_like(x) if g is None else np.asarray(g, x.dtype) for x, g in pairs]
    return loss, tree.map_leaves(getval, extras), gradients
