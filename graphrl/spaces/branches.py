"""Discrete action spaces as rows of independent choices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple

from graphrl import tree
from graphrl.errors import BuildError, DataError
from graphrl.spaces.reading import Reader
from graphrl.spaces.structure import AnySpace, categories, space_tree
from graphrl.tree import Tree


class Branches:
    """A discrete action space as K branches, one for each element of each leaf.

    Inside a graph an action is [K] indices from 0, and values and masks are [K, A], where A is the
    size of the largest branch. `real` marks the entries that are not padding.
    """

    def __init__(self, space: AnySpace) -> None:
        self.space, self._spaces = space, space_tree(space)
        self._reader = Reader(space, "action")
        starts, sizes = [], []
        for leaf in tree.leaves(self._spaces):
            if (known := categories(leaf)) is None:
                raise BuildError(f"this agent needs discrete actions, but the space holds {leaf}")
            starts += known[0].ravel().tolist()
            sizes += known[1].ravel().tolist()
        self.starts, self.sizes = np.array(starts), np.array(sizes)
        self.shape = (len(sizes), max(sizes))
        self.real = np.arange(max(sizes)) < self.sizes[:, None]
        self.padded = not self.real.all()
        self._lone_start = starts[0] if isinstance(space, Discrete) else None

    def encode(self, actions: Any) -> np.ndarray:
        """Indices [B, K] for a list or batch of members of the space."""
        parts = [leaf.reshape(len(leaf), -1) for leaf in tree.leaves(self._reader(actions))]
        return (np.concatenate(parts, 1) if len(parts) > 1 else parts[0]) - self.starts

    def split(self, values: Any, reshape: Callable[..., Any]) -> Tree:
        """Values [B, K], in any kind of array, as a batch in the form of the space."""
        end = 0

        def cut(leaf: Any) -> Any:
            nonlocal end
            return reshape(values[:, end : (end := end + math.prod(leaf.shape))], (-1, *leaf.shape))

        return tree.map_leaves(cut, self._spaces)

    def decode_batch(self, indices: np.ndarray) -> Tree:
        """Members of the space for indices [B, K], batched as a vector environment takes them."""
        batch = self.split(indices + self.starts, np.ndarray.reshape)
        return tree.map_leaves(lambda x, leaf: x.astype(leaf.dtype), batch, self._spaces)

    def decode(self, indices: np.ndarray) -> list[Any]:
        """A member of the space for each row of indices [B, K]."""
        if self._lone_start is not None:
            return [index + self._lone_start for (index,) in indices.tolist()]
        return tree.unstack(self.decode_batch(indices))

    def encode_mask(self, mask: Any) -> np.ndarray:
        """A mask [K, A] from one flag for each choice, flat or nested as the space is."""
        flags = _flat_flags(self.space, mask)
        if flags.size != self.sizes.sum():
            expected = f"{self.sizes.sum()} flags, one for each choice in {self.space}"
            raise DataError(f"an action mask needs {expected}; got {flags.size}")
        legal = np.zeros(self.shape, bool)
        legal[self.real] = flags
        return legal


def _flat_flags(space: AnySpace, mask: Any) -> np.ndarray:
    if isinstance(mask, np.ndarray) and mask.dtype != object:
        return mask.ravel()
    if isinstance(space, Dict) and isinstance(mask, dict):
        if mask.keys() != space.spaces.keys():
            raise DataError(f"an action mask needs the keys {list(space)}; got {list(mask)}")
        parts = [_flat_flags(child, mask[key]) for key, child in space.items()]
    elif isinstance(space, Tuple) and len(mask) == len(space):
        parts = [_flat_flags(child, part) for child, part in zip(space.spaces, mask, strict=True)]
    else:
        parts = [np.ravel(part) for part in tree.leaves(list(mask))]
    return np.concatenate(parts)
