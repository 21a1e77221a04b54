"""Primitives for exporting under `torch.vmap`, whose own rule for joining would fix the batch."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch.nn import functional

from graphrl.ops import Tensor


def _concat(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """The sum of the tensors, each padded with zeros to stand in its own place."""
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    addable = dtype if dtype.is_floating_point else torch.promote_types(dtype, torch.int32)
    later_axes = (0, 0) * (tensors[0].ndim - 1 - axis % tensors[0].ndim)
    *starts, length = itertools.accumulate((x.shape[axis] for x in tensors), initial=0)
    padded = [
        functional.pad(x.to(addable), (*later_axes, start, length - start - x.shape[axis]))
        for x, start in zip(tensors, starts, strict=True)
        if x.shape[axis]
    ]
    return functools.reduce(torch.add, padded).to(dtype)


PRIMITIVES = {
    "concat": _concat,
    "stack": lambda tensors, axis=0: _concat([x.unsqueeze(axis) for x in tensors], axis),
}
