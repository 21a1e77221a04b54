"""Pictures of a built graph: the tree of components as text, and the dataflow as a drawing."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from graphrl.agents import Agent
from graphrl.algorithms import Algorithm
from graphrl.components import Exploration, Memory, Optimizer
from graphrl.graph import Component
from graphrl.graph.graph import Call
from graphrl.runs.flowchart import Box, draw_flowchart

if TYPE_CHECKING:
    import networkx

Part = Literal["all", "act", "update"]

_MAX_SPACES = 46
_ENTRY_POINTS = {
    "all": ("collect/start", "collect/act", "collect/observe", "update"),
    "act": ("collect/start", "collect/act"),
    "update": ("update",),
}
_OUTSIDE, _NETWORK, _OTHER = "#ffffff", "#cfe3f7", "#eeeeee"
_COLORS = {Exploration: "#fde7bd", Memory: "#d5ecd0", Optimizer: "#f5d3d3"}


def _kind(component: Component) -> str:
    kind = next(kind for kind in type(component).__mro__ if not kind.__name__.startswith("_"))
    return component.type_name or kind.__name__


def _short(spaces: list[str]) -> str:
    text = ", ".join(spaces)
    return text if len(text) <= _MAX_SPACES else text[: _MAX_SPACES - 3] + "..."


def _changes_state(call: Call) -> bool:
    """Whether a call is made for what it stores. Its results, if any, are beside the point."""
    return not call.outputs or isinstance(call.component, (Memory, Optimizer))


def _spaces(call: Call) -> str:
    if _changes_state(call):
        return _short(call.inputs)
    return f"{_short(call.inputs)} -> {_short(call.outputs)}".lstrip()


def component_tree(agent: Agent) -> str:
    """Each component of the graph, with its parameters and its first call's spaces."""
    graph = agent.graph
    first_calls: dict[Component, Call] = {}
    used = set()
    for entry in graph.entry_points.values():
        for call in entry.calls:
            first_calls.setdefault(call.component, call)
            if not (call.is_identity and call.inputs):
                used.add(graph.paths[call.component])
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
            flow = _spaces(first_calls[component]) if component in first_calls else ""
            yield f"{name}: {_kind(component)}", f"{size:,}" if size else "", flow
            yield from rows(path, indent + ("   " if is_last else "|  "))

    table = [
        ("Component", "Parameters", "Spaces"),
        (_kind(agent.algorithm), f"{agent.parameter_count:,}", ""),
        *rows("", ""),
    ]
    width = max(len(row[0]) for row in table)
    return "\n".join(f"{name:<{width}}  {size:>10}  {flow}".rstrip() for name, size, flow in table)


def _is_network(component: Component) -> bool:
    has_weights = any(variable.pack for variable in component.variables())
    return has_weights and not isinstance(component, Algorithm)


def _callers(call: Call) -> list[Call]:
    """A call and those that it runs inside, the outermost first."""
    return [call] if call.caller is None else [*_callers(call.caller), call]


def _grouped(steps: list[Call]) -> dict[Call, list[Call]]:
    """The steps by the outermost call of a network, or of a part that uses none, around them."""
    use_networks = {x for step in steps if _is_network(step.component) for x in _callers(step)}

    def holds(outer: Call, step: Call) -> bool:
        if isinstance(outer.component, Algorithm) and outer.node != step.node:
            return False
        return outer is step or outer not in use_networks or _is_network(outer.component)

    groups: dict[Call, list[Call]] = {}
    for step in steps:
        groups.setdefault(next(x for x in _callers(step) if holds(x, step)), []).append(step)
    return groups


def _box(outer: Call, steps: list[Call]) -> Box:
    """The box for a call, which stands for these steps."""
    call = next((step for step in steps if isinstance(step.component, Memory)), outer)
    layers = Counter(
        _kind(step.component) for step in steps if step.is_innermost and _is_network(step.component)
    )
    kinds = [kind if count == 1 else f"{count} {kind}" for kind, count in layers.items()]
    detail = _short(kinds) or _kind(call.component)
    if len(call.outputs) == 1 and not _changes_state(call):
        detail += f" -> {call.outputs[0]}"
    colors = (color for kind, color in _COLORS.items() if isinstance(call.component, kind))
    color = next(colors, _NETWORK if layers else _OTHER)
    return Box(call.node.removesuffix(".__call__"), detail, color)


def flowchart(agent: Agent, part: Part) -> "networkx.DiGraph[Box]":
    """A part of the dataflow, with a box for each call, and without what gives only metrics.

    Where that includes an update, a whole pass through a network is one box.
    """
    import networkx

    graph = agent.graph
    entry_of = {x: name for name in _ENTRY_POINTS[part] for x in graph.entry_points[name].calls}
    steps = [call for call in entry_of if call.is_step]
    groups = {step: [step] for step in steps} if part == "act" else _grouped(steps)
    boxes: dict[Call | None, Box] = {}
    for outer, group in groups.items():
        boxes.update(dict.fromkeys(group, _box(outer, group)))
    observation = Box("observation", "from the environment", _OUTSIDE)
    environment = Box("env.step", "takes the actions", _OUTSIDE)

    chart: networkx.DiGraph[Box] = networkx.DiGraph()
    chart.add_nodes_from([observation, *boxes.values(), environment])
    for *_, pairs in graph.dataflow.edges(data="calls"):
        for source, call in pairs:
            if call in boxes and (source is None or source in boxes):
                inputs = environment if entry_of[call] == "collect/observe" else observation
                chart.add_edge(boxes.get(source, inputs), boxes[call])
    for source in graph.entry_points["collect/act"].output_sources:
        if source in boxes:
            chart.add_edge(boxes[source], environment)
    chart.remove_edges_from([*networkx.selfloop_edges(chart)])
    ends = [box for call, box in boxes.items() if call and _changes_state(call)]
    ends += [] if part == "update" else [environment]
    used = set(ends).union(*(networkx.ancestors(chart, end) for end in ends))
    chart.remove_nodes_from(set(chart) - used)
    return chart


def draw_dataflow(agent: Agent, part: Part, path: Path) -> None:
    """Draw acting, an update, or all the way from an observation to the optimizer's step."""
    draw_flowchart(flowchart(agent, part), path)
