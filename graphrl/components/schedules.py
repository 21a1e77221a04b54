"""Numbers that change with the environment steps taken."""

import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator

from graphrl import ops
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spec import Spec
from graphrl.tensor import Native

_PERCENTAGE = r"^\d*\.?\d+ ?%$"
_GROWTH = 1.5
_SHORT_RUN, _LONG_RUN = 100_000, 1_000_000


class Span(NamedTuple):
    """The length of the run that schedules follow."""

    steps: int
    is_fixed: bool = False
    """Within `train`, the end is known. Steps that overshoot it do not start a longer run."""

    def at(self, steps: int) -> int:
        """The length after so many steps. A run that goes past its end grows by half."""
        length = self.steps
        while length < steps and not self.is_fixed:
            length = int(_GROWTH * length) + 1
        return length

    def reaching(self, start: int, end: int) -> int:
        """The length for training from `start` to `end`.

        It grows by half at least. Else short calls would each stay at the schedules' very end.
        """
        return self.steps if end <= self.steps else max(end, int(_GROWTH * start))


class Schedule(Component, type=None):
    """A number for each environment step. In a spec, a plain number is a constant schedule."""

    run_span: ClassVar[Span] = Span(100_000)
    """State, not a field: see `set_span`."""

    def inherit(self, original: Self, root: Spec) -> None:
        span, run = original.run_span, getattr(root, "run", None)
        set_span([self], span if run is None or span.is_fixed else Span(run.steps))

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"type": "constant", "value": value} if isinstance(value, (int, float)) else value

    def at(self, steps: int) -> float:
        """The value after so many environment steps."""
        raise NotImplementedError

    def ends(self) -> tuple[float, ...]:
        """The first and the last value, between which all others lie."""
        return self.at(0), self.at(2**62)

    def is_zero(self) -> bool:
        """Whether it is known to be zero throughout, so that what it weighs can be left out."""
        return False

    @graph_fn
    def now(self) -> Tensor:
        """The current value inside a graph. Its changes cause no retracing."""
        return ops.feed(lambda host: self.at(host.run_steps))


def set_span(parts: Iterable[Spec], span: Span) -> None:
    """Tell the schedules among some components how long the run is. Their clones keep that."""
    for part in parts:
        if isinstance(part, Schedule):
            vars(part)["run_span"] = span


def _within(low: float, high: float) -> Callable[[Schedule], Schedule]:
    def check(schedule: Schedule) -> Schedule:
        if not all(low <= value <= high for value in schedule.ends()):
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
    def now(self) -> Native:
        """A Python number, which serves as a scalar."""
        return self.value


@functools.lru_cache
def _share_of(percentage: str, steps: int) -> int:
    return max(1, round(float(percentage[:-1]) / 100 * steps))


class _Transition(Schedule, type=None):
    start: float
    """The value at step 0."""
    end: float
    """The value from `steps` on."""
    steps: PositiveInt | Annotated[str, Field(pattern=_PERCENTAGE)] = "100%"
    """How long the change takes: environment steps, or a share of the run such as "20%"."""

    @field_validator("steps", mode="before")
    @classmethod
    def _text_is_a_percentage(cls, steps: Any) -> Any:
        if isinstance(steps, str) and not re.match(_PERCENTAGE, steps):
            raise ValueError('should be a number of steps, or a share of the run such as "20%"')
        return steps

    def at(self, steps: int) -> float:
        length = self.steps
        if isinstance(length, str):
            length = _share_of(length, self.run_span.at(steps))
        return self.between(steps / length) if steps < length else self.end

    def ends(self) -> tuple[float, float]:
        return self.start, self.end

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


class ByRunLength(Schedule):
    """One schedule for runs up to 100,000 steps, another from 1,000,000, and a blend between."""

    short: Schedule
    """The schedule of a short run."""
    long: Schedule
    """The schedule of a long run."""

    def at(self, steps: int) -> float:
        length = min(max(self.run_span.at(steps), _SHORT_RUN), _LONG_RUN)
        share = math.log(length / _SHORT_RUN, _LONG_RUN / _SHORT_RUN)
        return (1 - share) * self.short.at(steps) + share * self.long.at(steps)

    def ends(self) -> tuple[float, ...]:
        return *self.short.ends(), *self.long.ends()
