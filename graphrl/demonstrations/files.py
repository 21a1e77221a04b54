"""Files of demonstrations."""

import contextlib
import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.demonstrations.episode import Episode, Spaces, stack_members
from graphrl.errors import BuildError, DataError
from graphrl.spaces.json_form import from_json, keyed_from_json, keyed_to_json, to_json
from graphrl.spaces.structure import split_readable
from graphrl.storage import replacing

FORMAT_VERSION = 1
_PAIRS = "$pairs"
"""In a file, this holds the entries of a dict whose keys are not all strings."""
_READING_ERRORS = OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error


def save(
    episodes: Iterable[Episode], path: str | os.PathLike[str], spaces: Spaces | None = None
) -> None:
    """Write episodes to a compressed NumPy archive, without pickling.

    `spaces` are the observation space and the action space; by default those of the episodes.
    """
    episodes, arrays = list(episodes), dict[str, Any]()

    def outline(value: Any) -> Any:
        """The value's form as JSON, with the names of its arrays at the leaves."""
        if isinstance(value, list):
            return outline(stack_members(value))
        if isinstance(value, dict):
            entries = keyed_to_json({key: outline(child) for key, child in value.items()})
            return entries if isinstance(entries, dict) else {_PAIRS: entries}
        if isinstance(value, tuple):
            return [outline(child) for child in value]
        if value is None:
            return None
        arrays[name := str(len(arrays))] = np.asarray(value)
        return name

    names = [field.name for field in dataclasses.fields(Episode) if field.name != "spaces"]
    outlines = [{name: outline(getattr(episode, name)) for name in names} for episode in episodes]
    index: dict[str, Any] = {"format_version": FORMAT_VERSION, "episodes": outlines}
    if spaces := spaces or next((x.spaces for x in episodes if x.spaces), None):
        with contextlib.suppress(BuildError):  # No agent could be built for them either.
            index["spaces"] = [to_json(split_readable(spaces[0])[0]), to_json(spaces[1])]
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez_compressed(file, index=json.dumps(index), allow_pickle=False, **arrays)


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[tuple[Any, Callable[[str], np.ndarray]]]:
    """Yield a file's index, with its spaces made, and a function that reads an array by name."""
    try:
        with zipfile.ZipFile(path) as archive:

            def read(name: str) -> np.ndarray:
                # Some releases of np.load search a list for each name, which is quadratic.
                with archive.open(f"{name}.npy") as file:
                    return np.asarray(np.lib.format.read_array(file, allow_pickle=False))

            index = json.loads(read("index").item())
            if index["format_version"] > FORMAT_VERSION:
                raise ValueError("a newer graphrl wrote it")
            yield index | {"spaces": tuple(map(from_json, index.get("spaces", ()))) or None}, read
    except _READING_ERRORS as error:
        raise DataError(f"{path} cannot be read as demonstrations: {error}") from error


def spaces_of_file(path: str | os.PathLike[str]) -> Spaces | None:
    """The spaces that a file of `save` states, if it does."""
    with _reading(path) as (index, _):
        spaces: Spaces | None = index["spaces"]
        return spaces


def load(path: str | os.PathLike[str]) -> list[Episode]:
    """Read what `save` wrote."""
    with _reading(path) as (index, read):

        def fill(outline: Any) -> Any:
            if isinstance(outline, dict):
                entries = keyed_from_json(outline.get(_PAIRS, outline))
                return {key: fill(child) for key, child in entries.items()}
            if isinstance(outline, list):
                return tuple(map(fill, outline))
            return outline and read(outline)

        episodes = [Episode(**fill(x), spaces=index["spaces"]) for x in index["episodes"]]
    for episode in episodes:
        if episode.action_masks is not None:
            episode.action_masks = tree.unstack(episode.action_masks)
    return episodes
