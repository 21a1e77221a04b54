"""Preprocessors for images."""

import functools
import math
import operator
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, field_validator

from graphrl import ops
from graphrl.components.fields import Size
from graphrl.components.layers.base import Layer, array_shape, fold_leading
from graphrl.errors import BuildError
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace
from graphrl.spaces.images import Channels, channels_first

_FIXED_ONE = 2**15


class GrayScale(Layer, type="grayscale"):
    """A weighted sum over the last axis. For uint8 RGB it equals OpenCV's, bit for bit."""

    weights: list[NonNegativeFloat] = [0.299, 0.587, 0.114]
    """One for each channel; they sum to 1."""
    keep_rank: bool = False
    """Leave a last axis of size 1."""

    @field_validator("weights")
    @classmethod
    def _sum_to_one(cls, weights: list[float]) -> list[float]:
        if not math.isclose(sum(weights), 1, abs_tol=1e-6):
            raise ValueError("should sum to 1")
        return weights

    def create_variables(self, inputs: AnySpace) -> None:
        shape = array_shape(inputs, range(1, 64), "an array with its channels last")
        if shape[-1] != len(self.weights):
            raise BuildError(f"it has {len(self.weights)} weights for {shape[-1]} channels")
        self.dtype = np.dtype(inputs.dtype).name
        if self.dtype not in ("uint8", "float32", "float64", "float16"):
            raise BuildError("it needs uint8 or float pixels")
        fixed = [math.floor(_FIXED_ONE * weight + 0.5) for weight in self.weights[:-1]]
        self.fixed_weights = [*fixed, _FIXED_ONE - sum(fixed)]

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        if self.dtype == "uint8":
            terms = (
                ops.cast(inputs[..., k], "int32") * w for k, w in enumerate(self.fixed_weights)
            )
            total = functools.reduce(operator.add, terms) + _FIXED_ONE // 2
            gray = ops.cast(total // _FIXED_ONE, "uint8")
        else:
            terms = (inputs[..., k] * weight for k, weight in enumerate(self.weights))
            gray = functools.reduce(operator.add, terms)
        return gray[..., None] if self.keep_rank else gray


class _Spatial(Layer, type=None):
    """Acts on the height and width of [H, W], [H, W, C] or [C, H, W], or a stack of those."""

    height: Size
    """The height of the result."""
    width: Size
    """The width of the result."""
    channels: Channels = "auto"
    """Where the input has its channels. "auto" tells from the shape, or says that it cannot."""

    def create_variables(self, inputs: AnySpace) -> None:
        shape = array_shape(inputs, range(2, 5), "an image")
        advice = 'set "channels" to "first" or "last"'
        self.channels_last = len(shape) > 2 and not channels_first(
            shape[-3:], self.channels, advice
        )
        self.source = shape[-3:-1] if self.channels_last else shape[-2:]


class Resize(_Spatial):
    """An image at another size, as OpenCV computes it."""

    method: Literal["area", "bilinear"] = "area"
    """OpenCV's INTER_AREA or INTER_LINEAR."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.dtype = "uint8" if inputs.dtype == np.uint8 else "float32"

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        def planes(images: Tensor) -> Tensor:
            return fold_leading(
                lambda x: ops.resize(x, self.height, self.width, self.method), images, 2
            )

        def pixels(images: Tensor) -> Tensor:
            return ops.transpose(planes(ops.transpose(images, (0, 3, 1, 2))), (0, 2, 3, 1))

        inputs = ops.cast(inputs, self.dtype)
        return fold_leading(pixels, inputs, 3) if self.channels_last else planes(inputs)


class Crop(_Spatial):
    """A rectangle of an image."""

    top: NonNegativeInt = 0
    """The first row that is kept."""
    left: NonNegativeInt = 0
    """The first column that is kept."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        if self.top + self.height > self.source[0] or self.left + self.width > self.source[1]:
            raise BuildError(
                f"the rectangle leaves the image of {self.source[0]} by {self.source[1]}"
            )

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        rows, columns = (
            slice(self.top, self.top + self.height),
            slice(self.left, self.left + self.width),
        )
        return inputs[..., rows, columns, :] if self.channels_last else inputs[..., rows, columns]
