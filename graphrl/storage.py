"""Trees of arrays and JSON values in a folder, as safetensors files and one JSON manifest.

The manifest is replaced last and names the files that belong to it, so a write that fails or is
killed leaves the earlier content whole. Writers take turns. A reader opens all the files at once,
so that it keeps them if a writer replaces them meanwhile. Reading runs no code.
"""

import contextlib
import json
import os
import re
import tempfile
import uuid
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from graphrl.errors import DataError
from graphrl.tree import Tree, hashable

MANIFEST = "checkpoint.json"
PART_BYTES = 2**25
_PARTS = "part-*.safetensors"
_OWN_PART = r"part-graphrl-[0-9a-f]{8}-\d+\.safetensors"
_EARLIER_PART = r"part-[0-9a-f]{8}-\d+\.safetensors"  # Ours only beside our manifest.
_OWN_MANIFEST = rb'\W*"format_version": *(\d+),\s*"checksum": *\d+,\s*"content"'
_LOCK = "checkpoint.lock"


class Chunks:
    """An array in pieces along its first axis. They are written and read one by one."""

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self.pieces = pieces

    @classmethod
    def of(cls, array: np.ndarray) -> "Chunks":
        """Views of an array, of a part's size each."""
        rows = max(1, PART_BYTES // max(1, array[:1].nbytes))
        return cls(array[start : start + rows] for start in range(0, len(array), rows))

    def fill(self, array: np.ndarray) -> None:
        """Copy the pieces to the start of an array."""
        end = 0
        for piece in self.pieces:
            array[end : (end := end + len(piece))] = piece


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: object) -> None:
    """The same for a JSON file that people read."""
    write_text(path, json.dumps(value, indent=2) + "\n")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place for writing a file or a folder, whose files move to `path` once all are whole."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(".partial", ".", path.parent) as scratch:
        yield (draft := Path(scratch, path.name))
        for entry in [draft, *sorted(draft.rglob("*"))]:
            place = path / entry.relative_to(draft)
            if entry.is_dir():
                place.mkdir(exist_ok=True)
            else:
                entry.replace(place)


class _Writer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.token = folder, uuid.uuid4().hex[:8]
        self.files: list[str] = []
        self.pending: dict[str, np.ndarray] = {}

    def _name(self) -> str:
        return _PARTS.replace("*", f"graphrl-{self.token}-{len(self.files)}")

    def add(self, array: np.ndarray) -> list[Any]:
        array = self.pending[key := str(len(self.pending))] = np.asarray(array, order="C")
        place = [self._name(), key, zlib.crc32(array.data)]
        if sum(pending.nbytes for pending in self.pending.values()) >= PART_BYTES:
            self.flush()
        return place

    def flush(self) -> None:
        if self.pending:
            path = self.folder / self._name()
            self.files.append(path.name)
            with path.open("wb") as file:  # The library's own files ignore the umask.
                file.write(safetensors.numpy.save(self.pending))
                file.flush()
                os.fsync(file.fileno())
            self.pending = {}

    def outline(self, value: Any) -> Any:
        """The value as JSON, with places in the files for its arrays."""
        if isinstance(value, np.ndarray):
            return {"$array": self.add(value)}
        if isinstance(value, Chunks):
            return {"$chunks": [self.add(piece) for piece in value.pieces]}
        if isinstance(value, tuple):
            return {"$tuple": [self.outline(child) for child in value]}
        if isinstance(value, dict):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.outline(child) for key, child in value.items()}
            return {"$pairs": [list(map(self.outline, pair)) for pair in value.items()]}
        if isinstance(value, np.generic):
            return value.item()
        return [self.outline(child) for child in value] if isinstance(value, list) else value


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with filelock.FileLock(folder / _LOCK):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Whoever waits for it then locks a new file.
                (folder / _LOCK).unlink()


def _replaceable_parts(folder: Path, version: int) -> list[Path]:
    """The files of earlier writes. A folder with someone else's files of such names is refused."""
    parts, manifest, own = list(folder.glob(_PARTS)), folder / MANIFEST, _OWN_PART
    foreign = []
    if manifest.exists():
        header = re.match(_OWN_MANIFEST, manifest.read_bytes())
        foreign += [] if header and int(header[1]) <= version else [manifest]
        own += f"|{_EARLIER_PART}"
    if foreign := foreign + [path for path in parts if not re.fullmatch(own, path.name)]:
        problem = f"{foreign[0]} is not from a checkpoint that this graphrl can replace"
        raise DataError(f"{problem}; move it, or choose another folder")
    return parts


