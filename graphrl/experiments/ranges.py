"""The values that a search may give to a key."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphrl.errors import SpecError
from graphrl.overrides import parse_values
from graphrl.spec import unknown

if TYPE_CHECKING:
    from optuna import Trial

_KINDS = ("linear", "log", "int", "logint")


class Interval(NamedTuple):
    """Numbers between two ends, both included."""

    kind: str
    low: float
    high: float

    def examples(self) -> Sequence[object]:
        """The values to check a spec with."""
        return [self.low, self.high]

    def suggest(self, trial: "Trial", key: str) -> object:
        """A trial's value."""
        log = self.kind.startswith("log")
        if self.kind.endswith("int"):
            return trial.suggest_int(key, int(self.low), int(self.high), log=log)
        return trial.suggest_float(key, self.low, self.high, log=log)


class Choices(NamedTuple):
    """Values of any kind. They are JSON text, as Optuna stores no lists or dicts."""

    texts: list[str]

    def examples(self) -> Sequence[object]:
        """The values to check a spec with."""
        return list(map(json.loads, self.texts))

    def suggest(self, trial: "Trial", key: str) -> object:
        """A trial's value."""
        return json.loads(trial.suggest_categorical(key, self.texts))


Range = Interval | Choices


def _interval(key: str, text: str) -> Interval:
    kind, *ends = text.split(":")
    if kind not in _KINDS:
        raise SpecError(f"--search {key}: {unknown('kind of range', kind, _KINDS)}")
    try:
        low, high = map(float, ends)
    except ValueError:
        raise SpecError(f"--search {key}: write {kind}:LOW:HIGH, not {text!r:.60}") from None
    if not -math.inf < low < high < math.inf:
        raise SpecError(f"--search {key}: needs finite ends, the lower first; got {text!r:.60}")
    if kind.startswith("log") and low <= 0:
        raise SpecError(f"--search {key}: a {kind} range must start above 0")
    if not kind.endswith("int"):
        return Interval(kind, low, high)
    if not (low.is_integer() and high.is_integer()):
        raise SpecError(f"--search {key}: the ends of {kind} ranges are whole numbers")
    return Interval(kind, int(low), int(high))


def parse_range(key: str, given: str | Sequence[object]) -> Range:
    """From text such as "log:1e-5:1e-2" or "32,64", or from a list of choices."""
    values = parse_values(given) if isinstance(given, str) else list(given)
    if isinstance(given, str) and len(values) == 1 and ":" in given:
        return _interval(key, given)
    if len(texts := list(dict.fromkeys(map(json.dumps, values)))) < 2:
        raise SpecError(
            f"--search {key}: give a range such as log:1e-5:1e-2, or choices such as A,B"
        )
    return Choices(texts)
