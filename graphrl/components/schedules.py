"""Numbers that change with the environment steps taken."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, PositiveFloat, PositiveInt

from graphrl import ops
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor


class Schedule(Component, type=None):
    """A number for each environment step. In a spec, a plain number is a constant schedule."""

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"type": "constant", "value": value} if isinstance(value, (int, float)) else value

    def at(self, steps: int) -> float:
        """The value after so many environment steps."""
        raise NotImplementedError

    def is_zero(self) -> bool:
        """Whether it is known to be zero throughout, so that what it weighs can be left out."""
        return False

    @graph_fn
    def now(self) -> Tensor:
        """The current value inside a graph. Its changes cause no retracing."""
        return ops.feed(lambda host: self.at(host.steps))


def _within(low: float, high: float) -> Callable[[Schedule], Schedule]:
    def check(schedule: Schedule) -> Schedule:
        if not all(low <= schedule.at(steps) <= high for steps in (0, 2**62)):
            raise ValueError(f"should stay between {low} and {high}")
        return schedule

    return check


FractionSchedule = Annotated[Schedule, AfterValidator(_within(0, 1))]
NonNegativeSchedule = Annotated[Schedule, AfterValidator(_within(0, float("inf")))]


class Constant(Schedule):
    """The same value throughout."""

    value: float
    """The value."""

    def at(self, steps: int) -> float:
        return self.value

    def is_zero(self) -> bool:
        return self.value == 0

    @graph_fn
    def now(self) -> Tensor:
        return self.value


class _Transition(Schedule, type=None):
    start: float
    """The value at step 0."""
    end: float
    """The value from `steps` on."""
    steps: PositiveInt
    """How many environment steps the change takes."""

    def at(self, steps: int) -> float:
        return self.between(steps / self.steps) if steps < self.steps else self.end

    def between(self, progress: float) -> float:
        raise NotImplementedError


class Linear(_Transition):
    """A straight line from `start` to `end`."""

    def between(self, progress: float) -> float:
        return self.start + (self.end - self.start) * progress


class Polynomial(_Transition):
    """end + (start - end) * (1 - progress) ** power."""

    power: PositiveFloat = 2.0
    """Above 1, most of the change comes early."""

    def between(self, progress: float) -> float:
        return self.end + (self.start - self.end) * float((1 - progress) ** self.power)


class Exponential(_Transition):
    """From `start` to `end` by the same factor each step."""

    start: PositiveFloat
    """The value at step 0."""
    end: PositiveFloat
    """The value from `steps` on."""

    def between(self, progress: float) -> float:
        return self.start * float((self.end / self.start) ** progress)
