"""Layers over images [H, W, C]."""

import math
from typing import Literal

from graphrl import ops
from graphrl.components.fields import Size
from graphrl.components.layers.activations import Activation, activate
from graphrl.components.layers.base import Expectation, Layer, array_shape, fold_leading
from graphrl.components.layers.initializers import InitializerName, initializer
from graphrl.errors import BuildError
from graphrl.graph import Variable, graph_fn, in_precision
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace


def _check_window(shape: tuple[int, ...], size: int) -> None:
    if min(shape[:2]) < size:
        raise BuildError(f"a window of {size} does not fit an image of {shape[0]} by {shape[1]}")


class Conv2d(Layer, type="conv2d"):
    """A two-dimensional convolution."""

    filters: Size
    """The number of output channels."""
    kernel_size: Size = 3
    """The side of the square window."""
    stride: Size = 1
    """The step between windows."""
    padding: Literal["valid", "same"] = "valid"
    """"same" adds zeros, so that each side of the output is the input's over the stride."""
    activation: Activation = "linear"
    """Applied to the outputs."""
    initializer: InitializerName = "glorot_uniform"
    """How the kernel starts. The bias starts at zero."""

    def create_variables(self, inputs: AnySpace) -> None:
        shape, size = array_shape(inputs, range(3, 4), "an image [H, W, C]"), self.kernel_size
        if self.padding == "valid":
            _check_window(shape, size)
        self.kernel = Variable((size, size, shape[2], self.filters), initializer(self.initializer))
        self.bias = Variable((self.filters,))

    def _border(self, length: int) -> tuple[int, int]:
        total = max(
            (math.ceil(length / self.stride) - 1) * self.stride + self.kernel_size - length, 0
        )
        return total // 2, total - total // 2

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        def convolve(images: Tensor) -> Tensor:
            if self.padding == "same":
                images = ops.pad(
                    images, self._border(images.shape[1]), self._border(images.shape[2]), 0
                )
            return in_precision(ops.conv2d, images, self.kernel.value, self.bias.value, self.stride)

        return activate(self.activation, fold_leading(convolve, inputs, 3))

    def expects(self) -> Expectation:
        return "image"


class Pool2d(Layer, type="pool2d"):
    """The maximum or mean of each window."""

    size: Size = 2
    """The side of the square window."""
    stride: Size | None = None
    """The step between windows; by default their size."""
    mode: Literal["max", "mean"] = "max"
    """What to take of a window."""

    def create_variables(self, inputs: AnySpace) -> None:
        _check_window(array_shape(inputs, range(3, 4), "an image [H, W, C]"), self.size)

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        stride = self.stride or self.size
        return fold_leading(
            lambda images: ops.pool2d(images, self.size, stride, self.mode), inputs, 3
        )

    def expects(self) -> Expectation:
        return "image"
