"""Dense layers and convolutions, in the forms that XLA runs quickest on a CPU."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from graphrl.tensor import Native

_FEW_TERMS, _FEW_ROWS, _FEW_OUTPUTS = 8, 16, 8


def barrier(tensors: Sequence[Native]) -> Sequence[Native]:
    """The same tensors. XLA neither fuses nor rewrites anything across this."""
    return xla.optimization_barrier(*tensors) if tensors else []


def _transposed(x: Native) -> Native:
    """A real copy. Else XLA folds it into a product, and takes a slower kernel for that."""
    (flat,) = barrier([tf.reshape(tf.transpose(x), [-1])])
    return tf.reshape(flat, x.shape[::-1])


def _product(x: Native, y: Native) -> Native:
    rows, terms = x.shape
    if terms <= (_FEW_TERMS if rows <= _FEW_ROWS else 2):  # Calling a kernel takes longer.
        return functools.reduce(operator.add, (x[:, k, None] * y[k] for k in range(terms)))
    return x @ y


def linear(x: Native, kernel: Native, bias: Native) -> Native:
    """`ops.linear`."""
    if len(x.shape) != 2:
        return x @ kernel + bias

    def layer(x: Native, kernel: Native, bias: Native) -> tuple[Native, Callable[..., Native]]:
        def backward(slope: Native) -> tuple[Native, Native, Native]:
            if slope.shape[1] <= _FEW_OUTPUTS:
                by_kernel = tf.transpose(barrier([_transposed(slope) @ x])[0])
            else:
                by_kernel = _transposed(x) @ slope
            return _product(slope, tf.transpose(kernel)), by_kernel, tf.reduce_sum(slope, 0)

        return _product(x, kernel) + bias, backward

    return tf.custom_gradient(layer)(x, kernel, bias)


def conv2d_as_product(images: Native, kernel: Native, bias: Native, stride: int) -> Native:
    """`ops.conv2d` from slices and one product. Inside a loop, XLA's own is many times slower."""
    height, width, _, filters = kernel.shape
    rows, columns = (
        (images.shape[i] - size) // stride + 1 for i, size in ((1, height), (2, width))
    )
    slices = [
        images[:, top::stride, left::stride][:, :rows, :columns]
        for top, left in itertools.product(range(height), range(width))
    ]
    windows = tf.concat(slices, 3)
    flat = tf.reshape(windows, (-1, windows.shape[3]))
    return tf.reshape(
        linear(flat, tf.reshape(kernel, (-1, filters)), bias), (-1, rows, columns, filters)
    )
