"""Demonstrations: episodes to learn from, and the ways to get, save and load them."""

import contextlib
import dataclasses
import itertools
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphrl import tree
from graphrl.envs.blaming import checked_reset, refuse_old_gym
from graphrl.envs.masks import with_mask_in_info
from graphrl.errors import BuildError, DataError, import_extra
from graphrl.spaces import AnySpace, leaves
from graphrl.spaces.codec import MASK_KEY, take_rows
from graphrl.spaces.json_form import from_json, keyed_from_json, keyed_to_json, to_json
from graphrl.spaces.reading import flag
from graphrl.spaces.structure import split_readable
from graphrl.tree import Tree

FORMAT_VERSION = 1
_PAIRS = "$pairs"
"""In a file, this holds the entries of a dict whose keys are not all strings."""
_READING_ERRORS = OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error

Spaces = tuple[AnySpace, AnySpace]
"""An observation space and an action space."""


@dataclass
class Episode:
    """T steps. Observations and actions are lists of members, or arrays with a leading time axis.

    For Dict and Tuple spaces, those arrays stand in a dict or tuple of the same form.
    """

    observations: Tree
    """T + 1 of them: the last one follows the last action."""
    actions: Tree
    rewards: Any
    terminated: bool
    """False if the episode was cut short, as by a time limit. It takes a flag for each step too."""
    margins: Any = None
    """One number, or one for each step; by default the spec's. Negative: "avoid this action"."""
    action_masks: Any = None
    """T + 1 masks, if the observations do not hold them."""
    spaces: Spaces | None = dataclasses.field(default=None, repr=False, compare=False)
    """If they are known. An agent for a file that states them needs no environment."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "terminated":
            value = _ends_terminal(value, self.rewards)
        super().__setattr__(name, value)


def _ends_terminal(terminated: Any, rewards: Any) -> bool:
    if np.size(terminated) == 1:
        return flag(terminated, "terminated")
    flags = [flag(each, "terminated") for each in terminated]
    if len(flags) != np.size(rewards):
        raise DataError(f"terminated has {len(flags)} flags for {np.size(rewards)} rewards")
    if any(flags[:-1]):
        step = flags.index(True)
        raise DataError(f"terminated is true at step {step}, before the end; split the episode")
    return any(flags)


def _stack(members: list[Any]) -> Tree:
    if isinstance(members[0], dict):
        return {key: _stack([member[key] for member in members]) for key in members[0]}
    if isinstance(members[0], tuple):
        return tuple(_stack(list(column)) for column in zip(*members, strict=True))
    return np.array(members)


def _filled(masks: list[Any]) -> list[Any] | None:
    """The masks, with all actions legal where there was none. None if there never was one."""
    example = next((mask for mask in masks if mask is not None), None)
    all_legal = tree.map_leaves(np.ones_like, example)
    return None if example is None else [all_legal if mask is None else mask for mask in masks]


def _spaces_of(source: Any) -> Spaces | None:
    """Those of an environment or a dataset, if it has any."""
    spaces = getattr(source, "observation_space", None), getattr(source, "action_space", None)
    return None if spaces[0] is None or spaces[1] is None else (spaces[0], spaces[1])


def _play(policy: Any, env: Any, seed: int | None) -> Episode:
    is_agent = hasattr(policy, "act")
    if is_agent:
        policy.reset()
    # Copies, as an environment may reuse its arrays.
    seen, steps, ended = [deepcopy(checked_reset(env, seed))], [], False
    while not ended:
        observation, info = seen[-1]
        action = (
            policy.act(observation, explore=False, info=info) if is_agent else policy(observation)
        )
        try:
            observation, reward, terminated, truncated, info = deepcopy(env.step(action))
        except ValueError as error:
            refuse_old_gym(env, error)
            raise
        seen.append((observation, info))
        steps.append((deepcopy(action), reward))
        ended = flag(terminated, "terminated") or flag(truncated, "truncated")
    masks = _filled([info.get(MASK_KEY) for _, info in seen])
    actions, rewards = _stack(steps)
    observations = _stack([observation for observation, _ in seen])
    return Episode(observations, actions, rewards, terminated, None, masks, _spaces_of(env))


def record(policy: Any, env: Any, episodes: int, seed: int = 0) -> list[Episode]:
    """Play episodes in a Gymnasium environment, with an agent or a function of the observation."""
    env = with_mask_in_info(env)
    return [_play(policy, env, None if number else seed) for number in range(episodes)]


def from_arrays(
    observations: Tree,
    actions: Tree,
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    next_observations: Tree = None,
) -> list[Episode]:
    """Cut arrays with a row for each step, as D4RL has them, into episodes.

    With `next_observations`, an episode also ends wherever the next row does not go on from it.
    Without them, the last step of one that did not terminate is left out, as its end is unknown.
    """
    rewards, count = np.asarray(rewards), np.size(rewards)
    truncated = np.zeros(count, bool) if truncated is None else truncated
    given = {
        "observations": _arrays(observations),
        "actions": _arrays(actions),
        "terminated": np.ravel(terminated),
        "truncated": np.ravel(truncated),
        "next_observations": _arrays(next_observations),
    }
    for name, values in given.items():
        if wrong := [x.shape for x in tree.leaves(values) if x.shape[:1] != (count,)]:
            raise DataError(f"{count} rewards need {count} rows of {name}, got shape {wrong[0]}")
    observations, actions, terminal, cut, following = given.values()
    if not np.isin([terminal, cut], (0, 1)).all():
        raise DataError("terminated and truncated must be true or false at each step")
    ends = np.logical_or(terminal, cut) | (np.arange(count) == count - 1)
    if following is not None:
        for jumps in tree.leaves(tree.map_leaves(_jumps, observations, following)):
            ends[:-1] |= jumps
    episodes = []
    for start, end in itertools.pairwise([0, *np.flatnonzero(ends) + 1]):
        rows, is_terminal = slice(start, end), bool(terminal[end - 1])
        seen = take_rows(observations, rows)
        if following is None and not is_terminal:
            rows = slice(start, end - 1)
        else:  # Nothing is learned from what follows a terminal step, so anything can stand for it.
            last = take_rows(observations if following is None else following, slice(end - 1, end))
            seen = tree.map_leaves(lambda *parts: np.concatenate(parts), seen, last)
        if rows.stop > start:
            episodes.append(Episode(seen, take_rows(actions, rows), rewards[rows], is_terminal))
    return episodes


def _arrays(values: Tree) -> Tree:
    """A list of members as a batch."""
    is_list = isinstance(values, list) and values
    return _stack(values) if is_list else tree.map_leaves(np.asarray, values)


def _jumps(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    """For each row but the last, whether the next one starts elsewhere than it ended."""
    if observations.shape != following.shape:
        raise DataError(f"next_observations has shape {following.shape}, not {observations.shape}")
    return np.any(observations[1:] != following[:-1], tuple(range(1, following.ndim)))


def _load_minari(name: str) -> Any:
    minari = import_extra("minari", "minari")
    folder = import_extra("minari.storage", "minari").get_dataset_path(name) / "data"
    if folder.exists():
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # To learn the spaces, Minari would import and call whatever the metadata names.
        if not all(key in metadata for key in ("observation_space", "action_space")):
            raise ValueError(
                "it does not state its spaces, and finding them would run code that it names; "
                "if you trust it, pass minari.load_dataset(...) to demonstrations.from_minari"
            )
    return minari.load_dataset(name)


def _opened(dataset: Any) -> Any:
    try:
        return _load_minari(dataset) if isinstance(dataset, str) else dataset
    except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
        raise DataError(f"the Minari dataset {dataset!r} cannot be loaded: {error}") from error


def spaces_of_minari(name: str) -> Spaces | None:
    """The spaces of the Minari dataset on this machine that has this id."""
    return _spaces_of(_opened(name))


def _mention_jpeg(dataset: Any) -> None:
    is_image = import_extra("minari.dataset.minari_storage", "minari").is_image_space
    readable = split_readable(dataset.observation_space)[0]
    if dataset.storage.jpeg_encoding and any(map(is_image, leaves(readable).values())):
        print(
            f"graphrl: the Minari dataset {dataset.id!r} holds its images as lossy JPEG, so they "
            "differ from the environment's; to avoid that, record it with jpeg_encoding=False",
            file=sys.stderr,
        )


def from_minari(dataset: Any) -> list[Episode]:
    """The episodes of a Minari dataset, or of the one on this machine that has this id."""
    _mention_jpeg(dataset := _opened(dataset))
    return [
        Episode(
            e.observations,
            e.actions,
            e.rewards,
            bool(e.terminations[-1]),
            action_masks=(e.infos or {}).get(MASK_KEY),
            spaces=_spaces_of(dataset),
        )
        for e in dataset.iterate_episodes()
    ]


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
            return outline(_stack(value))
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
    partial = f"{os.fspath(path)}.partial"
    with open(partial, "wb") as file:
        np.savez_compressed(file, index=json.dumps(index), allow_pickle=False, **arrays)
    os.replace(partial, path)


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
