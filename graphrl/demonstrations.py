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
from graphrl.envs.masks import with_mask_in_info
from graphrl.errors import DataError, import_extra
from graphrl.spaces.codec import MASK_KEY
from graphrl.tree import Tree

FORMAT_VERSION = 1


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
    """False if the episode was cut short, as by a time limit."""
    margins: Any = None
    """One number, or one for each step; by default the spec's. Negative: "avoid this action"."""
    action_masks: Any = None
    """T + 1 masks, if the observations do not hold them."""


def _stack(members: list[Any]) -> Tree:
    if isinstance(members[0], dict):
        return {key: _stack([member[key] for member in members]) for key in members[0]}
    if isinstance(members[0], tuple):
        return tuple(_stack(list(column)) for column in zip(*members, strict=True))
    return np.array(members)


def _play(policy: Any, env: Any, seed: int | None) -> Episode:
    is_agent = hasattr(policy, "act")
    if is_agent:
        policy.reset()
    # Copies, as an environment may reuse its arrays.
    seen, steps, ended = [deepcopy(env.reset(seed=seed))], [], False
    while not ended:
        observation, info = seen[-1]
        action = (
            policy.act(observation, explore=False, info=info) if is_agent else policy(observation)
        )
        observation, reward, terminated, truncated, info = deepcopy(env.step(action))
        seen.append((observation, info))
        steps.append((deepcopy(action), reward))
        ended = terminated or truncated
    masks = [info[MASK_KEY] for _, info in seen] if all(MASK_KEY in x[1] for x in seen) else None
    actions, rewards = _stack(steps)
    observations = _stack([observation for observation, _ in seen])
    return Episode(observations, actions, rewards, bool(terminated), action_masks=masks)


def record(policy: Any, env: Any, episodes: int, seed: int = 0) -> list[Episode]:
    """Play episodes in a Gymnasium environment, with an agent or a function of the observation."""
    env = with_mask_in_info(env)
    return [_play(policy, env, None if number else seed) for number in range(episodes)]


def from_minari(dataset: Any) -> list[Episode]:
    """The episodes of a Minari dataset, or of the one on this machine that has this id."""
    if isinstance(dataset, str):
        try:
            dataset = import_extra("minari", "minari").load_dataset(dataset)
        except (FileNotFoundError, ValueError) as error:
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
            return {key: outline(child) for key, child in value.items()}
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
                    return {key: fill(child) for key, child in outline.items()}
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
