"""Turning an entry point into a pure TensorFlow function of state, arguments and feeds."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from graphrl import tree
from graphrl.execution.staging import Compiled, StaticFunction, Trace
from graphrl.ops import Shape, Tensor
from graphrl.tree import Tree

_ALIGNMENT = 64
_from_dlpack = tf.experimental.dlpack.from_dlpack


def _aligned(shape: Shape, dtype: Any) -> np.ndarray:
    """An array that TensorFlow can read in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


class _Trace(Trace):
    def fed_part(self, start: Any, size: int) -> Tensor:
        return tf.slice(self.fed, [start], [size])

    def _scoped(self, function: Callable[..., Tree], *arguments: Any) -> Tree:
        """Trace a branch or loop body. Tensors that it makes must not outlive it."""
        values, position = dict(self.values), self.position
        try:
            return function(*arguments)
        finally:
            self.values.clear()
            self.values.update(values)
            self.position = position

    def cond(
        self, condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        return tf.cond(condition, lambda: self._scoped(if_true), lambda: self._scoped(if_false))

    def scan(
        self, body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree
    ) -> Tree:
        if self.untracked is not None or self.episodes is not None:
            # Unrolled: XLA fails to compile some loops that have a gradient, and hangs in others.
            rows = zip(*map(tf.unstack, tree.leaves(inputs)), strict=True)
            outputs = []
            for row in rows:
                carry, output = body(carry, tree.unflatten(inputs, row))
                outputs.append(output)
            return carry, tree.map_leaves(lambda *steps: tf.stack(steps), *outputs)
        length = tree.leaves(inputs)[0].shape[0]
        threaded, earlier_feeds = self.writes, len(self.feeds)

        def step(state: Any, item: list[Tensor]) -> Any:
            for variable, value in zip(threaded, state[1], strict=True):
                self.write(variable, value)
            self.position = state[2]
            given = tree.unflatten(carry, state[0])
            new_carry, output = body(given, tree.unflatten(inputs, item))
            new_state = tree.leaves(new_carry), [v.value for v in threaded], self.position
            return new_state, output

        position = tf.convert_to_tensor(self.position)
        state = tree.leaves(carry), [variable.value for variable in threaded], position
        items = tree.leaves(inputs)
        # The outputs' shapes are needed before the loop is made, so the body is traced before it.
        function = tf.function(lambda *given: self._scoped(step, *given), autograph=False)
        traced = function.get_concrete_function(state, [x[0] for x in items])
        template = traced.structured_outputs[1]
        stacks = [
            tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in tree.leaves(template)
        ]

        def iterate(index: Tensor, state: Any, stacks: list[Any]) -> Any:
            state, output = traced(state, [tf.gather(x, index) for x in items])
            pairs = zip(stacks, tree.leaves(output), strict=True)
            return index + 1, state, [stack.write(index, x) for stack, x in pairs]

        _, state, stacks = tf.while_loop(
            lambda index, *_: index < length, iterate, (0, state, stacks), maximum_iterations=length
        )
        for variable, value in zip(threaded, state[1], strict=True):
            self.write(variable, value)
        self.position = state[2]
        self.feeds[earlier_feeds:] *= length
        outputs = [
            tf.ensure_shape(stack.stack(), [length, *stack.element_shape]) for stack in stacks
        ]
        return tree.unflatten(carry, state[0]), tree.unflatten(template, outputs)


class XlaCompiled(Compiled):
    """A static graph, compiled by XLA."""

    trace_class = _Trace
    uses_xla = True

    def traced(self, state: list[Tensor], given: list[Tensor], fed: Tensor) -> list[Tensor]:
        """What the graph computes."""
        return [tf.convert_to_tensor(x) for x in self.pure(state, given, fed)]

    def __init__(self, owner: StaticFunction, arguments: Tree) -> None:
        super().__init__(owner, arguments)
        function = tf.function(self.traced, jit_compile=self.uses_xla, autograph=False)
        arrays = tree.leaves(arguments)
        self.concrete = function.get_concrete_function(
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in owner.reads],
            [tf.TensorSpec(array.shape, array.dtype) for array in arrays],
            tf.TensorSpec([None]),
        )
        self.buffers = [_aligned(array.shape, array.dtype) for array in (*arrays, self.fed)]
        # Calling the concrete function itself would check each argument and set up its options
        # again, which takes a fifth of a small update's time.
        atomic, runtime = self.concrete.inference_fn, context.context()
        options = tuple(itertools.chain(*runtime.function_call_options.as_attrs().items()))
        outputs = len(atomic.function_type.flat_outputs)
        self.call = functools.partial(
            execute.execute, atomic.name.decode(), outputs, attrs=options, ctx=runtime
        )
        self.captured = self.concrete.captured_inputs
        # On a CPU the tensors are the buffers. A GPU would keep its first copy of each.
        self.given = None if tf.config.list_physical_devices("GPU") else self._tensors()

    def _tensors(self) -> list[Tensor]:
        return [_from_dlpack(buffer.__dlpack__()) for buffer in self.buffers]

    def run(self, state: list[Tensor], arrays: list[np.ndarray]) -> list[Tensor]:
        for buffer, array in zip(self.buffers, arrays, strict=True):
            buffer[...] = array
        return self.call([*state, *(self.given or self._tensors()), *self.captured]) or []
