"""PyTorch, define-by-run: a breakpoint inside a graph function shows real tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from graphrl import ops, tree
from graphrl.execution.backend import Backend, resize_by_products
from graphrl.execution.torch.linear import linear, stacked_linear
from graphrl.ops import Shape
from graphrl.tensor import Native
from graphrl.tree import Tree

_ONE = torch.ones(())


def _constant(array: np.ndarray) -> Native:
    try:
        return torch.from_numpy(array)
    except (TypeError, ValueError):  # A NumPy scalar, or a view that runs backwards.
        return torch.from_numpy(np.array(array))


def _pick(x: Native, index: Native) -> Native:
    axis = index.ndim
    if x.ndim == axis + 1:
        return x.gather(axis, index.unsqueeze(axis)).squeeze(axis)
    spread = index.view(*index.shape, *[1] * (x.ndim - axis))
    return x.gather(axis, spread.expand(*index.shape, 1, *x.shape[axis + 1 :])).squeeze(axis)


def _unpack(flat: Native, shapes: Sequence[Shape], sizes: Sequence[int]) -> list[Native]:
    pairs = zip(flat.split_with_sizes(sizes), shapes, strict=True)
    return [x if len(shape) == 1 else x.view(shape) for x, shape in pairs]


def _add_over_root(x: Native, y: Native, square: Native, epsilon: float, factor: float) -> Native:
    # On a CPU, PyTorch's square root is several times slower than its reciprocal one.
    divisor = square.rsqrt().reciprocal_().add_(epsilon)
    return torch.addcdiv(x, y, divisor, value=factor, out=divisor)


def _cast(x: Native, dtype: str) -> Native:
    # A transposed image is cheaper to lay out while it is still bytes.
    return (x.contiguous() if x.dtype == torch.uint8 else x).to(getattr(torch, dtype))


def _conv2d(images: Native, kernel: Native, bias: Native, stride: int) -> Native:
    # Channels stay last in memory, which is also the faster layout.
    images = images.contiguous().permute(0, 3, 1, 2)
    kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return functional.conv2d(images, kernel, bias, stride).permute(0, 2, 3, 1)


def _pool2d(images: Native, size: int, stride: int, mode: str) -> Native:
    pool = functional.max_pool2d if mode == "max" else functional.avg_pool2d
    return pool(images.permute(0, 3, 1, 2), size, stride).permute(0, 2, 3, 1)


def _value_and_grad(
    function: Callable[[list[Native]], tuple[Native, Tree]], inputs: Sequence[Native]
) -> tuple[Native, Tree, Sequence[Native]]:
    with torch.enable_grad():
        tracked = [x.detach().requires_grad_() for x in inputs]
        loss, extras = function(tracked)
    found = [None] * len(inputs)
    if loss.requires_grad:
        found = torch.autograd.grad(loss, tracked, _ONE if loss.is_cpu else None, allow_unused=True)
    pairs = zip(inputs, found, strict=True)
    gradients = [torch.zeros_like(x) if slope is None else slope for x, slope in pairs]
    return loss.detach(), tree.map_leaves(torch.Tensor.detach, extras), gradients


def _reduction(reduce: Callable[..., Native]) -> Callable[..., Native]:
    def reduction(x: Native, axis: Any = None, keepdims: bool = False) -> Native:
        return reduce(x) if axis is None and not keepdims else reduce(x, axis, keepdims)

    return reduction


_SAME_NAME = [
    "abs",
    "atan2",
    "cos",
    "floor",
    "sin",
    "exp",
    "expm1",
    "log",
    "relu",
    "round",
    "sigmoid",
    "sign",
    "sqrt",
    "tanh",
    "reshape",
    "where",
    "lerp",
]


class TorchBackend(Backend):
    name = "torch"
    primitives = {name: getattr(torch, name) for name in _SAME_NAME} | {
        "softplus": functional.softplus,
        "stop_gradient": torch.Tensor.detach,
        "constant": _constant,
        "cast": _cast,
        "to_bfloat16": torch.Tensor.bfloat16,
        "from_bfloat16": torch.Tensor.float,
        "transpose": torch.permute,
        "concat": lambda tensors, axis=-1: torch.cat(tensors, axis),
        "stack": lambda tensors, axis=0: torch.stack(tensors, axis),
        "pack": lambda tensors: torch.cat([x if x.ndim == 1 else x.reshape(-1) for x in tensors]),
        "unpack": _unpack,
        "clip": lambda x, low, high: x.clamp(low, high),
        "sum": _reduction(torch.sum),
        "mean": _reduction(torch.mean),
        "max": _reduction(torch.amax),
        "add_over_root": _add_over_root,
        "norm": lambda x: x.dot(x).sqrt(),
        "argmax": lambda x: (x.byte() if x.dtype == torch.bool else x).argmax(-1),
        "cumsum": lambda x: x.cumsum(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "pick": _pick,
        "take": lambda table, index: table.take(index) if table.ndim == 1 else table[index],
        "scatter": lambda table, index, rows: table.detach().index_put((index,), rows.detach()),
        # NumPy's vectorised sort is many times faster on a CPU.
        "argsort": lambda x: torch.from_numpy(x.detach().numpy().argsort(-1)),
        "count_below": lambda ascending, x: torch.searchsorted(ascending, x.contiguous()),
        "sum_over": ops.REFERENCE["sum_over"],
        "min_pairs_to_sort": lambda: 80 * 80,
        "linear": linear,
        "stacked_linear": stacked_linear,
        "conv2d": _conv2d,
        "pad": lambda x, rows, columns, value: functional.pad(
            x, (0, 0, *columns, *rows), value=value
        ),
        "pool2d": _pool2d,
        "resize": resize_by_products,
        "scan": ops.REFERENCE["scan"],
        "either": ops.REFERENCE["either"],
        "cond": ops.REFERENCE["cond"],
        "while_loop": ops.REFERENCE["while_loop"],
        "value_and_grad": _value_and_grad,
    }

    def to_host(self, tensor: Native) -> np.ndarray:
        return tensor.numpy() if isinstance(tensor, torch.Tensor) else np.asarray(tensor)

    def has_gpu(self) -> bool:
        return bool(torch.cuda.is_available())

    def on(self, device: str) -> Backend:
        if device == "cpu":
            return self
        from graphrl.execution.torch.cuda import CudaBackend

        return CudaBackend(torch.device("cuda", 0))


BACKEND = TorchBackend()
