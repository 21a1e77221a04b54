"""Dense layers and convolutions, in the forms that XLA runs quickest on a CPU."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from graphrl.tensor import Native

_FEW_ROWS, _MANY_ROWS, _FEW_OUTPUTS, _MANY_RESULTS = 16, 128, 8, 256 * 256


def barrier(tensors: Sequence[Native]) -> Sequence[Native]:
    """The same tensors. XLA neither fuses nor rewrites anything across this."""
    return xla.optimization_barrier(*tensors) if tensors else []


def _transposed(x: Native) -> Native:
    """A real copy. Else XLA folds it into a product, and takes a slower kernel for that."""
    transposed = tf.linalg.matrix_transpose(x)
    return tf.reshape(barrier([tf.reshape(transposed, [-1])])[0], transposed.shape)


def _most_written_out(rows: int, columns: int) -> int:
    """Up to so many terms, a product is quicker as a sum that fuses with its neighbours."""
    if rows <= _FEW_ROWS:
        return 8  # Calling a kernel takes longer.
    return 4 if rows * columns >= _MANY_RESULTS else 2  # So does one more pass over many results.


def _product(x: Native, y: Native) -> Native:
    rows, terms = x.shape[-2:]
    if terms <= _most_written_out(rows, y.shape[-1]):
        outer_products = (x[..., k, None] * y[..., k, None, :] for k in range(terms))
        return functools.reduce(operator.add, outer_products)
    return x @ y


def linear(x: Native, kernel: Native, bias: Native) -> Native:
    """`ops.linear` and `ops.stacked_linear`."""
    if len(x.shape) != len(kernel.shape):
        return x @ kernel + bias

    def layer(x: Native, kernel: Native, bias: Native) -> tuple[Native, Callable[..., Native]]:
        def backward(slope: Native) -> tuple[Native, Native, Native]:
            if slope.shape[-1] <= _FEW_OUTPUTS:
                by_kernel = tf.linalg.matrix_transpose(barrier([_transposed(slope) @ x])[0])
            else:
                by_kernel = _transposed(x) @ slope
            by_bias = tf.reshape(tf.reduce_sum(slope, -2), bias.shape)
            # With a transpose folded into it, XLA takes a product in float32.
            copy_pays = kernel.dtype == tf.bfloat16 and slope.shape[-2] >= _MANY_ROWS
            transposed = _transposed if copy_pays else tf.linalg.matrix_transpose
            return _product(slope, transposed(kernel)), by_kernel, by_bias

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
