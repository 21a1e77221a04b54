"""Drawing a graph without cycles as rows of boxes, from top to bottom."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphrl.errors import import_extra
from graphrl.runs.plots import PLAIN_TEXT, save_figure

if TYPE_CHECKING:
    import networkx

_ROW, _HEIGHT, _GAP, _CHARACTER = 0.64, 0.38, 0.2, 0.066  # In inches.
_SWEEPS = 4
_LINE = {"color": "#555555", "linewidth": 0.8}


@dataclass(frozen=True, eq=False)
class Box:
    """A node. One without a title is where a long arrow passes through a row."""

    title: str = ""
    detail: str = ""
    color: str = ""

    @property
    def width(self) -> float:
        """In inches."""
        return _CHARACTER * max(len(self.title), len(self.detail)) + _GAP * bool(self.title)


def _in_rows(chart: "networkx.DiGraph[Box]") -> tuple["networkx.DiGraph[Box]", list[list[Box]]]:
    """The arrows that no longer path implies, cut so that each spans one row; and the rows."""
    import networkx

    rank = {box: number for number, box in enumerate(chart)}
    rows = [sorted(row, key=rank.__getitem__) for row in networkx.topological_generations(chart)]
    row_of = {box: number for number, row in enumerate(rows) for box in row}
    arrows: networkx.DiGraph[Box] = networkx.DiGraph()
    arrows.add_nodes_from(chart)
    needed = networkx.transitive_reduction(chart)
    for start, end in (edge for edge in chart.edges if needed.has_edge(*edge)):
        between = rows[row_of[start] + 1 : row_of[end]]
        for row in between:
            row.append(Box())
        networkx.add_path(arrows, [start, *(row[-1] for row in between), end])
    return arrows, rows


def _side_by_side(row: list[Box], wanted: list[float]) -> dict[Box, float]:
    """The middle of each box: in the order of where they are wanted, and near there."""
    places, edge = {}, -np.inf
    for index in np.argsort(wanted, kind="stable"):
        box = row[index]
        places[box] = max(wanted[index], edge + box.width / 2)
        edge = places[box] + box.width / 2 + _GAP
    shift = float(np.mean([*places.values()]) - np.mean(wanted))
    return {box: place - shift for box, place in places.items()}


def _places(arrows: "networkx.DiGraph[Box]", rows: list[list[Box]]) -> dict[Box, float]:
    """Move each box towards the mean of its neighbours, row by row (Sugiyama et al. 1981)."""
    places = dict.fromkeys(arrows, 0.0)
    down, up = (rows, arrows.pred), (rows[::-1], arrows.succ)
    for order, neighbours in [down, up] * _SWEEPS + [down]:
        for row in order:
            wanted = [np.mean([places[x] for x in neighbours[box] or [box]]) for box in row]
            places |= _side_by_side(row, [*map(float, wanted)])
    return places


def draw_flowchart(chart: "networkx.DiGraph[Box]", path: Path) -> None:
    """Write the picture. An arrow is left out where a longer path joins the same two boxes."""
    arrows, rows = _in_rows(chart)
    x = _places(arrows, rows)
    y = {box: _ROW * number for number, row in enumerate(rows) for box in row}
    left = min(x[box] - box.width / 2 for box in x) - _GAP
    right = max(x[box] + box.width / 2 for box in x) + _GAP
    height = _ROW * len(rows)
    with import_extra("matplotlib", "plot").rc_context(PLAIN_TEXT):
        figure = import_extra("matplotlib.figure", "plot").Figure((right - left, height))
        limits = {"xlim": (left, right), "ylim": (height - _ROW / 2, -_ROW / 2)}
        axes = figure.add_axes((0, 0, 1, 1), **limits)
        axes.axis("off")
        for box in itertools.chain(*rows):
            if not box.title:
                axes.plot([x[box]] * 2, [y[box] - _HEIGHT / 2, y[box] + _HEIGHT / 2], **_LINE)
                continue
            corner = x[box] - box.width / 2
            outline = {"color": box.color, "edgecolor": _LINE["color"], "linewidth": 0.7}
            axes.barh(y[box], box.width, _HEIGHT, corner, **outline)
            axes.text(x[box], y[box] - 0.02, box.title, ha="center", size=8.5)
            axes.text(x[box], y[box] + 0.13, box.detail, ha="center", size=7.5, color="#444444")
        for start, end in arrows.edges:
            tail = _towards(x[start], x[end], start.width), y[start] + _HEIGHT / 2
            head = _towards(x[end], x[start], end.width), y[end] - _HEIGHT / 2
            style = {"arrowstyle": "-|>" if end.title else "-", "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", head, tail, arrowprops=style | _LINE, size=8)
        save_figure(figure, path)


def _towards(middle: float, other: float, width: float) -> float:
    """Where an arrow meets a box: off its middle, so that several arrows stay apart."""
    return middle + 0.45 * width * float(np.tanh((other - middle) / 3))
