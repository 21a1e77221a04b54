"""TensorFlow: each entry point is traced into a static graph and compiled by XLA."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from graphrl.tensor import Native

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Else it reports the GPUs that are not there.
# XLA has kernels of its own. On newer processors, oneDNN's are announced whatever the log level.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from graphrl import ops, tree
from graphrl.execution.backend import Backend, Function, resize_by_products
from graphrl.execution.staging import StaticFunction
from graphrl.execution.tensorflow import narrow, pairs
from graphrl.execution.tensorflow.compiled import XlaCompiled
from graphrl.execution.tensorflow.linear import conv2d_as_product, linear
from graphrl.execution.tensorflow.replicas import Mirrored, prepare_devices, strategy
from graphrl.execution.tensorflow.runtimes import (
    Runtime,
    Table,
    runtime_with_one_thread,
    usual_runtime,
)
from graphrl.graph import EntryPoint, Storage
from graphrl.graph.frame import Frame
from graphrl.tree import Tree

_MAX_ONE_THREAD_PRODUCTS = 5_000_000
_COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in reversed(range(8))]


def _pick(x: Native, index: Native) -> Native:
    axis = index.ndim
    choices = tf.range(x.shape[axis], dtype=index.dtype)
    chosen = tf.reshape(
        index[..., None] == choices, [*x.shape[: axis + 1], *[1] * (x.ndim - axis - 1)]
    )
    # Unlike a gather, this fuses with its neighbours, forwards and backwards.
    reduce = tf.reduce_any if x.dtype == tf.bool else narrow.reduce_sum
    return reduce(tf.where(chosen, x, tf.zeros((), x.dtype)), axis)


def _cos(x: Native) -> Native:
    # XLA's own is not vectorised on a CPU, and would take most of an IQN update.
    half_turns = tf.cast(x, tf.float64) / math.pi
    whole = tf.stop_gradient(tf.floor(half_turns + 0.5))
    rest = tf.cast((half_turns - whole) * math.pi, x.dtype)
    sign = tf.cast(1 - 2 * (whole - 2 * tf.floor(whole / 2)), x.dtype)
    return sign * tf.math.polyval(_COSINE_SERIES, rest * rest)


def _joined(tensors: Sequence[Native]) -> Native:
    return tf.concat([tf.reshape(x, [-1]) for x in tensors], 0)


def _rounded(x: Native) -> Native:
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)


def _pack(tensors: Sequence[Native]) -> Native:
    # Fused with its neighbours, XLA's concatenation goes element by element and takes longer than
    # the rest of an update. Between barriers it is a plain copy.
    parts = xla.optimization_barrier(*[tf.reshape(x, [-1]) for x in tensors])
    return xla.optimization_barrier(tf.concat(parts, 0))[0]


def _where(condition: Native, x: Native, y: Native) -> Native:
    dtype = (x if tf.is_tensor(x) else y).dtype
    return tf.where(condition, tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype))


def _pool2d(images: Native, size: int, stride: int, mode: str) -> Native:
    return (tf.nn.max_pool2d if mode == "max" else tf.nn.avg_pool2d)(images, size, stride, "VALID")


def _value_and_grad(
    function: Callable[[list[Native]], tuple[Native, Tree]], inputs: Sequence[Native]
) -> tuple[Native, Tree, Sequence[Native]]:
    tracked = [tf.identity(x) for x in inputs]
    loss, extras = function(tracked)
    gradients = tf.gradients(loss, tracked, unconnected_gradients="zero")
    return loss, extras, [tf.convert_to_tensor(gradient) for gradient in gradients]


def _in_trace(name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(ops.active.get(), name)(*arguments)


_SAME_NAME = [
    "abs",
    "atan2",
    "exp",
    "floor",
    "sin",
    "expm1",
    "log",
    "round",
    "sigmoid",
    "sign",
    "softplus",
    "sqrt",
    "tanh",
]

_ON_A_CPU: ops.Primitives = {
    "linear": linear,
    "stacked_linear": linear,
    "argsort": pairs.argsort,
    "sum_over": pairs.sum_over,
}


class TensorFlowBackend(Backend):
    name = "tensorflow"
    compiles_loops = True
    primitives = {name: getattr(tf.math, name) for name in _SAME_NAME} | {
        "cos": _cos,
        "relu": tf.nn.relu,
        "stop_gradient": tf.stop_gradient,
        "constant": tf.constant,
        "cast": tf.cast,
        "to_bfloat16": lambda x: tf.cast(x, tf.bfloat16),
        "from_bfloat16": lambda x: tf.cast(x, tf.float32),
        "reshape": lambda x, shape: tf.reshape(x, list(shape)),
        "transpose": lambda x, axes: tf.transpose(x, list(axes)),
        "concat": lambda tensors, axis=-1: tf.concat(tensors, axis),
        "stack": tf.stack,
        "pack": _pack,
        "unpack": lambda flat, shapes, sizes: list(map(tf.reshape, tf.split(flat, sizes), shapes)),
        "where": _where,
        "clip": lambda x, low, high: tf.clip_by_value(x, low, high),
        "lerp": ops.REFERENCE["lerp"],
        "sum": narrow.reduce_sum,
        "mean": tf.reduce_mean,
        "max": tf.reduce_max,
        "add_over_root": lambda x, y, square, epsilon, factor: (
            x + factor * y / (tf.sqrt(square) + epsilon)
        ),
        "norm": tf.norm,
        "argmax": narrow.argmax,
        "cumsum": lambda x: tf.cumsum(x, -1),
        "log_softmax": narrow.log_softmax,
        "pick": _pick,
        "take": tf.gather,
        "scatter": lambda table, index, rows: tf.stop_gradient(
            tf.tensor_scatter_nd_update(table, index[:, None], rows)
        ),
        "argsort": lambda x: tf.cast(tf.argsort(x), tf.int64),
        "sum_over": ops.REFERENCE["sum_over"],
        "min_pairs_to_sort": lambda: math.inf,  # XLA searches a sorted row by pairs anyway.
        "count_below": lambda ascending, x: tf.searchsorted(ascending, x, out_type=tf.int64),
        "linear": lambda x, kernel, bias: x @ kernel + bias,
        "stacked_linear": ops.REFERENCE["stacked_linear"],
        "conv2d": lambda x, kernel, bias, stride: tf.nn.bias_add(
            tf.nn.conv2d(x, kernel, stride, "VALID"), bias
        ),
        "pad": lambda x, rows, columns, value: tf.pad(
            x, [(0, 0), rows, columns, (0, 0)], constant_values=value
        ),
        "pool2d": _pool2d,
        "resize": resize_by_products,
        "scan": _in_trace("scan"),
        "either": lambda condition, x, y: tree.map_leaves(
            functools.partial(_where, condition), x(), y()
        ),
        "cond": _in_trace("cond"),
        "while_loop": _in_trace("while_loop"),
        "value_and_grad": _value_and_grad,
    }

    def __init__(self, device: str | None = None, is_small: bool = False) -> None:
        self.is_small = is_small
        self.device = device
        """None where there is no GPU, so that no call pays for choosing one."""

    @functools.cached_property
    def runtime(self) -> Runtime:
        """Where its graphs run."""
        return runtime_with_one_thread() if self.is_small else usual_runtime()

    def _frame_for(self, entry: EntryPoint, frame: Frame) -> Frame:
        """The frame, with the primitives that suit a CPU, and the loops around a memory."""
        if self.device != "GPU":
            frame.primitives = self.primitives | _ON_A_CPU
            if any(isinstance(variable, Storage) for variable in entry.reads):
                frame.primitives["conv2d"] = conv2d_as_product
        return frame

    def store(self, table: np.ndarray) -> Native:
        return Table(table, self.runtime)

    def has_gpu(self) -> bool:
        return bool(tf.config.list_physical_devices("GPU"))

    def has_bfloat16(self) -> bool:
        if self.device != "GPU":
            return super().has_bfloat16()
        details = tf.config.experimental.get_device_details(
            tf.config.list_physical_devices("GPU")[0]
        )
        return details.get("compute_capability", ()) >= (8, 0)

    def on(self, device: str) -> Backend:
        if not self.has_gpu():
            return self
        return TensorFlowBackend("GPU" if device == "cuda" else "CPU")

    def for_work(self, products: int) -> Backend:
        is_small = self.device is None and products <= _MAX_ONE_THREAD_PRODUCTS
        return TensorFlowBackend(is_small=True) if is_small else self

    def _placed(self, function: Function) -> Function:
        def call(*arguments: Tree) -> Tree:
            with tf.device(f"{self.device}:0"):
                return function(*arguments)

        return function if self.device is None else call

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        return self._placed(
            StaticFunction(
                entry,
                self._frame_for(entry, frame),
                functools.partial(XlaCompiled, self.runtime, is_small=self.is_small),
                np.asarray,
            )
        )

    def bind_repeated(self, entry: EntryPoint, frame: Frame) -> Function:
        if entry.convolves and self.device != "GPU":
            # Inside an XLA loop on a CPU, they take over ten times as long.
            return super().bind_repeated(entry, frame)

        def repeated(*arguments: Tree) -> Tree:
            return ops.scan(lambda _, item: (None, entry.function(*item)), None, arguments)[1]

        return self.bind(dataclasses.replace(entry, function=repeated), frame)

    def bind_replicated(self, entry: EntryPoint, frame: Frame, count: int) -> Function:
        frame.primitives = self.primitives | {"pack": _joined}  # Replicas run without XLA.
        if self.device != "GPU":  # There, TensorFlow's own product cuts off in place of rounding.
            frame.primitives |= dict.fromkeys(("to_bfloat16", "from_bfloat16"), _rounded)
        compiler = functools.partial(Mirrored, strategy(self.device or "CPU", count))
        return self._placed(StaticFunction(entry, frame, compiler, np.asarray))


prepare_devices()
BACKEND = TensorFlowBackend()
