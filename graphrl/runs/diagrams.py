"""Pictures of a built graph: the tree of components as text, and the dataflow as a drawing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphrl.agents import Agent
from graphrl.errors import import_extra
from graphrl.graph import Component
from graphrl.graph.graph import Call
from graphrl.runs.plots import PLAIN_TEXT, save_figure

_MAX_SPACES = 46
_ROW_INCHES = 0.42


def _kind(component: Component) -> str:
    kind = next(kind for kind in type(component).__mro__ if not kind.__name__.startswith("_"))
    return component.type_name or kind.__name__


def _short(spaces: list[str]) -> str:
    text = ", ".join(spaces)
    return text if len(text) <= _MAX_SPACES else text[: _MAX_SPACES - 3] + "..."


def component_tree(agent: Agent) -> str:
    """Each component of the graph, with its parameters and its first call's spaces."""
    graph = agent.graph
    first_calls: dict[Component, Call] = {}
    for entry in graph.entry_points.values():
        for call in entry.calls:
            first_calls.setdefault(call.component, call)
    used = {
        graph.paths[component] for component in first_calls if getattr(component, "steps", True)
    }
    by_path = {
        path: part
        for part, path in graph.paths.items()
        if any(p == path or p.startswith(f"{path}/") for p in used)
    }

    def children(parent: str) -> list[str]:
        below = [path for path in by_path if path and (not parent or path.startswith(f"{parent}/"))]
        return [path for path in below if not any(path.startswith(f"{other}/") for other in below)]

    def rows(parent: str, indent: str) -> Iterator[tuple[str, str, str]]:
        paths = children(parent)
        for path in paths:
            component, is_last = by_path[path], path == paths[-1]
            name = f"{indent}{'`-' if is_last else '|-'} {path.removeprefix(parent).lstrip('/')}"
            if path == "target":
                yield f"{name}: a copy of online", "", ""
                continue
            size = sum(variable.size for variable in component.variables() if variable.trainable)
            call = first_calls.get(component)
            flow = (
                f"{_short(call.inputs)} -> {_short(call.outputs)}" if call and call.outputs else ""
            )
            yield f"{name}: {_kind(component)}", f"{size:,}" if size else "", flow
            yield from rows(path, indent + ("   " if is_last else "|  "))

    table = [
        ("Component", "Parameters", "Spaces"),
        (_kind(agent.algorithm), f"{agent.parameter_count:,}", ""),
        *rows("", ""),
    ]
    width = max(len(row[0]) for row in table)
    return "\n".join(f"{name:<{width}}  {size:>10}  {flow}".rstrip() for name, size, flow in table)


def draw_dataflow(agent: Agent, entry: str, path: Path) -> None:
    """Draw an entry point's calls from top to bottom, with an arrow for each value handed on."""
    point = agent.graph.entry_points[entry]
    calls = [call for call in point.calls if call.is_innermost and call.inputs]
    rows: list[tuple[str, str, Any]] = [("inputs", _short(point.calls[0].inputs), ())]
    for call in calls:
        label = f"{call.node.removesuffix('.__call__')}  ({_kind(call.component)})"
        rows.append((label, _short(call.outputs), call.sources))
    if entry != "update":
        rows.append(("actions", _short(point.calls[0].outputs), point.output_sources))
    row_of = {call: row for row, call in enumerate([None, *calls])}
    trained = {row_of[c] for c in calls if any(v.trainable for v in c.component.variables())}
    matplotlib = import_extra("matplotlib", "plot")
    with matplotlib.rc_context(PLAIN_TEXT | {"font.size": 8.5}):
        figure = import_extra("matplotlib.figure", "plot").Figure(
            (8, 0.2 + _ROW_INCHES * len(rows))
        )
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(rows) - 0.3, -0.7))
        axes.axis("off")
        for row, (label, spaces, sources) in enumerate(rows):
            colour = "#cfe3f7" if row in trained else "#eeeeee"
            axes.barh(row, 0.44, 0.62, 0.2, color=colour, edgecolor="#555555", linewidth=0.7)
            axes.text(0.21, row, label, va="center")
            axes.text(0.65, row, spaces, va="center", color="#444444")
            for start in {row_of[source] for source in sources if source in row_of}:
                if start == row - 1:
                    ends, bend = ((0.42, row - 0.31), (0.42, start + 0.31)), 0.0
                else:
                    ends, bend = ((0.2, row), (0.2, start)), min(0.6, 6.5 / (row - start))
                arrow = {
                    "arrowstyle": "-|>",
                    "connectionstyle": f"arc3,rad={bend}",
                    "color": "#555555",
                    "shrinkA": 0,
                    "shrinkB": 0,
                    "linewidth": 0.8,
                }
                axes.annotate("", *ends, arrowprops=arrow)
        save_figure(figure, path)
