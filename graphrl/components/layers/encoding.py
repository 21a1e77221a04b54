"""Layers that turn any observation into floats. A network inserts them where they are needed."""

import math
from typing import Any

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.layers.base import (
    Layer,
    LeafLayer,
    array_shape,
    fold_leading,
    leading_shape,
)
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Discrete, MultiDiscrete
from graphrl.spaces.images import Channels, channels_first
from graphrl.spaces.structure import is_bytes
from graphrl.tree import Tree


def is_categorical(space: AnySpace) -> bool:
    """Whether the numbers of a leaf are labels, not amounts."""
    return isinstance(space, (Discrete, MultiDiscrete))


def is_vector(space: AnySpace) -> bool:
    """Whether a space is a single vector of floats."""
    return len(space.shape or ()) == 1 and np.dtype(space.dtype).kind == "f"


class Indicators:
    """Turns a categorical leaf into one flag for each value of each element, joined in a vector."""

    def __init__(self, space: Any) -> None:
        starts, sizes = (np.ravel(array) for array in spaces.categories(space) or ())
        self.rank, self.elements = len(space.shape), len(sizes)
        self.owners = np.repeat(np.arange(self.elements), sizes)
        self.values = np.concatenate([a + np.arange(n) for a, n in zip(starts, sizes, strict=True)])

    def __call__(self, x: Tensor) -> Tensor:
        rows = ops.reshape(ops.cast(x, "int64"), (-1, self.elements))
        if self.elements > 1:
            repeated = ops.take(ops.transpose(rows, (1, 0)), ops.constant(self.owners))
            rows = ops.transpose(repeated, (1, 0))
        flags = rows == ops.constant(self.values)
        return ops.reshape(flags, (*leading_shape(x, self.rank), len(self.values)))


def _floats(x: Tensor, from_bytes: bool) -> Tensor:
    return ops.cast(x, "float32") * (1 / 255) if from_bytes else ops.cast(x, "float32")


class Concatenate(LeafLayer):
    """All leaves as one float vector: categories one-hot, bytes scaled to [0, 1], all flattened."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.indicators = {k: Indicators(s) for k, s in self.spaces.items() if is_categorical(s)}
        self.byte_keys = {key for key, space in self.spaces.items() if is_bytes(space)}

    @graph_fn(per_leaf=True)
    def vectors(self, key: str, x: Tensor) -> Tensor:
        if key in self.indicators:
            return ops.cast(self.indicators[key](x), "float32")
        shape = self.spaces[key].shape or ()
        flat = ops.reshape(x, (*leading_shape(x, len(shape)), math.prod(shape)))
        return _floats(flat, key in self.byte_keys)

    @graph_fn
    def __call__(self, inputs: Tree) -> Tensor:
        by_key = tree.keyed_leaves(self.vectors(inputs))
        parts = [by_key[key] for key in self.spaces]
        return ops.concat(parts) if len(parts) > 1 else parts[0]

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [], [self]


class Image(Layer):
    """An image as floats [H, W, C], with bytes scaled to [0, 1]. Stacked frames become channels."""

    channels: Channels = "auto"
    """Where the input has its channels. "auto" tells from the shape, or says that it cannot."""

    def create_variables(self, inputs: AnySpace) -> None:
        shape = array_shape(inputs, range(2, 5), "an image")
        self.rank, self.from_bytes = len(shape), is_bytes(inputs)
        advice = 'put {"type": "image", "channels": "first"} or "last" before this layer'
        first = self.rank > 2 and channels_first(shape[-3:], self.channels, advice)
        pixels = (
            (self.rank - 1, self.rank)
            if first or self.rank == 2
            else (self.rank - 2, self.rank - 1)
        )
        self.order = (0, *pixels, *(axis for axis in range(1, self.rank + 1) if axis not in pixels))

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        def arrange(images: Tensor) -> Tensor:
            images = ops.transpose(images, self.order)
            return _floats(ops.reshape(images, (*images.shape[:3], -1)), self.from_bytes)

        return fold_leading(arrange, inputs, self.rank)

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [], [self]
