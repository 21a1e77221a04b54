"""Entry points as pure functions of state, arguments and tapes, for backends that compile them.

A tape is a vector that the host fills before each call, and that the graph reads from its start.
There is one for each random stream, and one for all other feeds.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.graph import EntryPoint, Storage, Variable
from graphrl.graph.frame import Frame, Values
from graphrl.graph.variable import stored
from graphrl.host import Host, Stream
from graphrl.ops import Replica, Shape
from graphrl.tensor import Native
from graphrl.tree import Tree

MAX_TRACES = 8
"""How many shapes of its arguments an entry point keeps a compiled form for."""

Tape = Stream | None
_ALONE = Replica()


class _Feed(NamedTuple):
    function: Callable[[Host], Any]
    size: int
    body: "Feeds | None" = None
    """For a loop, whose count the function gives."""


class Feeds:
    """What the host computes for each run of a traced function, or of a loop's body."""

    def __init__(self, steps: int = 0) -> None:
        self.steps = steps
        """How far each run moves the host's count of steps."""
        self.feeds: list[_Feed] = []
        self.draws: collections.Counter[Stream] = collections.Counter()

    def compute(self, host: Host, fed: np.ndarray, end: int, runs: dict["Feeds", int]) -> int:
        """Write the feeds of one run from `end` on, count the loops' runs, and give the new end."""
        for function, size, body in self.feeds:
            value = function(host)
            if size > 1:
                fed[end : (end := end + size)] = value.ravel()
                continue
            fed[end] = value
            end += 1
            if body is not None:
                runs[body] = runs.get(body, 0) + value
                if not body.feeds:
                    host.steps += value * body.steps
                    continue
                for _ in range(value):
                    end = body.compute(host, fed, end, runs)
                    host.steps += body.steps
        return end


