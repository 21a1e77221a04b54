"""The context that a graph function runs in."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np

from graphrl import ops, seeding
from graphrl.graph.episodes import Episodes
from graphrl.graph.variable import Variable
from graphrl.ops import Host, Primitives, Shape, Tensor
from graphrl.tree import Tree

Mode = Literal["collect", "learn", "evaluate"]
Values = dict[Variable, Tensor]


def new_host(seed: int) -> Host:
    """The host's side of a graph at the start of a run."""
    return Host({mode: seeding.generator(seed, mode) for mode in get_args(Mode)})


class Frame(ops.Context):
    """The primitives, variable values and host for calls of one entry point."""

    def __init__(self, primitives: Primitives, values: Values, mode: Mode, host: Host) -> None:
        self.primitives, self.values, self.mode, self.host = primitives, values, mode, host
        self.copies = [values]
        """Every place where a value is out of date once its variable is assigned."""
        self.builder = None
        self.untracked: Values | None = None
        """While a gradient is recorded, the plain values of the variables that it is taken by."""
        self.episodes: Episodes | None = None

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` with this frame active."""
        token = ops.active.set(self)
        try:
            return function(*arguments)
        finally:
            ops.active.reset(token)

    def read(self, variable: Variable) -> Tensor:
        """The value of a variable that is not at hand, which is then kept."""
        if variable.pack is None:
            self.values[variable] = self.load(variable)
        else:
            pack = variable.pack
            parts = ops.unpack(pack.value, pack.shapes, pack.sizes)
            self.values.update(zip(pack.members, parts, strict=True))
        return self.values[variable]

    def load(self, variable: Variable) -> Tensor:
        """Fetch a value from where it is stored."""
        raise RuntimeError(f"{variable} was not used when the graph was built")

    def write(self, variable: Variable, value: Tensor) -> None:
        """Replace the value of a variable."""
        if (pack := variable.pack) is not None:
            parts = [value if member is variable else member.value for member in pack.members]
            self.write(pack, ops.pack(parts))
        elif value is not self.values.get(variable):
            for values in self.copies:
                values.pop(variable, None)
                for member in variable.members:  # Views that were cut from the old value.
                    values.pop(member, None)
            self.values[variable] = value

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Tensor:
        value = function(self.host)
        return self.primitives["constant"](value) if isinstance(value, np.ndarray) else value


def mode() -> Mode:
    """Why the graph is running: to collect experience, to learn from it, or to evaluate."""
    return ops.active.get().mode


def building() -> bool:
    """Whether this is the builder's dry run."""
    return ops.active.get().builder is not None


def space_of(value: Tree) -> Any:
    """While building, the space of a value, without its batch and time ranks."""
    return ops.active.get().builder.space_of(value)


class without_gradients:
    """Inside `with`, variables are read as constants, so no backward pass is prepared for them."""

    def __enter__(self) -> None:
        frame = ops.active.get()
        self.values, plain = frame.values, frame.untracked or {}
        self.tracked = {variable: frame.values[variable] for variable in plain}
        frame.values.update(plain)

    def __exit__(self, *error: object) -> None:
        self.values.update(self.tracked)
