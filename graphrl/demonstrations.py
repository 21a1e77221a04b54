"""Demonstrations: episodes to learn from, and the ways to get, save and load them."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrl import tree
from graphrl.envs.blaming import checked_reset, refuse_old_gym
from graphrl.envs.masks import with_mask_in_info
from graphrl.errors import DataError, import_extra
from graphrl.spaces.codec import MASK_KEY
from graphrl.spaces.json_form import keyed_from_json, keyed_to_json
from graphrl.spaces.reading import flag
from graphrl.tree import Tree

FORMAT_VERSION = 1
_PAIRS = "$pairs"
"""In a file, this holds the entries of a dict whose keys are not all strings."""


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
    return Episode(observations, actions, rewards, terminated, action_masks=masks)


def record(policy: Any, env: Any, episodes: int, seed: int = 0) -> list[Episode]:
    """Play episodes in a Gymnasium environment, with an agent or a function of the observation."""
    env = with_mask_in_info(env)
    return [_play(policy, env, None if number else seed) for number in range(episodes)]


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


def from_minari(dataset: Any) -> list[Episode]:
    """The episodes of a Minari dataset, or of the one on this machine that has this id."""
    if isinstance(dataset, str):
        try:
            dataset = _load_minari(dataset)
        except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
            raise DataError(f"the Minari dataset {dataset!r} cannot be loaded: {error}") from error
    return [
        Episode(
            e.observations,
            e.actions,
            e.rewards,
            bool(e.terminations[-1]),
            None,
            (e.infos or {}).get(MASK_KEY),
        )
        for e in dataset.iterate_episodes()
    ]


def save(episodes: Iterable[Episode], path: str | os.PathLike[str]) -> None:
    """Write episodes to a compressed NumPy archive, without pickling."""
    arrays: dict[str, Any] = {}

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

    names = [field.name for field in dataclasses.fields(Episode)]
    outlines = [{name: outline(getattr(episode, name)) for name in names} for episode in episodes]
    index = json.dumps({"format_version": FORMAT_VERSION, "episodes": outlines})
    partial = f"{os.fspath(path)}.partial"
    with open(partial, "wb") as file:
        np.savez_compressed(file, index=index, allow_pickle=False, **arrays)
    os.replace(partial, path)


def load(path: str | os.PathLike[str]) -> list[Episode]:
    """Read what `save` wrote."""
    try:
        with np.load(path) as archive:

            def fill(outline: Any) -> Any:
                if isinstance(outline, dict):
                    entries = keyed_from_json(outline.get(_PAIRS, outline))
                    return {key: fill(child) for key, child in entries.items()}
                return (
                    tuple(map(fill, outline))
                    if isinstance(outline, list)
                    else outline and archive[outline]
                )

            index = json.loads(archive["index"].item())
            if index["format_version"] > FORMAT_VERSION:
                raise ValueError("a newer graphrl wrote it")
            episodes = [Episode(**fill(outline)) for outline in index["episodes"]]
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as demonstrations: {error}") from error
    for episode in episodes:
        if episode.action_masks is not None:
            episode.action_masks = tree.unstack(episode.action_masks)
    return episodes
