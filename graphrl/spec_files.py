"""Finding and reading JSON specs."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from graphrl.errors import SpecError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 20_000

SPEC_FILE, VERSIONS_FILE = "spec.json", "versions.json"
"""What a run folder calls these."""

_SLIPS = {
    r"//|/\*|#": "JSON allows no comments",
    r",\s*[]}]": "JSON allows no trailing comma; remove the one after the last item",
    "['\u2018\u2019\u201c\u201d]": 'JSON needs straight double quotes, as in "type"',
    "```": "there is a Markdown fence; remove its lines",
    r"True|False|None": "JSON spells these true, false and null",
    r"\.\d": "a number needs a digit before its point, as in 0.5",
    r"_\d": "JSON allows no underscores in numbers",
    r"[A-Za-z_]": "keys and text need double quotes",
    "[\u00a0\u200b\u2009\u202f]": "there is a no-break or invisible space; type a plain one",
    r"\s*\Z": "the file ends too early; a closing bracket is missing",
}
"""What stands at the place where a file stops being JSON, and what is then wrong."""

SpecSource = Mapping[str, Any] | str | os.PathLike[str]

_folder: ContextVar[Path] = ContextVar("folder", default=Path())

FilePath = Annotated[
    str, AfterValidator(lambda path: str((_folder.get() / Path(path).expanduser()).absolute()))
]
"""A field that names a file, relative to the spec file that it stands in."""


def shipped_specs() -> dict[str, Path]:
    """The tuned specs by name."""
    package = Path(__file__).parent
    # A wheel has them inside the package, a clone beside it.
    folder = next(
        p for p in (package / "agents_specs", package.parent / "agents_specs") if p.is_dir()
    )
    return {path.stem: path for path in sorted(folder.glob("*.json"))}


def find_spec(name: str | os.PathLike[str]) -> Path:
    """The file that a path or a shipped spec's name stands for."""
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    shipped = shipped_specs()
    stem = os.fspath(name).lower().replace("-", "_").removesuffix(".json")
    if stem in shipped:
        return shipped[stem]
    nearest = difflib.get_close_matches(stem, shipped, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else "`graphrl list` shows the shipped ones"
    raise SpecError(f"{os.fspath(name)!r:.200} is neither a file nor a shipped spec; {hint}")


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A spec that any release stored, with the later keys that it needs to keep its meaning."""
    earlier: dict[str, Any] = {"auto_scale": False}
    if {"mixing_units", "hypernetwork_units"} <= stored.keys():  # QMIX, or a subclass.
        earlier["mixing_weights"] = "abs"
    return stored | {key: x for key, x in earlier.items() if key not in stored}


def with_least_memory(spec: dict[str, Any]) -> dict[str, Any]:
    """An algorithm's spec for an agent that will store nothing, and so fits any machine."""
    least = {"memory": {"capacity": 1}, "rollout_steps": 1}
    return {key: least.get(key, x) for key, x in spec.items()}


def differences(old: Any, new: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """The old and the new value by place, for the keys that a spec had and that have changed."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        inner = (differences(x, new.get(key), f"{path}.{key}") for key, x in old.items())
        return {place: pair for found in inner for place, pair in found.items()}
    if old == new:
        return {}
    return {path[1:]: (old, new)} if path else {"type": (old.get("type"), new.get("type"))}


@contextmanager
def open_spec(source: SpecSource) -> Iterator[dict[str, Any]]:
    """Yield a spec's data, checked against the limits. Inside, file fields resolve beside it."""
    folder = _folder.get()
    if isinstance(source, (str, os.PathLike)):
        path = find_spec(source)
        source, folder = _read(path), path.parent
        if (
            path.name == SPEC_FILE
            and (folder / VERSIONS_FILE).exists()
            and isinstance(source, dict)
        ):
            _check_structure(source)
            source = upgraded(source)
    if not isinstance(source, Mapping):
        raise SpecError(f"a spec is a JSON object, got {source!r:.60}")
    _check_structure(source)
    token = _folder.set(folder)
    try:
        yield dict(source)
    finally:
        _folder.reset(token)


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated key, to be reported with its path."""

    duplicate: str | None = None

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if key in self:
                self.duplicate = key
            self[key] = value


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return json.loads(content, object_pairs_hook=_Object)
        problem = f"a spec may have at most {MAX_BYTES:,} bytes"
    except json.JSONDecodeError as error:
        problem = _not_json(error)
    except RecursionError:
        problem = f"a spec may nest at most {MAX_DEPTH} levels deep"
    except (OSError, ValueError) as error:
        problem = f"cannot be read as JSON: {error}"
    raise SpecError(f"{path}: {problem}")


def _not_json(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return 'the file is empty; the shortest spec is {"type": "dqn"}'
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and rest.startswith(("]", "}")):
        rest = "," + rest
    causes = (cause for pattern, cause in _SLIPS.items() if re.match(pattern, rest))
    return f"line {error.lineno}, column {error.colno}: {next(causes, error.msg)}"


def _check_structure(data: Mapping[str, Any]) -> None:
    pending: list[tuple[tuple[str | int, ...], Any]] = [((), data)]
    count = 0
    while pending:
        path, value = pending.pop()
        if not isinstance(value, (Mapping, list, tuple)):
            continue
        if len(path) >= MAX_DEPTH:
            raise SpecError(f"a spec may nest at most {MAX_DEPTH} levels deep", path[:3])
        if (count := count + len(value)) > MAX_VALUES:
            raise SpecError(f"a spec may hold at most {MAX_VALUES:,} values")
        if isinstance(value, _Object) and value.duplicate is not None:
            raise SpecError("duplicate key", (*path, value.duplicate))
        children = value.items() if isinstance(value, Mapping) else enumerate(value)
        pending.extend(((*path, key), child) for key, child in children)
