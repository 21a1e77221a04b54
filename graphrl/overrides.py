"""Changing a spec from the command line."""

import functools
import json
import operator
import re
from typing import Any

from graphrl.agents import Algorithm
from graphrl.errors import SpecError


def _value(text: str) -> Any:
    """JSON, a number or flag as Python users type it, or else a plain string."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise SpecError(f"--set: {text!r:.60} is not valid JSON: {error}") from error
    try:
        return float(text)
    except ValueError:
        return text


def _default(data: dict[str, Any], path: list[Any]) -> Any:
    """What the spec has at a place that its data leaves out."""
    try:
        return functools.reduce(operator.getitem, path, Algorithm.from_spec(data).to_spec())
    except (SpecError, LookupError, TypeError):
        return None


def apply_override(data: dict[str, Any], assignment: str) -> None:
    """Apply `a.b[0].c=value` to an agent's spec, leaving all else as it would have been."""
    place, equals, text = assignment.partition("=")
    path = [int(part) if part.isdecimal() else part for part in re.findall(r"[^.\[\]\s]+", place)]
    if not equals or not path:
        raise SpecError(f"--set needs KEY=VALUE, got {assignment!r:.60}")
    parent: Any = data
    for depth, part in enumerate(path):
        if isinstance(parent, dict) and not parent and isinstance(part, int):
            raise SpecError("the spec lists nothing here; set the whole list", tuple(path[:depth]))
        if isinstance(parent, dict):
            key: Any = next((k for k in parent if k.lower() == str(part).lower()), str(part))
        elif isinstance(parent, list) and isinstance(part, int) and part < len(parent):
            key = part
        else:
            raise SpecError(f"--set found no {part!r} here", tuple(path[:depth]))
        if depth == len(path) - 1:
            parent[key] = _value(text)
        elif isinstance(parent, dict) and parent.get(key) is None:
            changes_type = path[depth + 1 :] == ["type"]
            parent[key] = {} if changes_type else _default(data, path[: depth + 1]) or {}
        parent = parent[key]
