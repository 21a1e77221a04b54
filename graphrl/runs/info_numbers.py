"""The numbers that a run logs from the last infos of its episodes."""

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphrl.errors import SpecError
from graphrl.notices import notice
from graphrl.spaces.codec import Info

_SUCCESS = "is_success"


class InfoNumbers:
    """Averages `is_success` and the named entries, each over the episodes that have it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._columns = {name: f"info/{name}" for name in names} | {_SUCCESS: "success_rate"}
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self._missing = set(names)

    def add(self, info: Info) -> None:
        """Take in one episode. A team's number is the mean of those in its agents' infos."""
        parts = [info, *(part for part in info.values() if isinstance(part, Mapping))]
        for name, column in self._columns.items():
            found = [info[name]] if name in info else [x[name] for x in parts if name in x]
            if numbers := [x for value in found for x in _finite_numbers(name, value)]:
                self._values[column].append(sum(numbers) / len(numbers))
                self._missing.discard(name)

    def take_means(self) -> dict[str, float]:
        """The means since the last call, by their names in the log."""
        means = {column: sum(values) / len(values) for column, values in self._values.items()}
        self._values.clear()
        return means

    def mention_missing(self) -> None:
        """Say which names no episode has had, as they may be misspelt."""
        if names := ", ".join(map(repr, sorted(self._missing))):
            notice(f"run.log_info: no episode ended with {names}")


def _finite_numbers(name: str, value: object) -> list[float]:
    try:
        numbers = np.asarray(value, float).ravel().tolist()
    except (TypeError, ValueError):
        if name == _SUCCESS:  # Nobody has asked for it.
            return []
        problem = f"the environment's {name!r} is not a number, but {value!r:.60}"
        raise SpecError(problem, ("run", "log_info")) from None
    return list(filter(math.isfinite, numbers))
