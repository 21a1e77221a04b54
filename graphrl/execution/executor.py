"""The executor: one graph's state, and its entry points as functions, on one backend."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from graphrl import ops
from graphrl.errors import DataError
from graphrl.execution.backend import Backend, Function, in_turn
from graphrl.execution.choosing import Device, choose_backend, choose_precision, load_backend
from graphrl.execution.numpy.threads import MIN_THREADED_PRODUCTS, on_one_thread
from graphrl.execution.numpy.tracing import HostFunction
from graphrl.execution.saving import load_storages, save_storages
from graphrl.graph import Component, Graph, Mode, Precision, Storage, Variable
from graphrl.graph.frame import Frame, Values
from graphrl.graph.variable import stored
from graphrl.host import Host
from graphrl.spec import unknown
from graphrl.tensor import Native
from graphrl.tree import Tree

_REUSED_BYTES = 31 * 2**20
_Result = TypeVar("_Result")

Placed = Mapping[tuple[Component, str], Function]
"""What stands in for graph functions, by their component and name."""


class Snapshot(NamedTuple):
    """The values and counts at some moment."""

    on_host: Values
    on_device: Values
    counts: dict[str, int]


class _Side(Frame):
    """A frame on the host or on the backend. A value crosses over when the other side needs it.

    A storage is changed in place, so it moves, and leaves no copy behind.
    """

    def __init__(self, executor: "Executor", on_host: bool, mode: Mode) -> None:
        self.backend, self.on_host = executor.backend, on_host or executor.backend is executor.numpy
        sides = executor.on_host, executor.on_device
        values, self.other = sides if self.on_host else reversed(sides)
        primitives = (executor.numpy if self.on_host else self.backend).primitives
        super().__init__(primitives, values, mode, executor.host, executor.precision)
        self.copies.append(self.other)

    def load(self, variable: Variable) -> Native:
        if isinstance(variable, Storage):
            return self._move(variable)
        bring = self.backend.to_host if self.on_host else self.primitives["constant"]
        return bring(self.other[variable])

    def _move(self, storage: Storage) -> Native:
        table = self.other.get(storage)
        if not self.on_host:
            table = self.backend.store(
                np.asarray(storage.allocate(False) if table is None else table)
            )
        elif table is None:
            table = storage.allocate()
        else:
            table = storage.from_array(np.require(self.backend.to_host(table), requirements="W"))
        self.other.pop(storage, None)
        return table


def _assign(unit: Variable, values: Values) -> None:
    """Assign a unit of storage once, however many of its members have new values."""
    members = [values.get(member, member.value) for member in unit.members]
    unit.assign(ops.pack(members) if members else values[unit])


class Executor:
    """Holds the values of a graph's variables and runs its entry points.

    But for storages, values are never changed in place. So the host and the backend can share
    memory, and a snapshot costs no copy.
    """

    def __init__(
        self,
        graph: Graph,
        backend: str = "numpy",
        device: Device = "cpu",
        precision: Precision = "float32",
    ) -> None:
        self.graph, self.numpy = graph, load_backend("numpy")
        self.backend: Backend = choose_backend(graph, backend, device)
        self.precision = choose_precision(self.backend, precision)
        """The one in effect, also on the host."""
        # Once a block this large has been freed, glibc keeps smaller ones for reuse. Else the
        # temporaries of each update go back to the system, and their pages fault in again.
        np.empty(_REUSED_BYTES, np.uint8)
        self.host = Host(graph.seed)
        self.on_host: Values = dict(graph.initial_values)
        self.on_device: Values = {}
        self._host_frame = _Side(self, True, "evaluate")
        self._functions: dict[tuple[Hashable, ...], Function] = {}

    def function(
        self, name: str, *, on_host: bool = False, repeated: bool = False, rows: int = 1
    ) -> Function:
        """An entry point as a function of NumPy arrays.

        `on_host` runs it on NumPy, with the current values, whatever the backend. With `repeated`,
        arguments and results have one more leading axis, and one call runs along all of it.
        `rows` is the batch size to expect.
        """
        entry, backend = self.graph.entry_points[name], self.backend
        is_large = on_host and rows * entry.products > MIN_THREADED_PRODUCTS
        is_guest = is_large and backend is not self.numpy
        if (key := (name, on_host, repeated, is_guest)) not in self._functions:
            frame = _Side(self, on_host, entry.mode)
            bind = backend.bind_repeated if repeated else backend.bind
            function = HostFunction(entry.function, frame) if on_host else bind(entry, frame)
            self._functions[key] = on_one_thread(function) if is_guest else function
        return self._functions[key]

    def replicated(self, name: str, count: int, *, repeated: bool = False) -> Function:
        """An entry point whose arguments and results have a leading axis of `count` replicas.

        With `repeated`, there is one more axis before that.
        """
        entry = self.graph.entry_points[name]
        if (key := (name, count)) not in self._functions:
            frame = _Side(self, False, entry.mode)
            self._functions[key] = self.backend.bind_replicated(entry, frame, count)
        return in_turn(self._functions[key]) if repeated else self._functions[key]

    def in_stages(self, function: Function, mode: Mode, placed: Placed) -> Function:
        """Run a plain function on the host, and each graph function that it calls as one stage.

        A stage runs on the host too, unless `placed` has something in its place.
        """
        frame = _Side(self, True, mode)

        def run(
            component: Component,
            name: str,
            body: Callable[..., Tree],
            arguments: tuple[Tree, ...],
            options: dict[str, Tree],
        ) -> Tree:
            if options:
                return _Side(self, True, mode).run(lambda: body(component, *arguments, **options))
            if (stage := placed.get(key := (component, name)) or self._functions.get(key)) is None:
                own = functools.partial(body, component)
                stage = self._functions[key] = HostFunction(own, _Side(self, True, mode))
            return stage(*arguments)

        frame.intercept = run
        return functools.partial(frame.run, function)

    def forget_traces(self, name: str | None = None) -> None:
        """Trace an entry point anew from now on, or all of them, as when a storage has changed."""
        self._functions = {
            key: x for key, x in self._functions.items() if name not in (None, key[0])
        }

    def get(self, variables: Iterable[Variable]) -> dict[str, np.ndarray]:
        """Copies of the variables' values, by path."""
        return self._host_frame.run(lambda: {v.path: np.array(v.value) for v in variables})

    def set(self, values: Mapping[str, ArrayLike]) -> None:
        """Set variables by path. If any path or value is wrong, none is set."""
        checked = {}
        for path, value in values.items():
            if (variable := self.graph.variables.get(path)) is None:
                raise DataError(unknown("variable", path, self.graph.variables))
            array = checked[variable] = np.array(value, variable.dtype)
            if array.shape != variable.shape:
                raise DataError(f"{path} has shape {variable.shape}, got {array.shape}")
            if not np.isfinite(array).all():
                raise DataError(f"the value for {path} holds NaN or infinity")
        for unit in stored(checked):
            self._host_frame.run(_assign, unit, checked)

    def clear(self, variables: Iterable[Variable]) -> None:
        """Put variables and storages back as they were at the start."""
        for variable in variables:
            self.on_device.pop(variable, None)
            self.on_host.pop(variable, None)
            if not isinstance(variable, Storage):
                self.on_host[variable] = self.graph.initial_values[variable]

    def call_on_host(self, function: Callable[..., _Result], *arguments: Tree) -> _Result:
        """Run any graph function on NumPy, in evaluation, with the current values."""
        return self._host_frame.run(function, *arguments)

    def get_state(self) -> dict[str, Any]:
        """All variables, storages, counters and random streams.

        The storages are views, which are valid until the next entry point is called.
        """
        return self.host.get_state() | {
            "variables": self.get(self.graph.variables.values()),
            "storages": self.call_on_host(lambda: save_storages(self.graph.storages)),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.set(state["variables"])
        self.host.set_state(state)
        self.call_on_host(lambda: load_storages(self.graph.storages, state["storages"]))

    def snapshot(self) -> Snapshot:
        """The current values, for `restore`."""
        return Snapshot(self.on_host.copy(), self.on_device.copy(), self.host.counts.copy())

    def restore(self, snapshot: Snapshot, variables: Iterable[Variable]) -> None:
        """Undo what was assigned to some variables since a snapshot, and all counting."""
        sides = (self.on_host, snapshot.on_host), (self.on_device, snapshot.on_device)
        for unit in stored(variables):
            for values, earlier in sides:
                for variable in (unit, *unit.members):
                    values.pop(variable, None)
                if unit in earlier:
                    values[unit] = earlier[unit]
        self.host.counts.clear()
        self.host.counts.update(snapshot.counts)