def write(folder: Path, version: int, state: dict[str, Any]) -> None:
    """Replace what a folder stores. Other files in it are left alone."""
    writer = _Writer(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _alone_in(folder):
            earlier = _replaceable_parts(folder, version)
            content = writer.outline(state)
            writer.flush()
            header = {"format_version": version, "checksum": _checksum(content)}
            write_text(folder / MANIFEST, json.dumps(header | {"content": content}, indent=1))
            for path in earlier:
                with contextlib.suppress(OSError):  # The next write tries again.
                    path.unlink()
    except (OSError, safetensors.SafetensorError) as error:
        for name in writer.files:
            (folder / name).unlink(missing_ok=True)
        raise DataError(f"cannot write to {folder}; what it held is intact: {error}") from error


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _damaged(folder: Path, problem: object) -> DataError:
    return DataError(f"the checkpoint in {folder} is damaged: {problem}")


class _Part:
    """An open file of arrays. If it could not be opened, that is raised once it is needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: Exception | None = None
        try:
            self.file: Any = safetensors.safe_open(path, "numpy")
        except (OSError, safetensors.SafetensorError) as error:
            self.problem = error

    def array(self, key: str, checksum: int) -> np.ndarray:
        try:
            if self.problem is not None:
                raise self.problem
            found = self.file.get_tensor(key)
        except (OSError, safetensors.SafetensorError) as error:
            raise _damaged(self.path.parent, f"{self.path.name}: {error}") from error
        if zlib.crc32(found.data) != checksum:
            raise _damaged(self.path.parent, f"{self.path.name} has changed")
        return found


def _pieces(places: deque[tuple[_Part, str, int]]) -> Iterator[np.ndarray]:
    while places:  # A file is let go of with its last piece.
        yield _Part.array(*places.popleft())


def _filled(outline: Any, folder: Path, parts: dict[str, _Part]) -> Tree:
    """The inverse of `_Writer.outline`. `parts` gathers the files that it opens."""

    def opened(name: str, key: str, checksum: int) -> tuple[_Part, str, int]:
        if name not in parts:
            parts[name] = _Part(folder / Path(name).name)
        return parts[name], key, checksum

    def fill(child: Any) -> Tree:
        return _filled(child, folder, parts)

    match outline:
        case {"$array": place}:
            return _Part.array(*opened(*place))
        case {"$chunks": places}:
            return Chunks(_pieces(deque(opened(*place) for place in places)))
        case {"$tuple": children}:
            return tuple(map(fill, children))
        case {"$pairs": pairs}:  # Release 0.1.0 wrote a key that was a tuple as a list.
            return {hashable(fill(key)): fill(child) for key, child in pairs}
        case dict():
            return {key: fill(child) for key, child in outline.items()}
    return list(map(fill, outline)) if isinstance(outline, list) else outline


def _manifest(folder: Path, newest_version: int) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise DataError(f"there is no checkpoint in {folder}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
        is_whole = version > newest_version or manifest["checksum"] == _checksum(
            manifest["content"]
        )
    except OSError as error:
        raise DataError(f"cannot read the checkpoint in {folder}: {error}") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST}: {error}") from error
    if version > newest_version:
        raise DataError(
            f"the checkpoint in {folder} has format {version}; it needs a newer graphrl"
        )
    if not is_whole:
        raise _damaged(folder, f"{MANIFEST} has changed")
    return manifest


def read(folder: Path, newest_version: int) -> tuple[dict[str, Any], int]:
    """What `write` stored, and its checksum. `Chunks` are read only when they are used."""
    while True:
        manifest = _manifest(folder, newest_version)
        parts: dict[str, _Part] = {}
        try:
            content = _filled(manifest["content"], folder, parts)
        except DataError:
            if _manifest(folder, newest_version)["checksum"] == manifest["checksum"]:
                raise
            continue  # A writer has replaced it.
        is_open = all(part.problem is None for part in parts.values())
        if is_open or _manifest(folder, newest_version)["checksum"] == manifest["checksum"]:
            return content, manifest["checksum"]
