"""Turning an entry point into a pure TensorFlow function of state, arguments and feeds."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from graphrl import tree
from graphrl.graph import EntryPoint, Variable
from graphrl.graph.frame import Frame
from graphrl.ops import Host, Shape, Tensor
from graphrl.tree import Tree

MAX_TRACES = 8
"""How many input shapes an entry point keeps a graph for."""

_ALIGNMENT = 64
_from_dlpack = tf.experimental.dlpack.from_dlpack


def _stored(variables: Iterable[Variable]) -> list[Variable]:
    return list(dict.fromkeys(variable.pack or variable for variable in variables))


def _aligned(shape: Shape, dtype: Any) -> np.ndarray:
    """An array that TensorFlow can read in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


class _Trace(Frame):
    """The frame while tracing. What the host feeds arrives in one vector, in order of use."""

    def __init__(self, outer: Frame, writes: list[Variable], fed: Tensor) -> None:
        super().__init__(outer.primitives, {}, outer.mode, outer.host)
        self.writes, self.fed, self.position = writes, fed, tf.constant(0)
        self.feeds: list[tuple[Callable[[Host], Any], int]] = []

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Tensor:
        size, start = math.prod(shape), self.position
        self.position = start + size
        self.feeds.append((function, size))
        return tf.reshape(tf.slice(self.fed, [start], [size]), list(shape))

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
        length = tree.leaves(inputs)[0].shape[0]
        threaded = self.writes if self.untracked is None else []
        earlier_feeds = len(self.feeds)

        def step(state: Any, item: list[Tensor]) -> Any:
            for variable, value in zip(threaded, state[1], strict=True):
                self.write(variable, value)
            self.position = state[2]
            given = tree.unflatten(carry, state[0])
            new_carry, output = body(given, tree.unflatten(inputs, item))
            new_state = tree.leaves(new_carry), [v.value for v in threaded], self.position
            return new_state, output

        # The outputs' shapes are needed before the loop is made, so the body is traced first.
        state = tree.leaves(carry), [variable.value for variable in threaded], self.position
        items = tree.leaves(inputs)
        traced = tf.function(lambda *given: self._scoped(step, *given), autograph=False)
        concrete = traced.get_concrete_function(state, [x[0] for x in items])
        template = concrete.structured_outputs[1]
        stacks = [
            tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in tree.leaves(template)
        ]

        def iterate(index: Tensor, state: Any, stacks: list[Any]) -> Any:
            state, output = concrete(state, [tf.gather(x, index) for x in items])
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


class _Compiled:
    """An entry point's graph for arguments of one shape."""

    def __init__(self, owner: "StaticFunction", arguments: Tree) -> None:
        def pure(state: list[Tensor], given: list[Tensor], fed: Tensor) -> list[Tensor]:
            trace = _Trace(owner.frame, owner.writes, fed)
            trace.values.update(zip(owner.reads, state, strict=True))
            outputs = trace.run(owner.entry.function, *tree.unflatten(arguments, given))
            self.feeds, self.template = trace.feeds, tree.map_leaves(lambda _: 0, outputs)
            written = [trace.values[variable] for variable in owner.writes]
            return written + [tf.convert_to_tensor(x) for x in tree.leaves(outputs)]

        arrays = tree.leaves(arguments)
        self.concrete = tf.function(pure, jit_compile=True, autograph=False).get_concrete_function(
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in owner.reads],
            [tf.TensorSpec(array.shape, array.dtype) for array in arrays],
            tf.TensorSpec([None]),
        )
        self.fed = _aligned([max(1, sum(size for _, size in self.feeds))], np.float32)
        self.buffers = [*(_aligned(array.shape, array.dtype) for array in arrays), self.fed]
        # Calling the concrete function itself would check each argument again, every time.
        self.call_flat, self.captured = self.concrete.inference_fn.call_flat, self.concrete.captured_inputs

    def __call__(self, state: list[Tensor], arrays: list[np.ndarray], host: Host) -> list[Tensor]:
        for buffer, array in zip(self.buffers, arrays, strict=False):
            buffer[...] = array
        fed, end = self.fed, 0
        for function, size in self.feeds:
            value = function(host)
            fed[end : (end := end + size)] = value.ravel() if size > 1 else value
        given = [_from_dlpack(buffer.__dlpack__()) for buffer in self.buffers]
        return self.call_flat(*state, *given, *self.captured)


class StaticFunction:
    """An entry point, compiled once for each shape of its arguments."""

    def __init__(self, entry: EntryPoint, frame: Frame) -> None:
        self.entry, self.frame = entry, frame
        self.reads, self.writes = _stored(entry.reads), _stored(entry.writes)
        self.traces: dict[Any, _Compiled] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        arrays: list[np.ndarray] = []
        outline = tree.flatten(arguments, arrays)
        if (compiled := self.traces.get(outline)) is None:
            if len(self.traces) == MAX_TRACES:
                del self.traces[next(iter(self.traces))]
            compiled = self.traces[outline] = _Compiled(self, arguments)
        frame, values = self.frame, self.frame.values
        state = [values[v] if v in values else frame.read(v) for v in self.reads]
        results = compiled(state, arrays, frame.host)
        for variable, value in zip(self.writes, results, strict=False):
            frame.write(variable, value)
        return tree.unflatten(compiled.template, map(np.asarray, results[len(self.writes) :]))
