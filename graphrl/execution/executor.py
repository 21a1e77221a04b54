"""The executor: one graph's state, and its entry points as functions, on one backend."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphrl import ops
from graphrl.errors import DataError
from graphrl.execution.backend import Backend, Function, in_turn
from graphrl.execution.choosing import Device, choose_backend, load_backend
from graphrl.execution.numpy.threads import MIN_THREADED_PRODUCTS, on_one_thread
from graphrl.execution.staging import stored
from graphrl.graph import Graph, Mode, Variable
from graphrl.graph.frame import Frame, Values, new_host
from graphrl.ops import Tensor
from graphrl.spec import unknown
from graphrl.tree import Tree

_REUSED_BYTES = 31 * 2**20


class _Side(Frame):
    """A frame on the host or on the backend. A value crosses over when the other side needs it."""

    other: Values
    bring: Callable[[Tensor], Tensor]

    def load(self, variable: Variable) -> Tensor:
        return self.bring(self.other[variable])


def _assign(unit: Variable, values: Values) -> None:
    """Assign a unit of storage once, however many of its members have new values."""
    members = [values.get(member, member.value) for member in unit.members]
    unit.assign(ops.pack(members) if members else values[unit])


class Executor:
    """Holds the values of a graph's variables and runs its entry points.

    Values are never changed in place. So the host and the backend can share memory, and a snapshot
    costs no copy.
    """

    def __init__(self, graph: Graph, backend: str = "numpy", device: Device = "cpu") -> None:
        self.graph, self._numpy = graph, load_backend("numpy")
        self.backend = choose_backend(graph, backend, device)
        # Once a block this large has been freed, glibc keeps smaller ones for reuse. Else the
        # temporaries of each update go back to the system, and their pages fault in again.
        np.empty(_REUSED_BYTES, np.uint8)
        self.host = new_host(graph.seed)
        self._on_host: Values = dict(graph.initial_values)
        self._on_device: Values = {}
        self._host_frame = self._frame(self._numpy, "evaluate")

    def function(
        self, name: str, *, on_host: bool = False, repeated: bool = False, rows: int = 1
    ) -> Function:
        """An entry point as a function of NumPy arrays.

        `on_host` runs it on NumPy, with the current values, whatever the backend. With `repeated`,
        arguments and results have one more leading axis, and one call runs along all of it.
        `rows` is the batch size to expect.
        """
        entry = self.graph.entry_points[name]
        backend = self._numpy if on_host else self.backend
        bind = backend.bind_repeated if repeated else backend.bind
        function = bind(entry, self._frame(backend, entry.mode))
        is_guest = backend is not self.backend and rows * entry.products > MIN_THREADED_PRODUCTS
        return on_one_thread(function) if is_guest else function

    def replicated(self, name: str, count: int, *, repeated: bool = False) -> Function:
        """An entry point whose arguments and results have a leading axis of `count` replicas.

        With `repeated`, there is one more axis before that.
        """
        entry = self.graph.entry_points[name]
        function = self.backend.bind_replicated(entry, self._frame(self.backend, entry.mode), count)
        return in_turn(function) if repeated else function

    def get(self, variables: Iterable[Variable]) -> dict[str, np.ndarray]:
        """Copies of the variables' values, by path."""
        return self._host_frame.run(lambda: {v.path: np.array(v.value) for v in variables})

    def set(self, values: Mapping[str, np.ndarray]) -> None:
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

    def call_on_host(self, function: Function, *arguments: Tree) -> Tree:
        """Run any graph function on NumPy, in evaluation, with the current values."""
        return self._host_frame.run(function, *arguments)

    def get_state(self) -> dict[str, Any]:
        """All variables, counters and random streams."""
        generators = {mode: rng.bit_generator.state for mode, rng in self.host.generators.items()}
        variables = self.get(self.graph.variables.values())
        return {"variables": variables, "counts": dict(self.host.counts), "generators": generators}

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`."""
        self.set(state["variables"])
        self.host.counts.update(state["counts"])
        for mode, rng in self.host.generators.items():
            rng.bit_generator.state = state["generators"][mode]

    def snapshot(self) -> tuple[dict[Any, Any], ...]:
        """The current values, for `restore`."""
        return self._on_host.copy(), self._on_device.copy(), self.host.counts.copy()

    def restore(self, snapshot: tuple[dict[Any, Any], ...]) -> None:
        """Undo all assignments since a snapshot."""
        stores: list[dict[Any, Any]] = [self._on_host, self._on_device, self.host.counts]
        for values, earlier in zip(stores, snapshot, strict=True):
            values.clear()
            values.update(earlier)

    def _frame(self, backend: Backend, mode: Mode) -> Frame:
        on_host = backend is self._numpy
        values, other = (
            (self._on_host, self._on_device) if on_host else (self._on_device, self._on_host)
        )
        frame = _Side(backend.primitives, values, mode, self.host)
        frame.other = other
        frame.copies.append(other)
        frame.bring = self.backend.to_host if on_host else backend.primitives["constant"]
        return frame
