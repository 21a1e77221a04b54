"""Between an environment's values and the arrays that an agent works with."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from graphrl import tree
from graphrl.errors import DataError
from graphrl.spaces.branches import Branches
from graphrl.spaces.reading import Reader, flag
from graphrl.spaces.structure import (
    AnySpace,
    is_bytes,
    leaves,
    space_tree,
    split_readable,
    unbounded,
)
from graphrl.tensor import Native
from graphrl.tree import Tree

MASK_KEY = "action_mask"

Info = Mapping[str, Any]
Infos = Info | list[Info]
"""A vector environment's dict of arrays, or a dict for each row."""


class Observed(NamedTuple):
    """A batch of observations, and their legal actions [B, K, A] or None if all are legal."""

    observation: Tree
    mask: Native | None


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
    scores: Mapping[int, float | None] | None = None
    """The environments whose game is over, each with the return that it recorded, if any.

    A game may last for several episodes, one for each life. By default, each episode is a game.
    """
    infos: Mapping[int, Info] | None = None
    """The last info of those games, where they gave one."""
    agent_rewards: np.ndarray | None = None
    """For a team, each agent's own [B, n]. `reward` is their mean."""


_read_rewards = Reader(unbounded(()), "reward")


class Codec:
    """Encodes what one kind of environment gives, and decodes actions for it."""

    agents: Sequence[Any] = ()
    """A team's, by name."""
    state_space: AnySpace | None = None
    unreadable: Mapping[Any, AnySpace] = {}
    """The entries of the environment's observations that `observation_space` leaves out."""
    masks_come_in_info = False
    """Whether an info has held one so far."""

    def __init__(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        observation_space, self.unreadable = split_readable(observation_space)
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

    def encode_rewards(self, rewards: Any) -> np.ndarray:
        """A batch of rewards. Each may be an array with one element."""
        try:
            return _read_rewards(rewards)
        except DataError as error:
            if not np.iterable(rewards):
                raise
            if not all(np.size(x) == 1 for x in rewards):
                if not isinstance(self.action_space, Tuple):
                    raise
                raise DataError(
                    f"{error}; for a reward by agent, use vdn or qmix, or ippo"
                ) from None
        return _read_rewards([np.ravel(reward)[0] for reward in rewards])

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

    def count(self, observations: Any) -> int:
        """How many observations there are in a list or batch."""
        if isinstance(observations, list):
            return len(observations)
        return len(tree.leaves(self._reader(observations))[0])

    def has_masks(self) -> bool:
        """Whether the environment is known to give action masks."""
        return self.masks_come_in_info or self._mask_reader is not None

    def encode_step(self, results: Sequence[tuple[Any, ...]]) -> Step:
        """Encode what `env.step` returned in each of several environments."""
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        try:
            may_end = any(terminated) or any(truncated)
        except ValueError:  # An array of several flags, which `flag` will name.
            may_end = True
        ended, terminal = [], np.zeros(len(results), bool)
        if may_end:
            for row, (stops, is_cut) in enumerate(zip(terminated, truncated, strict=True)):
                if stops is not False or is_cut is not False:
                    terminal[row] = stops = flag(stops, "terminated")
                    if flag(is_cut, "truncated") or stops:
                        ended.append(row)
        following = self.encode(list(observations), infos)
        return Step(ALL_ROWS, following, self.encode_rewards(rewards), terminal, ended)

    def decode_actions(self, indices: np.ndarray) -> list[Any]:
        """An action for each row of indices [B, K]."""
        return self.branches.decode(indices)

    def action_for(self, indices: np.ndarray, observed: Observed) -> Any:
        """The action that a single environment is to take, having shown `observed`."""
        return self.branches.decode(indices)[0]

    def actions_for(self, indices: np.ndarray, observed: Observed) -> Any:
        """The same for several environments, batched as a vector environment takes them."""
        return self.branches.decode_batch(indices)

    def indices_for(self, action: Any, observed: Observed) -> np.ndarray:
        """The inverse of `action_for`."""
        return self.branches.encode([action])

    def by_action(self, values: np.ndarray) -> Any:
        """Values [K, A, ...] as users get them: NaN for padding, and no axis for a lone branch."""
        values[~self.branches.real] = np.nan
        return values[0] if isinstance(self.action_space, Discrete) else values

    def by_agent(self, values: np.ndarray) -> Any:
        """One environment's number, or a team's for each agent, as users get it."""
        return float(values)

    def for_independent_agents(self) -> "Codec":
        """This codec for a team whose agents each learn from what they saw, without a state."""
        return self

    def with_state(self, observed: Observed, states: list[Any]) -> Observed:
        """`observed` with these global states, which only teams have."""
        return observed

    def is_same(self, latest: Observed, observed: Observed) -> bool:
        """Whether two encodings show the same observation."""
        if isinstance(observed.observation, np.ndarray):
            return observed.observation.tobytes() == latest.observation.tobytes()
        return all(
            tree.leaves(tree.map_leaves(np.array_equal, latest.observation, observed.observation))
        )

    def legal(self, mask: np.ndarray | None, count: int) -> np.ndarray:
        """The mask [count, K, A], spelt out if all actions are legal."""
        return self.branches.real[None].repeat(count, 0) if mask is None else mask

    def with_like_masks(self, parts: Sequence[Observed]) -> Sequence[Observed]:
        """The same batches, each with a mask if any of them has one."""
        if all(part.mask is None for part in parts):
            return parts
        return [x._replace(mask=self.legal(x.mask, len(tree.leaves(x)[0]))) for x in parts]

    def replace_rows(self, observed: Observed, rows: Rows, new: Observed) -> Observed:
        """A copy of `observed` with other values in some rows."""
        observed, new = self.with_like_masks([observed, new])
        return replace_rows(observed, rows, new)

    def check_same(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        """Refuse an environment whose values mean something else."""
        checks = {
            "observation": (
                self.observation_space,
                split_readable(observation_space)[0],
                _reads_alike,
            ),
            "action": (self.action_space, action_space, operator.eq),
        }
        for name, (own, other, agree) in checks.items():
            ours, theirs = leaves(own), leaves(other)
            if ours.keys() != theirs.keys() or not all(agree(ours[x], theirs[x]) for x in ours):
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


def _reads_alike(own: AnySpace, other: AnySpace) -> bool:
    """Whether two leaves hold the same kind of number. Bounds may differ, but no image's scale."""
    if not isinstance(own, Box) or not isinstance(other, Box):
        return own == other
    forms = {(x.shape, np.dtype(x.dtype).kind.replace("u", "i"), is_bytes(x)) for x in (own, other)}
    if len(forms) > 1:
        return False
    if len(own.shape) < 2 or 0 in own.shape:
        return True
    narrow, wide = sorted(float(x.high.max()) - float(x.low.min()) for x in (own, other))
    return not (narrow <= 2 and wide == 255)
