"""Finding run folders, and grouping those that differ only in seed."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from graphrl.agents.checkpoints import Folder
from graphrl.algorithms import Algorithm
from graphrl.errors import DataError, SpecError
from graphrl.experiments.naming import names_of
from graphrl.notices import notice
from graphrl.runs.metrics import METRICS_FILE
from graphrl.spec_files import SPEC_FILE, upgraded

T = TypeVar("T")
Folders = Folder | Iterable[Folder]

_WITHOUT_EFFECT = {
    "run": ("log_every_steps", "log_info", "checkpoint_every_seconds"),
    "execution": ("address",),
}


class Setting(NamedTuple):
    """The runs of one spec."""

    name: str
    spec: dict[str, Any]
    runs: dict[int, Path]
    """By seed, in order."""


class _Run(NamedTuple):
    folder: Path
    seed: int


def comparable(spec: dict[str, Any]) -> dict[str, Any]:
    """A spec without its seed, and without the keys that leave what a run learns as it is."""
    blocks = {name: spec[name] | dict.fromkeys(keys) for name, keys in _WITHOUT_EFFECT.items()}
    return spec | blocks | {"run": blocks["run"] | {"seed": None}}


def stored_spec(folder: Path) -> dict[str, Any]:
    """A run's spec, as data."""
    try:
        spec = upgraded(dict(json.loads((folder / SPEC_FILE).read_bytes())))
        comparable(spec), int(spec["run"]["seed"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder / SPEC_FILE} cannot be read: {error!r}") from error
    return spec


def with_new_keys(spec: dict[str, Any]) -> dict[str, Any]:
    """A stored spec with the defaults of the keys that came after its release."""
    with contextlib.suppress(SpecError):  # The user's own components need not be imported.
        return json.loads(json.dumps(Algorithm.from_spec(spec).to_spec()))
    return spec


def _natural_order(name: str) -> list[str | float]:
    """A key that puts 9 before 10."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _runs_below(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        folders.sort(key=_natural_order)
        if METRICS_FILE in files and SPEC_FILE in files:
            yield Path(place)


def _find_runs(folders: Folders) -> list[Path]:
    """The runs in and below some folders, each once."""
    found: dict[Path, Path] = {}
    for folder in [folders] if isinstance(folders, (str, os.PathLike)) else folders:
        if not (runs := list(_runs_below(Path(folder)))):
            raise DataError(f"there is no run in {folder}")
        for run in runs:
            found.setdefault(run.resolve(), run)
    if not found:
        raise DataError("name at least one folder of runs")
    return list(found.values())


def read_runs(folders: Folders, read: Callable[[Path], T]) -> dict[Path, T]:
    """Something from each run in and below some folders. Those that lack it are named."""
    found, problems = {}, []
    for run in _find_runs(folders):
        try:
            found[run] = read(run)
        except DataError as error:
            problems.append(error)
    if not found:
        raise problems[0]
    for problem in problems:
        notice(f"left out: {problem}")
    return found


def _experiments(runs: list[_Run]) -> list[dict[int, Path]]:
    """One spec's runs by seed. Where seeds repeat, each parent folder is another experiment.

    Such runs differ in something outside the spec, such as the backend or the first weights.
    """
    repeats = len({run.seed for run in runs}) < len(runs)
    found: dict[Path | None, dict[int, Path]] = {}
    for folder, seed in sorted(runs, key=lambda run: run.seed):
        first = found.setdefault(folder.parent if repeats else None, {}).setdefault(seed, folder)
        if first != folder:
            notice(f"{folder} is left out, as it has the spec and the seed of {first}")
    return list(found.values())


def _place(runs: dict[int, Path]) -> Path:
    """The nearest folder that holds all these runs."""
    return Path(os.path.commonpath([os.path.abspath(run) for run in runs.values()]))


def settings_of(folders: Sequence[Path]) -> list[Setting]:
    """Named by the keys in which they differ, and by their folders where that is not enough."""
    filled: dict[str, str] = {}
    groups: dict[str, list[_Run]] = {}
    for folder in folders:
        spec = stored_spec(folder)
        if (text := json.dumps(comparable(spec))) not in filled:
            filled[text] = json.dumps(comparable(with_new_keys(spec)))
        groups.setdefault(filled[text], []).append(_Run(folder, spec["run"]["seed"]))
    found = [
        (json.loads(text), runs) for text, group in groups.items() for runs in _experiments(group)
    ]
    names = names_of([spec for spec, _ in found])
    counts, places = collections.Counter(names), [_place(runs) for _, runs in found]
    root = os.path.commonpath([place.parent for place in places])
    settings = []
    for name, place, (spec, runs) in zip(names, places, found, strict=True):
        if not name or counts[name] > 1:
            name = f"{place.relative_to(root).as_posix()} {name}".rstrip()
        settings.append(Setting(name, spec, runs))
    return settings
