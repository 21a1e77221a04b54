"""Changing a spec from the command line."""

import copy
import functools
import json
import operator
import re
from typing import Any

from graphrl.algorithms import Algorithm
from graphrl.errors import SpecError
from graphrl.spec_files import differences

_CHANGEABLE = r"""
    (\w+\.)?\w*optimizer\.\w+ | exploration\.\w+ | memory\.beta | advantages\.\w+
    | discount | batch_size | update_every_steps | updates_per_round | target_sync_\w+ | double
    | epochs | clip_\w+ | target_kl | entropy_\w+ | \w+_weight | normalize_advantages
    | act_on | device | execution\.\w+
    | run\.(steps | env_processes | evaluat\w+ | target_return | log_\w+ | checkpoint_every_seconds)
"""
"""The keys, with all inside them, that leave the meaning of saved weights and steps as it is."""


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


def changed_for_resuming(stored: dict[str, Any], assignments: list[str]) -> Algorithm:
    """A run's spec with these overrides, if its checkpoint can go on under them."""
    before = Algorithm.from_spec(stored).to_spec()
    data = copy.deepcopy(before)
    for assignment in assignments:
        apply_override(data, assignment)
    spec = Algorithm.from_spec(data)
    after = spec.to_spec()
    for place in differences(before, after) | differences(after, before):
        if not re.match(rf"({_CHANGEABLE})(\.|$)", place, re.VERBOSE):
            raise SpecError(
                "cannot change within a run, as what was saved depends on it; schedules, the "
                "numbers of optimizers and losses, and the timing of updates and logs can",
                tuple(place.split(".")),
            )
    return spec