class Trace(Frame):
    """The frame while tracing. Without `tapes` it is a trial, which shows how long they must be."""

    def __init__(self, owner: "StaticFunction", tapes: dict[Tape, Native] | None) -> None:
        outer = owner.frame
        super().__init__(outer.primitives, {}, outer.mode, outer.host, outer.precision)
        self.owner, self.tapes = owner, tapes
        self.feeds = Feeds()
        self.lengths = dict.fromkeys(owner.tapes, 1)
        self.starts: dict[Tape, Native | int] = dict.fromkeys(owner.tapes, 0)
        """Where reading stood when a loop's body was last entered or left."""
        self.offsets = dict.fromkeys(owner.tapes, 0)
        self.most_runs = 1
        """How often the part that is being traced can run in one call."""

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Native:
        scalar = function if not shape or math.prod(shape) > 1 else lambda x: function(x).item()
        self.feeds.feeds.append(_Feed(scalar, math.prod(shape)))
        return self._next(None, shape)

    def draw(self, stream: Stream, shape: tuple[int, ...]) -> Native:
        self.feeds.draws[stream] += math.prod(shape)
        return self._next(stream, shape)

    def _next(self, tape: Tape, shape: Shape) -> Native:
        size, start = math.prod(shape), self.starts[tape] + self.offsets[tape]
        self.offsets[tape] += size
        self.lengths[tape] += size * self.most_runs
        if self.tapes is None:
            return ops.constant(np.full(shape, 0.5, tape.dtype if tape else np.float32))
        return ops.reshape(self.cut(self.tapes[tape], start, size), shape)

    def cut(self, tape: Native, start: Native | int, size: int) -> Native:
        """A piece of a tape."""
        return tape[start : start + size]

    @contextlib.contextmanager
    def loop_body(
        self, times: Callable[[Host], int], most_runs: int, steps: int = 0
    ) -> Iterator[None]:
        """What is fed inside, the host computes `times` times. The count is on the tape before."""
        outer = self.feeds, self.most_runs
        self.feeds.feeds.append(_Feed(times, 1, body := Feeds(steps)))
        self.feeds, self.most_runs = body, most_runs
        yield
        self.feeds, self.most_runs = outer

    def next_count(self) -> Native:
        """The count of the loop whose `loop_body` follows."""
        return self._next(None, ())

    def scoped(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Trace a branch or a loop's body. Tensors that it makes must not outlive it."""
        values = dict(self.values)
        try:
            return function(*arguments)
        finally:
            self.values.clear()
            self.values.update(values)

    def branch(self, function: Callable[[], Tree]) -> tuple[Tree, list[Native]]:
        """A branch's result, and what it leaves in the variables that any branch assigns."""
        return self.scoped(lambda: (function(), [v.value for v in self.owner.branch_writes]))

    def after_branch(self, result: Tree, values: list[Native]) -> Tree:
        """Take over what `branch` gave."""
        for variable, value in zip(self.owner.branch_writes, values, strict=True):
            self.write(variable, value)
        return result

    def scatter(self, storage: Storage, index: Native, rows: Native) -> None:
        self.values[storage] = ops.scatter(storage.value, index, rows)


class Compiled:
    """An entry point for arguments of one shape. A subclass compiles `pure` and defines `run`."""

    trace_class: type[Trace] = Trace

    def __init__(self, owner: "StaticFunction", arguments: Tree) -> None:
        self.owner = owner
        self.arrays = [np.asarray(x) for x in tree.leaves(arguments) if isinstance(x, tree.ARRAYS)]
        self._form = tree.map_leaves(lambda x: ... if isinstance(x, tree.ARRAYS) else x, arguments)

    def pure(
        self,
        state: list[Native],
        given: list[Native],
        tapes: list[Native] | None,
        replica: Replica = _ALONE,
    ) -> list[Native]:
        """The new values of the variables that are assigned, then the outputs."""
        owner, remaining = self.owner, iter(given)
        by_name = None if tapes is None else dict(zip(owner.tapes, tapes, strict=True))
        trace = self.trace_class(owner, by_name)
        trace.replica = replica
        trace.values.update(zip(owner.reads, state, strict=True))
        arguments = tree.map_leaves(lambda x: next(remaining) if x is ... else x, self._form)
        outputs = trace.run(owner.entry.function, *arguments)
        self.feeds, self.output_form = trace.feeds, tree.map_leaves(lambda _: 0, outputs)
        self.tapes = [
            self.allocate((length,), tape.dtype if tape else "float32")
            for tape, length in trace.lengths.items()
        ]
        return [*(trace.values[variable] for variable in owner.writes), *tree.leaves(outputs)]

    def allocate(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """An array that the backend can read."""
        return np.zeros(shape, dtype)

    def fill_tapes(self, host: Host) -> None:
        """Compute all that the next call is fed."""
        runs = {self.feeds: 1}
        self.feeds.compute(host, self.tapes[0], 0, runs)
        for stream, tape in zip(self.owner.streams, self.tapes[1:], strict=True):
            size = sum(feeds.draws[stream] * count for feeds, count in runs.items())
            tape[:size] = host.draw(stream, size)

    def run(self, state: list[Native], arrays: list[np.ndarray]) -> list[Native]:
        """Call the compiled form, on these arguments and on `tapes`."""
        raise NotImplementedError


class StaticFunction:
    """An entry point, compiled once for each shape of its arguments."""

    def __init__(
        self,
        entry: EntryPoint,
        frame: Frame,
        compiler: Callable[["StaticFunction", Tree], Compiled],
        to_host: Callable[[Native], np.ndarray],
    ) -> None:
        self.entry, self.frame, self.compiler, self.to_host = entry, frame, compiler, to_host
        self.reads, self.writes = stored(entry.reads), stored(entry.writes)
        self.branch_writes = stored(entry.branch_writes)
        self.replaced: list[Variable] = [v for v in self.writes if not isinstance(v, Storage)]
        """The variables whose new values `Compiled.run` gives. It changes storages in place."""
        self.streams = list(entry.streams)
        self.tapes: list[Tape] = [None, *self.streams]
        self.traces: dict[Hashable, Compiled] = {}

    def state(self) -> list[Native]:
        """The values of the variables that are read."""
        values: Values = self.frame.values
        return [values[v] if v in values else self.frame.read(v) for v in self.reads]

    def __call__(self, *arguments: Tree) -> Tree:
        arrays: list[np.ndarray] = []
        outline = tree.flatten(arguments, arrays)
        if (compiled := self.traces.get(outline)) is None:
            if len(self.traces) == MAX_TRACES:
                del self.traces[next(iter(self.traces))]
            compiled = self.traces[outline] = self.compiler(self, arguments)
        compiled.fill_tapes(self.frame.host)
        results = compiled.run(self.state(), arrays)
        for variable, value in zip(self.replaced, results, strict=False):
            self.frame.write(variable, value)
        outputs = map(self.to_host, results[len(self.replaced) :])
        return tree.unflatten(compiled.output_form, outputs)
