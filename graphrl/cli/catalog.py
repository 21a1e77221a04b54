"""Descriptions of the registered components, from their own fields."""

import inspect
import json

from graphrl import ops
from graphrl.algorithms import (
    Algorithm,
    Execution,
    OffPolicy,
    OnPolicy,
    QLearning,
    RolloutAlgorithm,
    Run,
)
from graphrl.algorithms.team import TeamQLearning
from graphrl.algorithms.team_ppo import TeamPPO
from graphrl.components import (
    Advantages,
    Continuous,
    Exploration,
    Layer,
    Loss,
    Memory,
    Optimizer,
    Schedule,
    Value,
)
from graphrl.docstrings import field_descriptions
from graphrl.spec import Spec, registered

_GROUPS: dict[str, type[Spec]] = {
    "agents": Algorithm,
    "layers and preprocessors": Layer,
    "values": Value,
    "losses": Loss,
    "distributions": Continuous,
    "advantages": Advantages,
    "memories": Memory,
    "explorations": Exploration,
    "optimizers": Optimizer,
    "schedules": Schedule,
    "others": Spec,
}
_NOT_OPERATIONS = {"primitive", "image_windows"}


def kinds() -> dict[str, list[type[Spec]]]:
    """The registered classes by group, in alphabetical order."""
    groups: dict[str, list[type[Spec]]] = {name: [] for name in _GROUPS}
    for kind in sorted(registered(), key=lambda kind: str(kind.type_name)):
        groups[next(name for name, base in _GROUPS.items() if base.accepts(kind))].append(kind)
    return groups


def _short(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    if not isinstance(value, Spec):
        return json.dumps(value, default=repr)
    if value.type_name == "constant":
        return _short(value.fields()["value"])
    given = [
        f"{name}={_short(x)}"
        for name, x in value.fields().items()
        if name in value.model_fields_set
    ]
    return " ".join([value.type_name or "{}", *given])


def summary_of(kind: type[Spec]) -> str:
    """The first line of a class's docstring."""
    return (inspect.getdoc(kind) or "").partition("\n")[0]


def describe_fields(kind: type[Spec]) -> list[tuple[str, str, str]]:
    """The name, default and description of each field."""
    descriptions = field_descriptions(kind)
    return [
        (
            name,
            "required" if field.is_required() else _short(field.default),
            descriptions.get(name, ""),
        )
        for name, field in kind.model_fields.items()
    ]


def _section(kind: type[Spec], title: str, shown: list[type[Spec]]) -> list[str]:
    """A class's fields, but for those that it has unchanged from a base with its own section."""
    base = next((base for base in kind.__mro__[1:] if base in shown), None)
    inherited = describe_fields(base) if base else []
    also = f" It also has the fields of `{base.type_name or base.__name__}`." if base else ""
    rows = [
        f"| `{name}` | `{default}` | {description} |"
        for name, default, description in describe_fields(kind)
        if (name, default, description) not in inherited
    ]
    table = ["| Field | Default | Meaning |", "| --- | --- | --- |", *rows, ""] if rows else []
    return [f"### `{title}`", "", summary_of(kind) + also, "", *table]


def _operations() -> list[str]:
    lines = ["## Operations", "", (inspect.getdoc(ops) or "").rpartition("\n\n")[2], ""]
    lines += ["| `graphrl.ops` | Meaning |", "| --- | --- |"]
    for name, function in inspect.getmembers(ops, inspect.isfunction):
        if name not in _NOT_OPERATIONS:
            arguments = ", ".join(inspect.signature(function).parameters)
            summary = " ".join((inspect.getdoc(function) or "").split())
            lines.append(f"| `{name}({arguments})` | {summary} |")
    return lines


def reference() -> str:
    """All types with their fields, and the operations, as a Markdown page."""
    lines = [
        "# Reference",
        "",
        "`graphrl list --markdown` writes this page from the components' fields.",
        "",
    ]
    shared: list[type[Spec]] = [
        Algorithm,
        OffPolicy,
        QLearning,
        TeamQLearning,
        RolloutAlgorithm,
        OnPolicy,
        TeamPPO,
    ]
    blocks: list[type[Spec]] = [Run, Execution]
    groups = {"fields that agents share": shared, "blocks": blocks, **kinds()}
    for group, members in groups.items():
        lines += [f"## {group.capitalize()}", ""]
        for kind in members:
            title = kind.type_name or (kind.__name__ if kind in shared else kind.__name__.lower())
            lines += _section(kind, title, shared)
    return "\n".join([*lines, *_operations()])
