"""Turning an entry point into a pure TensorFlow function of state, arguments and random numbers."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from graphrl import tree
from graphrl.graph import EntryPoint, Variable
from graphrl.graph.frame import Frame
from graphrl.ops import Shape, Tensor
from graphrl.tree import Tree

MAX_TRACES = 8
"""How many input shapes an entry point keeps a graph for."""

_KINDS = ("uniform", "normal")


def _stored(variables: Iterable[Variable]) -> list[Variable]:
    return list(dict.fromkeys(variable.pack or variable for variable in variables))


class _Trace(Frame):
    """The frame while tracing. It notes what the host must feed to each call."""

    def __init__(self, outer: Frame, writes: list[Variable], feeds: list[Tensor]) -> None:
        super().__init__(outer.primitives, {}, outer.mode, outer.draws, outer.clock)
        self.writes = writes
        self.random = dict(zip(_KINDS, feeds, strict=False))
        self.positions = {kind: tf.constant(0) for kind in _KINDS}
        self.counts = dict.fromkeys(_KINDS, 0)
        self.schedule_values = feeds[-1]
        self.schedules: list[Callable[[int], float]] = []

    def draw(self, kind: str, shape: Shape) -> Tensor:
        size, start = math.prod(shape), self.positions[kind]
        self.positions[kind] = start + size
        self.counts[kind] += size
        return tf.reshape(tf.slice(self.random[kind], [start], [size]), list(shape))

    def scheduled(self, schedule: Callable[[int], float]) -> Tensor:
        self.schedules.append(schedule)
        return self.schedule_values[len(self.schedules) - 1]

    def _scoped(self, function: Callable[..., Tree], *arguments: Any) -> Tree:
        """Trace a branch or loop body. Tensors that it makes must not outlive it."""
        outer = dict(self.values), dict(self.positions)
        try:
            return function(*arguments)
        finally:
            self.values, self.positions = outer

    def cond(
        self, condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        return tf.cond(condition, lambda: self._scoped(if_true), lambda: self._scoped(if_false))

    def scan(
        self, body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree
    ) -> Tree:
        length = tree.leaves(inputs)[0].shape[0]
        threaded = self.writes if self.untracked is None else []
        counts = dict(self.counts)

        def step(state: Any, item: list[Tensor]) -> Any:
            for variable, value in zip(threaded, state[1], strict=True):
                self.write(variable, value)
            self.positions = dict(state[2])
            given = tree.unflatten(carry, state[0])
            new_carry, output = body(given, tree.unflatten(inputs, item))
            new_state = tree.leaves(new_carry), [v.value for v in threaded], self.positions
            return new_state, output

        # The outputs' shapes are needed before the loop is made, so the body is traced first.
        state = tree.leaves(carry), [variable.value for variable in threaded], self.positions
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
        self.positions = dict(state[2])
        self.counts = {k: counts[k] + length * (self.counts[k] - counts[k]) for k in _KINDS}
        outputs = [
            tf.ensure_shape(stack.stack(), [length, *stack.element_shape]) for stack in stacks
        ]
        return tree.unflatten(carry, state[0]), tree.unflatten(template, outputs)


class StaticFunction:
    """An entry point, compiled once for each shape of its arguments."""

    def __init__(self, entry: EntryPoint, frame: Frame) -> None:
        self.entry, self.frame = entry, frame
        self.reads, self.writes = _stored(entry.reads), _stored(entry.writes)
        self.traces: dict[Any, tuple[Any, _Trace, Tree]] = {}
        self._nothing = tf.zeros([0])

    def __call__(self, *arguments: Tree) -> Tree:
        arrays: list[np.ndarray] = []
        outline = tree.flatten(arguments, arrays)
        if outline not in self.traces:
            if len(self.traces) == MAX_TRACES:
                del self.traces[next(iter(self.traces))]
            self.traces[outline] = self._trace(arguments)
        concrete, trace, template = self.traces[outline]
        frame, values = self.frame, self.frame.values
        inputs = [values[v] if v in values else frame.read(v) for v in self.reads]
        inputs += map(tf.constant, arrays)
        for kind, count in trace.counts.items():
            inputs.append(frame.draw(kind, (count,)) if count else self._nothing)
        now = [schedule(frame.clock.steps) for schedule in trace.schedules]
        inputs.append(tf.constant(np.array(now, np.float32)) if now else self._nothing)
        # Calling the concrete function itself would check each argument again, at 8 µs apiece.
        results = concrete.inference_fn.call_flat(*inputs, *concrete.captured_inputs)
        for variable, value in zip(self.writes, results, strict=False):
            frame.write(variable, value)
        return tree.unflatten(template, map(np.asarray, results[len(self.writes) :]))

    def _trace(self, arguments: Tree) -> tuple[Any, _Trace, Tree]:
        traced: list[Any] = []

        def pure(state: list[Tensor], given: list[Tensor], feeds: list[Tensor]) -> list[Tensor]:
            trace = _Trace(self.frame, self.writes, feeds)
            trace.values.update(zip(self.reads, state, strict=True))
            outputs = trace.run(self.entry.function, *tree.unflatten(arguments, given))
            traced[:] = trace, tree.map_leaves(lambda _: 0, outputs)
            written = [trace.values[variable] for variable in self.writes]
            return written + [tf.convert_to_tensor(x) for x in tree.leaves(outputs)]

        concrete = tf.function(pure, jit_compile=True, autograph=False).get_concrete_function(
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in self.reads],
            [tf.TensorSpec(array.shape, array.dtype) for array in tree.leaves(arguments)],
            [tf.TensorSpec([None])] * (len(_KINDS) + 1),
        )
        return concrete, traced[0], traced[1]
