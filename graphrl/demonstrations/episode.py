"""An episode to learn from."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrl.errors import DataError
from graphrl.spaces import AnySpace
from graphrl.spaces.reading import flag
from graphrl.tree import Tree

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


def stack_members(members: list[Any]) -> Tree:
    """Members of a space as a batch. Unlike in a tree, a list inside one is an array."""
    if isinstance(members[0], dict):
        return {key: stack_members([member[key] for member in members]) for key in members[0]}
    if isinstance(members[0], tuple):
        return tuple(stack_members(list(column)) for column in zip(*members, strict=True))
    return np.array(members)


def spaces_of(source: object) -> Spaces | None:
    """The spaces of an environment or a dataset, if it has any."""
    spaces = getattr(source, "observation_space", None), getattr(source, "action_space", None)
    return None if spaces[0] is None or spaces[1] is None else (spaces[0], spaces[1])
