"""Descriptions of the registered components, from their own fields."""

import json
from typing import Any

from graphrl.agents import Algorithm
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


def kinds() -> dict[str, list[type[Spec]]]:
    """The registered classes by group, in alphabetical order."""
    groups: dict[str, list[type[Spec]]] = {name: [] for name in _GROUPS}
    for kind in sorted(registered(), key=lambda kind: str(kind.type_name)):
        groups[next(name for name, base in _GROUPS.items() if base.accepts(kind))].append(kind)
    return groups


def _short(value: Any) -> str:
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


def describe_fields(kind: type[Spec]) -> list[tuple[str, str, str]]:
    """The name, default and description of each field."""
    return [
        (
            name,
            "required" if field.is_required() else _short(field.default),
            field.description or "",
        )
        for name, field in kind.model_fields.items()
    ]
