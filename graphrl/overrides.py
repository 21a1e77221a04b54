"""Changing a spec from the command line."""

import copy
import functools
import json
import operator
import re
from collections.abc import Iterable
from typing import Any

from graphrl.algorithms import Algorithm
from graphrl.errors import SpecError
from graphrl.spec_files import SpecSource, differences, open_spec

_CHANGEABLE = r"""
    (\w+\.)?\w*optimizer\.\w+ | exploration\.\w+ | memory\.beta | advantages\.\w+
    | discount | batch_size | update_every_steps | updates_per_round | target_sync_\w+ | double
    | epochs | clip_\w+ | target_kl | entropy_\w+ | \w+_weight | normalize_advantages
    | target_noise\w* | dropped_quantiles | policy_every_updates
    | act_on | device | precision | execution\.\w+
    | run\.(steps | offline | env_processes | evaluat\w+ | target_return | log_\w+)
    | run\.checkpoint_every_seconds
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


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The key and the value of `a.b[0].c=value`."""
    place, equals, text = assignment.partition("=")
    if not equals:
        raise SpecError(f"--set needs KEY=VALUE, got {assignment!r:.60}")
    return place, _value(text)


def parse_values(text: str) -> list[Any]:
    """The values of `A,B`. A comma inside brackets or double quotes is part of its value."""
    parts, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    if not all(parts := [part.strip() for part in parts]):
        raise SpecError(f"a value is missing in {text!r:.60}")
    return list(map(_value, parts))


def apply_override(data: dict[str, Any], assignment: str) -> None:
    """Apply `a.b[0].c=value` to an agent's spec, leaving all else as it would have been."""
    _set(data, *parse_assignment(assignment))


def _set(data: dict[str, Any], place: str, value: Any) -> None:
    path = [int(part) if part.isdecimal() else part for part in re.findall(r"[^.\[\]\s]+", place)]
    if not path:
        raise SpecError(f"--set needs KEY=VALUE, got the key {place!r:.60}")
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
            parent[key] = copy.deepcopy(value)
        elif isinstance(parent, dict) and parent.get(key) is None:
            changes_type = path[depth + 1 :] == ["type"]
            parent[key] = {} if changes_type else _default(data, path[: depth + 1]) or {}
        parent = parent[key]


def read_spec(
    source: SpecSource | Algorithm, changes: Iterable[tuple[str, Any]], env: str | None = None
) -> Algorithm:
    """An agent's spec, for another environment if one is named, and with values set by key."""
    with open_spec(source.to_spec() if isinstance(source, Algorithm) else source) as given:
        data = copy.deepcopy(given)
        run = data.setdefault(next((key for key in data if key.lower() == "run"), "run"), {})
        if env is not None and isinstance(run, dict):
            changed = Algorithm.from_spec({"type": "dqn", "run": run}).run.changed(env=env)
            run.clear()
            run.update(changed.to_spec())
        for place, value in changes:
            _set(data, place, value)
        return Algorithm.from_spec(data)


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
