"""Data-parallel calls on a define-by-run backend, with a thread for each replica."""

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from graphrl import tree
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame, Values
from graphrl.graph.variable import stored
from graphrl.ops import Replica
from graphrl.tensor import Native
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.execution.backend import Backend

Mean = Callable[[Native], Native]


def means_in_memory(
    count: int, beside: Callable[[Native, Native], Native] = lambda value, own: value
) -> list[Mean]:
    """For each of so many threads, a function that waits for all their values and averages them.

    `beside(value, own)` brings a value to the device of a thread's own.
    """
    values, barrier = (
        list[Native]([None] * count),
        threading.Barrier(count),
    )

    def mean(number: int, x: Native) -> Native:
        values[number] = x
        barrier.wait()
        first, *others = (beside(value, x) for value in values)
        result = sum(others, first) / count
        barrier.wait()
        return result

    return [functools.partial(mean, number) for number in range(count)]


class ThreadedReplicas:
    """Runs an entry point along the first axis of its arguments, all at the same time.

    The first replica uses the executor's own frame. The others keep their values from call to
    call, and fetch only those that were changed from outside.
    """

    def __init__(
        self, entry: EntryPoint, frame: Frame, backends: Sequence["Backend"], means: Sequence[Mean]
    ) -> None:
        self.backends, self.variables = backends, stored(entry.reads)
        others = (
            Frame(backend.primitives, {}, frame.mode, frame.host, frame.precision)
            for backend in backends[1:]
        )
        self.frames = [frame, *others]
        for number, each in enumerate(self.frames):
            each.replica = Replica(
                number, len(backends), functools.partial(self._meet, means[number])
            )
        pairs = zip(backends, self.frames, strict=True)
        self.functions = [backend.bind_eagerly(entry, each) for backend, each in pairs]
        self.in_step: Values = {}
        self.pool, self.gate = ThreadPoolExecutor(len(backends)), threading.Barrier(len(backends))

    def _meet(self, mean: Mean, x: Native) -> Native:
        self.gate.wait()  # If one has failed, the others stop here and do not wait for it.
        return mean(x)

    def _run(self, function: Callable[..., Tree], arguments: Tree) -> Tree:
        try:
            return function(*arguments)
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            self.gate.abort()
            raise

    def _current(self) -> Values:
        first = self.frames[0]
        return first.run(lambda: {variable: variable.value for variable in self.variables})

    def __call__(self, *arguments: Tree) -> Tree:
        changed = {v: x for v, x in self._current().items() if x is not self.in_step.get(v)}
        for backend, frame in zip(self.backends[1:], self.frames[1:], strict=True):
            frame.host = copy.deepcopy(self.frames[0].host)  # So it draws and counts the same.
            for variable, value in changed.items():
                array = self.backends[0].to_host(value)
                frame.write(variable, backend.primitives["constant"](array))
        self.in_step = {}
        self.gate.reset()
        outputs = list(self.pool.map(self._run, self.functions, tree.unstack(arguments)))
        self.in_step = self._current()
        return tree.stack(outputs)
