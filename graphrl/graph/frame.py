"""The context that a graph function runs in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from graphrl import ops, seeding
from graphrl.graph.variable import Variable
from graphrl.ops import Primitives, Shape, Tensor
from graphrl.tree import Tree

Mode = Literal["collect", "learn", "evaluate"]
Values = dict[Variable, Tensor]


class Draws:
    """The random numbers of one mode.

    Each kind is one flat stream that is used up in order. So a backend that draws as it goes and a
    backend that is fed a whole call's numbers at once get the same ones.
    """

    def __init__(self, seed: int, mode: Mode) -> None:
        kinds = ("uniform", "normal")
        self.generators = {kind: seeding.generator(seed, f"{mode}/{kind}") for kind in kinds}

    def __call__(self, kind: str, shape: Shape) -> np.ndarray:
        rng = self.generators[kind]
        return (rng.random if kind == "uniform" else rng.standard_normal)(tuple(shape), np.float32)


class Clock:
    """The environment step that schedules are read at."""

    steps = 0


class Frame(ops.Context):
    """The primitives, variable values and random numbers for calls of one entry point."""

    def __init__(
        self, primitives: Primitives, values: Values, mode: Mode, draws: Draws, clock: Clock
    ) -> None:
        self.primitives, self.values, self.mode = primitives, values, mode
        self.draws, self.clock = draws, clock
        self.builder = None
        self.untracked: Values | None = None
        """While a gradient is recorded, the plain values of the variables that it is taken by."""
        self.episode_state: dict[str, Tensor] = {}
        self.next_episode_state: dict[str, Tensor] = {}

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
            self.values.update(zip(pack.members, pack.cut(pack.value), strict=True))
        return self.values[variable]

    def load(self, variable: Variable) -> Tensor:
        """Fetch a value from where it is stored."""
        raise RuntimeError(f"{variable} was not used when the graph was built")

    def write(self, variable: Variable, value: Tensor) -> None:
        """Replace the value of a variable."""
        if (pack := variable.pack) is not None:
            parts = [value if member is variable else member.value for member in pack.members]
            variable, value = pack, pack.join(parts)
        if value is not self.values.get(variable):
            forget(self.values, variable)
            self.values[variable] = value

    def draw(self, kind: str, shape: Shape) -> Tensor:
        return self.primitives["constant"](self.draws(kind, shape))

    def scheduled(self, schedule: Callable[[int], float]) -> Tensor:
        return schedule(self.clock.steps)


def forget(values: Values, variable: Variable) -> None:
    """Drop a value that is out of date, and the views that were cut from it."""
    values.pop(variable, None)
    for member in variable.members:
        values.pop(member, None)


def mode() -> Mode:
    """Why the graph is running: to collect experience, to learn from it, or to evaluate."""
    return ops.active.get().mode  # type: ignore[no-any-return]


def with_episode_state(
    state: dict[str, Tensor], function: Callable[..., Tree], *arguments: Any
) -> tuple[Tree, dict[str, Tensor]]:
    """Call `function` from an episode state, which may be empty. Returns its result and new state."""
    frame = ops.active.get()
    outer = frame.episode_state, frame.next_episode_state
    frame.episode_state, frame.next_episode_state = state, {}
    try:
        return function(*arguments), frame.next_episode_state
    finally:
        frame.episode_state, frame.next_episode_state = outer


@contextmanager
def without_gradients() -> Iterator[None]:
    """Read variables as constants, so that no backward pass is prepared for them."""
    frame = ops.active.get()
    plain = frame.untracked or {}
    tracked = {variable: frame.values[variable] for variable in plain}
    frame.values.update(plain)
    try:
        yield
    finally:
        frame.values.update(tracked)
