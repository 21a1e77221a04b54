"""Learning curves."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphrl import storage
from graphrl.errors import DataError, import_extra
from graphrl.runs.metrics import METRICS_FILE, read_metrics
from graphrl.spec import unknown
from graphrl.spec_files import SPEC_FILE

_POINTS = 60
PLAIN_TEXT = {"text.parse_math": False}

Curve = tuple[np.ndarray, np.ndarray]
"""Steps, and a value at each."""


def save_figure(figure: Any, path: Path) -> None:
    """Write a picture in the format that the file's ending names."""
    try:
        with storage.replacing(path) as draft:
            figure.savefig(draft, dpi=110, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise DataError(f"cannot write {path}: {error}") from error


def _smoothed(curve: Curve, grid: np.ndarray) -> np.ndarray:
    """The mean of the points around each place of the grid, or else the line between them."""
    steps, values = curve
    nearest = np.abs(np.interp(steps, grid, np.arange(len(grid)))).round().astype(int)
    inside = steps <= grid[-1]
    counts, sums = (np.bincount(nearest[inside], w, len(grid)) for w in (None, values[inside]))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.interp(grid, steps, values))


def draw_curves(groups: Mapping[str, Sequence[Curve]], metric: str, path: Path) -> None:
    """A line for each group's median, with a band from its lowest run to its highest."""
    matplotlib = import_extra("matplotlib", "plot")
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = import_extra("matplotlib.figure", "plot").Figure((7, 4), layout="constrained")
        axes, lines, labels = figure.subplots(), [], []
        for name, curves in groups.items():
            first, last = max(c[0][0] for c in curves), min(c[0][-1] for c in curves)
            grid = np.linspace(
                first, max(first, last), min(_POINTS, max(len(c[0]) for c in curves))
            )
            values = np.array([_smoothed(curve, grid) for curve in curves])
            lines += axes.plot(grid, np.median(values, 0), marker="o" if len(grid) < 10 else "")
            axes.fill_between(
                grid, values.min(0), values.max(0), color=lines[-1].get_color(), alpha=0.2
            )
            labels.append(name if len(curves) == 1 else f"{name} ({len(curves)} runs)")
        axes.set(xlabel="Environment steps", ylabel=metric.replace("_", " ").capitalize())
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.grid(alpha=0.3)
        axes.legend(lines, labels)
        save_figure(figure, path)


def _settings(folder: Path) -> str:
    """A run's spec without what may differ between the seeds of one experiment."""
    try:
        spec = json.loads((folder / SPEC_FILE).read_bytes())
        return json.dumps(spec | {"run": spec["run"] | {"seed": None, "steps": None}})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder / SPEC_FILE} cannot be read: {error}") from error


def plot_runs(folders: Sequence[Path], metric: str, path: Path) -> None:
    """Plot the runs in and below some folders. Runs that differ only in seed share a band."""
    found = [file.parent for folder in folders for file in sorted(folder.rglob(METRICS_FILE))]
    if empty := [
        folder for folder in folders if not any(run.is_relative_to(folder) for run in found)
    ]:
        raise DataError(f"there is no run in {empty[0]}")
    experiments: dict[str, dict[Path, Curve]] = {}
    for run in found:
        rows = read_metrics(run)
        if not (points := [(row["steps"], row[metric]) for row in rows if metric in row]):
            names = {name for row in rows for name in row}
            raise DataError(
                f"{run}: {unknown('metric', metric, names) if names else 'no metrics yet'}"
            )
        steps, values = np.array(points, float).T
        experiments.setdefault(_settings(run), {})[run] = steps, values
    groups: dict[str, list[Curve]] = {}
    for runs in experiments.values():
        first = next(iter(runs))
        groups[str(first) if first.name in groups else first.name] = list(runs.values())
    draw_curves(groups, metric, path)
