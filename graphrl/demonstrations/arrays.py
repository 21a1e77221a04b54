"""Demonstrations from arrays with a row for each step."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from graphrl import tree
from graphrl.demonstrations.episode import Episode, stack_members
from graphrl.errors import DataError
from graphrl.spaces.codec import take_rows
from graphrl.tree import Tree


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
        observed = take_rows(observations, rows)
        if following is None and not is_terminal:
            rows = slice(start, end - 1)
        else:  # Nothing is learned from what follows a terminal step, so anything can stand for it.
            last = take_rows(observations if following is None else following, slice(end - 1, end))
            observed = tree.map_leaves(lambda *parts: np.concatenate(parts), observed, last)
        if rows.stop > start:
            episodes.append(Episode(observed, take_rows(actions, rows), rewards[rows], is_terminal))
    return episodes


def _arrays(values: Tree) -> Tree:
    """A list of members as a batch."""
    is_list = isinstance(values, list) and values
    return stack_members(values) if is_list else tree.map_leaves(np.asarray, values)


def _jumps(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    """For each row but the last, whether the next one starts elsewhere than it ended."""
    if observations.shape != following.shape:
        raise DataError(f"next_observations has shape {following.shape}, not {observations.shape}")
    return np.any(observations[1:] != following[:-1], tuple(range(1, following.ndim)))
