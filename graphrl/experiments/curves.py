"""Learning curves."""

from pathlib import Path

import numpy as np

from graphrl.agents.checkpoints import Folder
from graphrl.errors import DataError, import_extra
from graphrl.experiments.settings import Folders, read_runs, settings_of
from graphrl.experiments.statistics import Estimate, interquartile_mean
from graphrl.runs.metrics import read_metrics
from graphrl.runs.plots import PLAIN_TEXT, save_figure
from graphrl.spec import unknown

_POINTS = 60
_COLORS = 10
_LINE_STYLES = ("-", "--", ":", "-.")
_LEGEND_ROW_INCHES = 0.22

Curve = tuple[np.ndarray, np.ndarray]
"""Steps, and a value at each."""


def _curve(run: Path, metric: str) -> Curve:
    rows = read_metrics(run)
    if not (points := [(row["steps"], row[metric]) for row in rows if metric in row]):
        names = {name for row in rows for name in row}
        raise DataError(f"{run}: {unknown('metric', metric, names) if names else 'no metrics yet'}")
    steps, values = np.array(points, float).T
    return steps, values


def _smoothed(curve: Curve, grid: np.ndarray) -> np.ndarray:
    """The mean of the points around each place of the grid, or else the line between them."""
    steps, values = curve
    nearest = np.abs(np.interp(steps, grid, np.arange(len(grid)))).round().astype(int)
    inside = steps <= grid[-1]
    counts, sums = (np.bincount(nearest[inside], w, len(grid)) for w in (None, values[inside]))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.interp(grid, steps, values))


def _band(curves: list[Curve]) -> tuple[np.ndarray, Estimate]:
    """Steps that all the runs have reached, and the estimate at each."""
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    count = min(_POINTS, max(len(steps[steps <= last]) for steps, _ in curves))
    grid = np.linspace(first, max(first, last), count)
    return grid, interquartile_mean([_smoothed(curve, grid) for curve in curves])


def plot(folders: Folders, out: Folder = "curves.png", *, metric: str = "episode_return") -> None:
    """Draw each setting's interquartile mean over its seeds, in a band for the 95% interval.

    Args:
        folders: A folder, or several. All runs in and below them are drawn, finished or not.
        out: The picture's file. Its ending names the format, such as PNG, SVG or PDF.
        metric: A key of the runs' metrics.
    """
    matplotlib = import_extra("matplotlib", "plot")
    curves = read_runs(folders, lambda run: _curve(run, metric))
    settings = settings_of(list(curves))
    with matplotlib.rc_context(PLAIN_TEXT):
        size = 7, 4 + _LEGEND_ROW_INCHES * len(settings)
        figure = import_extra("matplotlib.figure", "plot").Figure(size, layout="constrained")
        axes, lines, labels = figure.subplots(), [], []
        for number, (name, _, runs) in enumerate(settings):
            grid, estimate = _band([curves[run] for run in runs.values()])
            style = _LINE_STYLES[number // _COLORS % len(_LINE_STYLES)]
            marker = "o" if len(grid) < 10 else ""
            lines += axes.plot(grid, estimate.iqm, linestyle=style, marker=marker)
            color = lines[-1].get_color()
            axes.fill_between(grid, estimate.low, estimate.high, color=color, alpha=0.2, lw=0)
            if len(grid) == 1:  # A band would have no width.
                axes.vlines(grid, estimate.low, estimate.high, color, alpha=0.4, lw=8)
            labels.append(name if len(runs) == 1 else f"{name} ({len(runs)} runs)")
        axes.set(xlabel="Environment steps", ylabel=metric.replace("_", " ").capitalize())
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.grid(alpha=0.3)
        figure.legend(lines, labels, loc="outside lower center", frameon=False)
        save_figure(figure, Path(out))
