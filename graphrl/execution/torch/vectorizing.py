"""Primitives for exporting under `torch.vmap`, whose own rules for them would fix the batch size.

Each is an operator only so that it can have a rule of its own, which leaves plain operations.
"""

from collections.abc import Callable, Sequence

import torch

from graphrl.execution.torch.backend import TorchBackend
from graphrl.tensor import Native

_Axes = Sequence[int | None]


def _operator(name: str, schema: str, plain: Callable[..., Native], rule: object) -> Native:
    operator = torch.library.custom_op(f"graphrl::{name}", plain, mutates_args=(), schema=schema)
    operator.register_fake(plain)
    operator.register_vmap(rule)
    return operator


def _on_images(name: str, schema: str) -> Native:
    plain = TorchBackend.primitives[name]

    def rule(_: object, axes: _Axes, images: Native, *settings: object) -> tuple[Native, int]:
        images = images.movedim(axes[0], 0)
        result = plain(images.flatten(0, 1), *settings)
        return result.reshape(*images.shape[:2], *result.shape[1:]), 0

    return _operator(name, schema, plain, rule)


def _concat_rule(
    _: object, axes: tuple[_Axes, None], tensors: Sequence[Native], axis: int
) -> tuple[Native, int]:
    pairs = list(zip(tensors, axes[0], strict=True))
    count = next(x.shape[place] for x, place in pairs if place is not None)
    batches = [
        x.expand(count, *x.shape) if place is None else x.movedim(place, 0) for x, place in pairs
    ]
    return torch.cat(batches, axis if axis < 0 else axis + 1), 0


_concat = _operator(
    "concat",
    "(Tensor[] tensors, int axis) -> Tensor",
    TorchBackend.primitives["concat"],
    _concat_rule,
)

PRIMITIVES = {
    "concat": lambda tensors, axis=-1: _concat(tensors, axis),
    "stack": lambda tensors, axis=0: _concat([x.unsqueeze(axis) for x in tensors], axis),
    "conv2d": _on_images("conv2d", "(Tensor x, Tensor kernel, Tensor bias, int stride) -> Tensor"),
    "pool2d": _on_images("pool2d", "(Tensor x, int size, int stride, str mode) -> Tensor"),
}
