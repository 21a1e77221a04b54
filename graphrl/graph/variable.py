"""Handles to state. The values themselves belong to the executor that runs the graph."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphrl import ops
from graphrl.errors import BuildError
from graphrl.host import Host
from graphrl.ops import Tensor
from graphrl.tensor import Native

Initializer = Callable[[tuple[int, ...], np.random.Generator], np.ndarray]

_current = ops.active.get


class Variable:
    """A tensor that lasts between calls: a weight, a running statistic or a counter."""

    members: Sequence["Variable"] = ()
    in_use = True

    def __init__(
        self,
        shape: Sequence[int],
        initializer: Initializer | np.ndarray | float = 0.0,
        *,
        trainable: bool = True,
        dtype: str = "float32",
    ) -> None:
        self.shape = tuple(int(size) for size in shape)
        self.size = math.prod(self.shape)
        self.initializer, self.trainable, self.dtype = initializer, trainable, dtype
        self.path = ""
        self.pack: Pack | None = None

    @property
    def value(self) -> Tensor:
        """The current value. Valid inside a graph function."""
        frame = _current()
        value = frame.values.get(self)
        return frame.read(self) if value is None else value

    def assign(self, value: Tensor) -> None:
        """Replace the value. Tensors that were read earlier keep theirs."""
        _current().write(self, value)

    def initial_value(self, rng: np.random.Generator) -> np.ndarray:
        """A fresh array for the start of a run."""
        start = (
            self.initializer(self.shape, rng) if callable(self.initializer) else self.initializer
        )
        return np.full(self.shape, start, self.dtype)

    def __repr__(self) -> str:
        return f"Variable({self.path!r}, {self.shape})"


class Pack(Variable):
    """Variables stored as one flat vector, so that an optimizer steps all in a few operations."""

    def __init__(self, members: Sequence[Variable]) -> None:
        self.members = members
        self.shapes = [member.shape for member in members]
        self.sizes = [member.size for member in members]
        super().__init__((sum(self.sizes),), trainable=False)
        for member in members:
            member.pack = self


def pack_of(members: list[Variable]) -> Pack:
    """The pack of exactly these variables. The first request must come while the graph is built."""
    pack = members[0].pack
    if pack is not None and pack.members == members:
        return pack
    if taken := [variable.path for variable in members if variable.pack]:
        raise BuildError(f"{taken[0]} is already among another component's parameters")
    return _current().pack(members)


def stored(variables: Iterable[Variable]) -> list[Variable]:
    """The units of storage that hold these variables."""
    return list(dict.fromkeys(v.pack or v for v in variables if v.in_use))


class Counter:
    """A count that is kept on the host, so that a backend spends no operations on it.

    The host cannot know which way a branch goes. So a counter that is used inside `ops.cond` or
    `ops.while_loop` is kept in a variable, and its functions are given a float64 tensor.
    """

    def __init__(self) -> None:
        self.path = ""
        self.variable: Variable | None = None

    def increment(self, function: Callable[[int], float]) -> Tensor:
        """Add one, and return a function of the new count as a scalar."""
        if (variable := _current().variable_of(self)) is not None:
            variable.assign(variable.value + 1)
            return self.read(function)

        def count(host: Host) -> float:
            host.counts[self.path] = number = host.counts.get(self.path, 0) + 1
            return function(number)

        return ops.feed(count)

    def read(self, function: Callable[[int], float]) -> Tensor:
        """A function of the count, as a scalar."""
        if (variable := _current().variable_of(self)) is not None:
            count: Native = ops.cast(variable.value, "float64")  # The function does arithmetic.
            value: Native = function(count)
            return ops.cast(value, "float32")
        return ops.feed(lambda host: function(host.counts.get(self.path, 0)))
