"""TensorFlow's runtimes: the user's own, and a second one with a single thread for small graphs.

XLA hands each operation that is ready to another thread. With small ones, that costs more than it
gains, and far more on a busy machine. The number of threads belongs to a runtime, so a second one
leaves the user's settings as they are.
"""

import functools
import os
from typing import TypeAlias
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from graphrl.tensor import Native

Runtime: TypeAlias = context.Context


def usual_runtime() -> Runtime:
    """The one that all other users of TensorFlow in this process have."""
    # The first runtime of a process reads this. Without it, later ones share the first's threads.
    with mock.patch.dict(os.environ, TF_OVERRIDE_GLOBAL_THREADPOOL="1"):
        (runtime := context.context()).ensure_initialized()
    return runtime


@functools.cache
def runtime_with_one_thread() -> Runtime:
    """The one for small graphs on a CPU."""
    usual_runtime()
    threads = {"intra_op_parallelism_threads": 1, "inter_op_parallelism_threads": -1}
    runtime = Runtime(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}, **threads))
    runtime.ensure_initialized()
    return runtime


class Table:
    """A variable of one runtime, whose buffer XLA changes in place."""

    def __init__(self, rows: np.ndarray, runtime: Runtime) -> None:
        self._runtime, value = runtime, tf.constant(rows)
        self._dtype = "dtype", value.dtype.as_datatype_enum
        naming = "shape", value.shape, "shared_name", context.anonymous_name()
        (self.handle,) = self._run("VarHandleOp", 1, [], naming)
        self._run("AssignVariableOp", 0, [self.handle, value])

    def _run(
        self, name: str, results: int, inputs: list[Native], more: tuple[object, ...] = ()
    ) -> list[Native]:
        return execute.execute(name, results, inputs, (*self._dtype, *more), self._runtime)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return np.asarray(self._run("ReadVariableOp", 1, [self.handle])[0])
