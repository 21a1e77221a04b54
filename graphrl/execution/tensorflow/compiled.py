"""An entry point as a static TensorFlow graph, compiled by XLA."""

import functools
import itertools
import math

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import execute

from graphrl.execution.staging import Compiled, StaticFunction
from graphrl.execution.tensorflow.runtimes import Runtime
from graphrl.execution.tensorflow.scheduling import compiling
from graphrl.execution.tensorflow.sharing import SharedFunction
from graphrl.execution.tensorflow.tracing import TensorFlowTrace
from graphrl.graph import Storage, Variable
from graphrl.tensor import Native
from graphrl.tree import Tree

_ALIGNMENT = 64
_from_dlpack = tf.experimental.dlpack.from_dlpack


class XlaCompiled(Compiled):
    """Storages come as the handles of tables, and all else as plain tensors."""

    trace_class = TensorFlowTrace
    uses_xla = True

    def traced(self, state: list[Native], given: list[Native], tapes: list[Native]) -> list[Native]:
        """What the graph computes."""
        given_for, writes, kept = (
            dict(zip(self.owner.reads, state, strict=True)),
            self.owner.writes,
            [],
        )
        values = [_read(x, v) if isinstance(v, Storage) else x for v, x in given_for.items()]
        results = [tf.convert_to_tensor(x) for x in self.pure(values, given, tapes)]
        for variable, value in zip(writes, results, strict=False):
            if isinstance(variable, Storage):
                tf.raw_ops.AssignVariableOp(resource=given_for[variable], value=value)
            else:
                kept.append(value)
        return kept + results[len(writes) :]

    def __init__(
        self, runtime: Runtime, owner: StaticFunction, arguments: Tree, is_small: bool = False
    ) -> None:
        super().__init__(owner, arguments)
        function = tf.function(self.traced, jit_compile=self.uses_xla, autograph=False)
        self.storages = [i for i, v in enumerate(owner.reads) if isinstance(v, Storage)]
        concrete = function.get_concrete_function(
            [
                tf.TensorSpec([], tf.resource) if isinstance(v, Storage) else _spec(v)
                for v in owner.reads
            ],
            list(map(_spec, self.arrays)),
            [tf.TensorSpec([None], tape.dtype if tape else "float32") for tape in owner.tapes],
        )
        self.arrays = [self.allocate(array.shape, array.dtype.name) for array in self.arrays]
        # Calling the concrete function itself would check each argument and set up its options
        # again, which takes a fifth of a small update's time.
        atomic = concrete.inference_fn
        self.function = SharedFunction(atomic.name.decode(), runtime)
        options = tuple(itertools.chain(*runtime.function_call_options.as_attrs().items()))
        outputs = len(atomic.function_type.flat_outputs)
        self.call = functools.partial(
            execute.execute, self.function.name, outputs, attrs=options, ctx=runtime
        )
        self.is_small, self.is_compiled = is_small, False
        self.captured = concrete.captured_inputs
        # On a CPU the tensors are the arrays. A GPU would keep its first copy of each.
        self.given = None if tf.config.list_physical_devices("GPU") else self._tensors()

    def allocate(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        return memory[start : start + size].view(dtype).reshape(shape)

    def _tensors(self) -> list[Native]:
        return [_from_dlpack(array.__dlpack__()) for array in (*self.arrays, *self.tapes)]

    def run(self, state: list[Native], arrays: list[np.ndarray]) -> list[Native]:
        for buffer, array in zip(self.arrays, arrays, strict=True):
            buffer[...] = array
        for position in self.storages:
            state[position] = state[position].handle
        inputs = [*state, *(self.given or self._tensors()), *self.captured]
        if self.is_compiled:
            return self.call(inputs) or []
        self.is_compiled = True
        with compiling(is_concurrent=not self.is_small):
            return self.call(inputs) or []


def _read(handle: Native, storage: Storage) -> Native:
    table = tf.raw_ops.ReadVariableOp(resource=handle, dtype=storage.dtype)
    return tf.ensure_shape(table, storage.shape)


def _spec(value: Variable | np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(value.shape, value.dtype)
