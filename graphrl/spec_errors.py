"""What pydantic finds wrong with a spec, in the words and places of its JSON."""

import re
from typing import Any

from pydantic import ValidationError

from graphrl.errors import SpecError


def is_quoted(value: object) -> bool:
    """Whether a value is a number or a flag in quotes."""
    plain = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false"
    return isinstance(value, str) and bool(re.fullmatch(plain, value.strip().lower()))


def explain(error: ValidationError, fields: dict[str, Any]) -> SpecError:
    """The deepest of pydantic's findings, with its place as a JSON path."""
    problems = []
    for found in error.errors():
        path: list[str | int] = []
        place: Any = fields
        for part in found["loc"]:  # It also holds the names of union members.
            if (isinstance(place, dict) and part in place) or isinstance(part, int):
                path.append(part)
                place = place[part]
        cause = found.get("ctx", {}).get("error")
        if isinstance(cause, SpecError):
            problems.append(SpecError(cause.problem, (*path, *cause.path)))
        elif found["type"] == "missing":
            problems.append(SpecError("this key is required", (*path, found["loc"][-1])))
        else:
            message = found["msg"].removeprefix("Input ").removeprefix("Value error, ")
            got = f", got {found['input']!r:.60}" if path else ""
            if found["type"] in ("int_type", "float_type", "bool_type", "value_error"):
                got += "; write it without quotes" * is_quoted(found["input"])
            problems.append(SpecError(message + got, tuple(path)))
    return max(problems, key=lambda problem: len(problem.path))
