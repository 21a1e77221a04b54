"""Trees of arrays and JSON values in a folder, as safetensors files and one JSON manifest.

The manifest is replaced last and names the files that belong to it, so a write that fails or is
killed leaves the earlier content whole. Reading runs no code.
"""

import functools
import json
import os
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from graphrl.errors import DataError
from graphrl.tree import Tree

MANIFEST = "checkpoint.json"
PART_BYTES = 2**25
_PARTS = "part-*.safetensors"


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


class _Writer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.token = folder, uuid.uuid4().hex[:8]
        self.files: list[str] = []
        self.pending: dict[str, np.ndarray] = {}

    def _name(self) -> str:
        return _PARTS.replace("*", f"{self.token}-{len(self.files)}")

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
            safetensors.numpy.save_file(self.pending, path)
            with path.open("rb+") as file:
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
            return {"$pairs": [[key, self.outline(child)] for key, child in value.items()]}
        return [self.outline(child) for child in value] if isinstance(value, list) else value


def write(folder: Path, version: int, state: dict[str, Any]) -> None:
    """Replace what a folder stores. Other files in it are left alone."""
    writer = _Writer(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        content = writer.outline(state)
        writer.flush()
        manifest = {"format_version": version, "checksum": _checksum(content), "content": content}
        write_text(folder / MANIFEST, json.dumps(manifest, indent=1))
    except (OSError, safetensors.SafetensorError) as error:
        for name in writer.files:
            (folder / name).unlink(missing_ok=True)
        raise DataError(f"cannot write to {folder}; what it held is intact: {error}") from error
    for path in folder.glob(_PARTS):
        if path.name not in writer.files:
            path.unlink()


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _damaged(folder: Path, problem: object) -> DataError:
    return DataError(f"the checkpoint in {folder} is damaged: {problem}")


def read(folder: Path, newest_version: int) -> dict[str, Any]:
    """What `write` stored. `Chunks` are read only when they are used."""
    if not (folder / MANIFEST).is_file():
        raise DataError(f"there is no checkpoint in {folder}")

    @functools.lru_cache(1)
    def part(name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(folder / Path(name).name)

    def array(name: str, key: str, checksum: int) -> np.ndarray:
        try:
            found = part(name)[key]
        except (OSError, KeyError, safetensors.SafetensorError) as error:
            raise _damaged(folder, f"{name}: {error}") from error
        if zlib.crc32(found.data) != checksum:
            raise _damaged(folder, f"{name} has changed")
        return found

    def pieces(places: list[Any]) -> Iterator[np.ndarray]:
        return (array(*place) for place in places)

    def fill(outline: Any) -> Tree:
        match outline:
            case {"$array": place}:
                return array(*place)
            case {"$chunks": places}:
                return Chunks(pieces(places))
            case {"$tuple": children}:
                return tuple(map(fill, children))
            case {"$pairs": pairs}:
                return {key: fill(child) for key, child in pairs}
            case dict():
                return {key: fill(child) for key, child in outline.items()}
        return list(map(fill, outline)) if isinstance(outline, list) else outline

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
        is_whole = version > newest_version or manifest["checksum"] == _checksum(
            manifest["content"]
        )
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST}: {error}") from error
    if version > newest_version:
        raise DataError(
            f"the checkpoint in {folder} has format {version}; it needs a newer graphrl"
        )
    if not is_whole:
        raise _damaged(folder, f"{MANIFEST} has changed")
    return fill(manifest["content"])
