"""Preprocessors that change each number by itself. Categorical leaves pass unchanged."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from graphrl import ops
from graphrl.components.layers.base import Layer, LeafLayer
from graphrl.components.layers.encoding import is_categorical
from graphrl.graph import graph_fn
from graphrl.ops import Tensor


class Elementwise(LeafLayer, type=None):
    """Applies `transform` to each leaf that holds amounts."""

    @graph_fn(per_leaf=True)
    def __call__(self, key: str, x: Tensor) -> Tensor:
        return (
            x if is_categorical(self.spaces[key]) else self.transform(key, ops.cast(x, "float32"))
        )

    def transform(self, key: str, x: Tensor) -> Tensor:
        """The new value of one leaf, given as float32."""
        raise NotImplementedError

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [], [self]


class Scale(Elementwise):
    """x * factor + offset."""

    factor: float
    """What to multiply by."""
    offset: float = 0.0
    """What to add afterwards."""

    def transform(self, key: str, x: Tensor) -> Tensor:
        return x * self.factor + self.offset if self.offset else x * self.factor


class Clip(Elementwise):
    """Limits values to a range. Among `reward_preprocessors`, this is reward clipping."""

    low: float = -1.0
    """The least value."""
    high: float = 1.0
    """The greatest value."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) should not be above high ({self.high})")
        return self

    def transform(self, key: str, x: Tensor) -> Tensor:
        return ops.clip(x, self.low, self.high)


class Binarize(Elementwise):
    """True where a value is above the threshold."""

    threshold: float = 0.0
    """Values up to this become False."""

    def transform(self, key: str, x: Tensor) -> Tensor:
        return x > self.threshold

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [self], []


class ConvertType(Elementwise):
    """Another dtype. Towards integers, values are limited to its range and rounded."""

    dtype: Literal["float32", "uint8", "int16", "bool"]
    """The dtype of the result."""

    def transform(self, key: str, x: Tensor) -> Tensor:
        if "int" in self.dtype:
            limits = np.iinfo(self.dtype)
            x = ops.round(ops.clip(x, limits.min, limits.max))
        return ops.cast(x, self.dtype)

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return ([], [self]) if self.dtype == "float32" else ([self], [])
