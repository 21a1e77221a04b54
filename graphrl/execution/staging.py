"""Entry points as pure functions of state, arguments and feeds, for backends that compile them."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphrl import ops, tree
from graphrl.graph import EntryPoint, Variable
from graphrl.graph.frame import Frame
from graphrl.ops import Context, Host, Replica, Shape, Tensor
from graphrl.tree import Tree

MAX_TRACES = 8
"""How many shapes of its arguments an entry point keeps a compiled form for."""


def stored(variables: Iterable[Variable]) -> list[Variable]:
    """The units of storage that hold these variables."""
    return list(dict.fromkeys(variable.pack or variable for variable in variables))


class Trace(Frame):
    """The frame while tracing. What the host feeds arrives in one vector, in order of use."""

    def __init__(self, outer: Frame, writes: list[Variable], fed: Tensor) -> None:
        super().__init__(outer.primitives, {}, outer.mode, outer.host)
        self.writes, self.fed = writes, fed
        self.position: Any = 0
        self.feeds: list[tuple[Callable[[Host], Any], int]] = []

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Tensor:
        size, start = math.prod(shape), self.position
        self.position = start + size
        self.feeds.append((function, size))
        return ops.reshape(self.fed_part(start, size), shape)

    def fed_part(self, start: Any, size: int) -> Tensor:
        """A piece of the fed vector."""
        raise NotImplementedError


class Compiled:
    """An entry point for arguments of one shape. A subclass compiles `pure` and defines `run`."""

    trace_class: type[Trace]

    def __init__(self, owner: "StaticFunction", arguments: Tree) -> None:
        self.owner, self.form = owner, tree.map_leaves(lambda _: 0, arguments)

    def pure(
        self,
        state: list[Tensor],
        given: list[Tensor],
        fed: Tensor,
        replica: Replica = Context.replica,
    ) -> list[Tensor]:
        """The new values of the variables that are assigned, then the outputs."""
        owner = self.owner
        trace = self.trace_class(owner.frame, owner.writes, fed)
        trace.replica = replica
        trace.values.update(zip(owner.reads, state, strict=True))
        outputs = trace.run(owner.entry.function, *tree.unflatten(self.form, given))
        self.feeds, self.output_form = trace.feeds, tree.map_leaves(lambda _: 0, outputs)
        self.fed = np.zeros(1 + sum(size for _, size in self.feeds), np.float32)
        return [*(trace.values[variable] for variable in owner.writes), *tree.leaves(outputs)]

    def run(self, state: list[Tensor], arrays: list[np.ndarray]) -> list[Tensor]:
        """Call the compiled form. The last array is the fed vector."""
        raise NotImplementedError


class StaticFunction:
    """An entry point, compiled once for each shape of its arguments."""

    def __init__(
        self,
        entry: EntryPoint,
        frame: Frame,
        compiler: Callable[["StaticFunction", Tree], Compiled],
        to_host: Callable[[Tensor], np.ndarray],
    ) -> None:
        self.entry, self.frame, self.compiler, self.to_host = entry, frame, compiler, to_host
        self.reads, self.writes = stored(entry.reads), stored(entry.writes)
        self.traces: dict[Any, Compiled] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        arrays: list[np.ndarray] = []
        outline = tree.flatten(arguments, arrays)
        if (compiled := self.traces.get(outline)) is None:
            if len(self.traces) == MAX_TRACES:
                del self.traces[next(iter(self.traces))]
            compiled = self.traces[outline] = self.compiler(self, arguments)
        frame, values, fed, end = self.frame, self.frame.values, compiled.fed, 0
        for function, size in compiled.feeds:
            value = function(frame.host)
            fed[end : (end := end + size)] = value.ravel() if size > 1 else value
        state = [values[v] if v in values else frame.read(v) for v in self.reads]
        results = compiled.run(state, [*arrays, fed])
        for variable, value in zip(self.writes, results, strict=False):
            frame.write(variable, value)
        return tree.unflatten(compiled.output_form, map(self.to_host, results[len(self.writes) :]))
