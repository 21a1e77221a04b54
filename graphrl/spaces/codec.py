"""Between an environment's values and the arrays that an agent works with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Discrete

from graphrl import tree
from graphrl.errors import DataError
from graphrl.spaces.branches import Branches
from graphrl.spaces.reading import Reader
from graphrl.spaces.structure import AnySpace, leaves, space_tree, unbounded
from graphrl.tree import Tree

MASK_KEY = "action_mask"

Info = Mapping[str, Any]


class Observed(NamedTuple):
    """A batch of observations, and their legal actions [B, K, A] or None if all are legal."""

    observation: Tree
    mask: np.ndarray | None


Rows = slice | np.ndarray
ALL_ROWS = slice(None)


class Step(NamedTuple):
    """What one round of actions led to in a group of environments."""

    rows: Rows
    """The environments that took their action. The next four fields have an entry for each."""
    following: Observed
    reward: np.ndarray
    terminated: np.ndarray
    ended: list[int]
    """The positions among `rows` whose episode terminated or was cut."""
    restarted: np.ndarray | None = None
    """The environments that began an episode, and what they saw first."""
    first: Observed | None = None


class Codec:
    """Encodes what one kind of environment gives, and decodes actions for it."""

    one_branch_per_agent = False
    state_space: AnySpace | None = None
    masks_come_in_info = False
    """Whether an info has held one so far."""

    def __init__(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        space_tree(observation_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.branches = Branches(action_space)
        self.input_space = observation_space
        """What the graph gets: the observation without its mask."""
        self._mask_reader = None
        if isinstance(observation_space, Dict) and MASK_KEY in observation_space.spaces:
            self.input_space = Dict([p for p in observation_space.items() if p[0] != MASK_KEY])
            self._mask_reader = Reader(Dict({MASK_KEY: observation_space[MASK_KEY]}), "observation")
        self._may_hide_mask = isinstance(observation_space, Dict) and self._mask_reader is None
        self._reader = Reader(self.input_space, "observation")
        self.encode_rewards = Reader(unbounded(()), "reward")

    def encode(self, observations: Any, infos: Sequence[Info]) -> Observed:
        """Encode a list or batch of observations, with one info for each."""
        encoded = self._reader(observations)
        if self._may_hide_mask and isinstance(observations, list) and MASK_KEY in observations[0]:
            raise DataError(f"the observation has an {MASK_KEY!r}; declare it in observation_space")
        if self._mask_reader is not None:
            batch = self._mask_reader(observations)[MASK_KEY]
            masks = tree.unstack(batch)
        elif any(infos):
            masks = [info.get(MASK_KEY) for info in infos]
            self.masks_come_in_info |= any(mask is not None for mask in masks)
        else:
            masks = []
        branches = self.branches
        if masks and any(mask is not None for mask in masks):
            legal = [branches.real if m is None else branches.encode_mask(m) for m in masks]
            return Observed(encoded, np.array(legal))
        return Observed(encoded, self.legal(None, len(infos)) if branches.padded else None)

    def has_masks(self) -> bool:
        """Whether the environment is known to give action masks."""
        return self.masks_come_in_info or self._mask_reader is not None

    def encode_step(self, results: Sequence[tuple[Any, ...]]) -> Step:
        """Encode what `env.step` returned in each of several environments."""
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        ended = []
        if any(terminated) or any(truncated):
            ended = [i for i in range(len(results)) if terminated[i] or truncated[i]]
        following = self.encode(list(observations), infos)
        return Step(
            ALL_ROWS, following, self.encode_rewards(rewards), np.array(terminated, bool), ended
        )

    def decode_actions(self, indices: np.ndarray) -> list[Any]:
        """An action for each row of indices [B, K]."""
        return self.branches.decode(indices)

    def action_for(self, indices: np.ndarray, seen: Observed) -> Any:
        """The action that a single environment is to take, having shown `seen`."""
        return self.branches.decode(indices)[0]

    def indices_for(self, action: Any, seen: Observed) -> np.ndarray:
        """The inverse of `action_for`."""
        return self.branches.encode([action])

    def by_action(self, values: np.ndarray) -> Any:
        """Values [K, A, ...] as users get them: NaN for padding, and no axis for a lone branch."""
        values[~self.branches.real] = np.nan
        return values[0] if isinstance(self.action_space, Discrete) else values

    def with_state(self, seen: Observed, states: list[Any]) -> Observed:
        """`seen` with these global states, which only teams have."""
        return seen

    def is_same(self, latest: Observed, seen: Observed) -> bool:
        """Whether two encodings show the same observation."""
        if isinstance(seen.observation, np.ndarray):
            return seen.observation.tobytes() == latest.observation.tobytes()
        return all(
            tree.leaves(tree.map_leaves(np.array_equal, latest.observation, seen.observation))
        )

    def legal(self, mask: np.ndarray | None, count: int) -> np.ndarray:
        """The mask [count, K, A], spelt out if all actions are legal."""
        return self.branches.real[None].repeat(count, 0) if mask is None else mask

    def replace_rows(self, seen: Observed, rows: Rows, new: Observed) -> Observed:
        """A copy of `seen` with other values in some rows."""
        if seen.mask is not None or new.mask is not None:
            seen, new = (
                x._replace(mask=self.legal(x.mask, len(tree.leaves(x)[0]))) for x in (seen, new)
            )
        return replace_rows(seen, rows, new)

    def check_same(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        """Refuse an environment whose values mean something else. Observed bounds may differ."""
        checks = {
            "observation": (self.observation_space, observation_space, _outline),
            "action": (self.action_space, action_space, leaves),
        }
        for name, (own, other, form) in checks.items():
            if form(own) != form(other):
                raise DataError(f"the agent was built for the {name} space {own}, not for {other}")


def take_rows(values: Tree, rows: Rows) -> Tree:
    """Some rows of each leaf."""
    return values if rows is ALL_ROWS else tree.map_leaves(lambda x: x[rows], values)


def replace_rows(values: Tree, rows: Rows, new: Tree) -> Tree:
    """A copy of `values` with `new` in some rows of each leaf."""

    def replace(old: np.ndarray, part: np.ndarray) -> np.ndarray:
        copy = old.copy()
        copy[rows] = part
        return copy

    return new if rows is ALL_ROWS else tree.map_leaves(replace, values, new)


def _outline(space: AnySpace) -> dict[str, Any]:
    return {key: x.shape if hasattr(x, "low") else x for key, x in leaves(space).items()}
