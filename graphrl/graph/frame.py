"""The context that a graph function runs in."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError
from graphrl.graph.episodes import StatesOfCall
from graphrl.graph.storage import Storage
from graphrl.graph.variable import Counter, Pack, Variable
from graphrl.host import SAMPLING, Host, Stream
from graphrl.ops import Primitives, Replica, Shape, Tensor
from graphrl.tensor import Native
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.graph.builder import Builder
    from graphrl.graph.component import Component

Mode = Literal["collect", "learn", "evaluate"]
Precision = Literal["float32", "bfloat16"]
Values = dict[Variable, Native]
Intercept = Callable[
    ["Component", str, Callable[..., Tree], tuple[Tree, ...], dict[str, Tree]], Tree
]
_Result = TypeVar("_Result")


class Loop(NamedTuple):
    """A loop whose count the host knows before the graph runs."""

    times: Callable[[Host], int]
    most: int
    """A bound on the body's runs in one whole call of the entry point."""
    proceeds: Callable[[Tree], Tensor]
    """Of the carry: the loop ends early where this is false."""
    writes: Sequence[Variable] | None = None
    """What the body assigns, if that is less than the entry point does."""
    steps: int = 0
    """How far each run of the body moves the host's count of steps."""


class Frame:
    """The primitives, variable values and host for calls of one entry point."""

    def __init__(
        self,
        primitives: Primitives,
        values: Values,
        mode: Mode,
        host: Host,
        precision: Precision = "float32",
    ) -> None:
        self.primitives, self.values, self.mode, self.host = primitives, values, mode, host
        self.precision = precision
        self.copies = [values]
        """Every place where a value is out of date once its variable is assigned."""
        self.intercept: Intercept | None = None
        """Takes over each call of a graph function, to build it or to run it elsewhere."""
        self.builder: Builder | None = None
        self.purpose: str | None = None
        """Names the random streams, in place of the mode."""
        self.all_true: Tensor | None = None
        """The latest tensor that is known to hold only true flags."""
        self.replica = Replica()
        self.untracked: Values | None = None
        """While a gradient is recorded, the plain values of the variables that it is taken by."""
        self.constant_depth = 0
        """How many `without_gradients` are open."""
        self.episodes: StatesOfCall | None = None

    def run(self, function: Callable[..., _Result], *arguments: Tree) -> _Result:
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
            if self.untracked is not None:  # A statistic, inside a loss.
                value = ops.stop_gradient(value)
            for values in self.copies:
                values.pop(variable, None)
                for member in variable.members:  # Views that were cut from the old value.
                    values.pop(member, None)
            self.values[variable] = value

    def scatter(self, storage: Storage, index: Tensor, rows: Tensor) -> None:
        """Change some rows of a storage, in place."""
        storage.value[index] = rows

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Tensor:
        """What a function of the host gives now."""
        value = function(self.host)
        return self.primitives["constant"](value) if isinstance(value, np.ndarray) else value

    def draw(self, stream: Stream, shape: tuple[int, ...]) -> Tensor:
        """The next numbers of a stream."""
        return self.primitives["constant"](self.host.draw(stream, shape))

    def repeat(self, loop: Loop, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        """Run `carry = body(carry)` as often as the host says. So the body may draw."""
        for _ in range(loop.times(self.host)):
            if loop.proceeds(carry):
                carry = body(carry)
            self.host.steps += loop.steps
        return carry

    def unless_spoilt(self, is_sound: Tensor, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        """`body(carry)`, which nearly always runs. If it is not sound, nothing changes."""
        return body(carry) if is_sound else carry

    def variable_of(self, counter: Counter) -> Variable | None:
        """The variable that holds a count, unless the host does."""
        return counter.variable

    def pack(self, members: Sequence[Variable]) -> Pack:
        """Store variables as one flat vector from now on."""
        return current_builder().pack(members)


def current_builder() -> "Builder":
    """The builder whose dry run this is."""
    if (builder := ops.active.get().builder) is None:
        raise BuildError("this can be done only while the graph is built")
    return builder


def rearrange(function: Callable[..., Tensor], values: Tree, *others: Tree) -> Tree:
    """Apply a function to each leaf that changes only its leading axes, so it keeps its space."""
    results = tree.map_leaves(function, values, *others)
    builder = ops.active.get().builder
    return results if builder is None else tree.map_leaves(builder.rearranged, results, values)


def stacked(values: Tensor) -> Tensor:
    """Mark a tensor as [copies, B, ...], so that messages and pictures show its axes as such."""
    builder = ops.active.get().builder
    return values if builder is None else builder.stacked(values)


def mode() -> Mode:
    """Why the graph is running: to collect experience, to learn from it, or to evaluate."""
    return ops.active.get().mode


def is_trained(variable: Variable) -> bool:
    """Whether this pass belongs to an update, and is one whose gradient trains the variable."""
    frame = ops.active.get()
    return (
        frame.mode == "learn" and variable in (frame.untracked or ()) and not frame.constant_depth
    )


def is_sampling() -> bool:
    """Whether a stochastic policy is to draw: while collecting, and if an evaluation asks."""
    frame = ops.active.get()
    return frame.mode == "collect" or frame.purpose == SAMPLING


@contextlib.contextmanager
def in_mode(mode: Mode, purpose: str | None = None) -> Iterator[None]:
    """Inside `with`, the graph runs in another mode. A `purpose` has random streams of its own."""
    frame = ops.active.get()
    outer, frame.mode, frame.purpose = (frame.mode, frame.purpose), mode, purpose
    try:
        yield
    finally:
        frame.mode, frame.purpose = outer


class without_gradients:
    """Inside `with`, variables are read as constants, so no backward pass is prepared for them."""

    def __enter__(self) -> None:
        frame = ops.active.get()
        self.values, plain = frame.values, frame.untracked or {}
        self.tracked = {variable: frame.values[variable] for variable in plain}
        frame.values.update(plain)
        frame.constant_depth += 1

    def __exit__(self, *error: object) -> None:
        self.values.update(self.tracked)
        ops.active.get().constant_depth -= 1
