"""Action spaces as rows of numbers: independent choices, and continuous values."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from graphrl import ops, tree
from graphrl.errors import BuildError, DataError
from graphrl.ops import Tensor
from graphrl.spaces.reading import Reader
from graphrl.spaces.structure import AnySpace, categories, space_tree
from graphrl.tree import Tree

_LARGEST_BOUND = 1e30
"""Beyond this, a bound is some environments' way to say that there is none."""


class Part(NamedTuple):
    """One leaf of an action space."""

    space: Any
    columns: slice
    """Its place in an encoded action."""
    branches: slice | None
    """Its rows of a mask, if it is discrete."""


def _is_bounded(leaf: Box) -> np.ndarray:
    return (leaf.low > -_LARGEST_BOUND) & (leaf.high < _LARGEST_BOUND)


def _scaling(leaf: Box) -> np.ndarray:
    """The centre, half-width, and float32 bounds of each element [4, size]."""
    bounded = _is_bounded(leaf)
    low, high = np.where(
        bounded, [leaf.low, leaf.high], np.reshape([-1, 1], (2, *[1] * bounded.ndim))
    )
    with np.errstate(over="ignore"):
        least, most = leaf.low.astype(np.float32), leaf.high.astype(np.float32)
    # Rounding to float32 must not take an action out of its space.
    least = np.where(least < leaf.low, np.nextafter(least, most), least)
    most = np.where(most > leaf.high, np.nextafter(most, least), most)
    half = np.where(high > low, (high - low) / 2, 1)
    return np.reshape([(low + high) / 2, half, least, most], (4, -1))


def _in_dtype(batch: np.ndarray, leaf: Any) -> np.ndarray:
    batch = batch.astype(leaf.dtype)
    # No float32 need lie between bounds that are equal.
    return batch.clip(leaf.low, leaf.high) if leaf.dtype == np.float64 else batch


class Branches:
    """An action space as a row with a column for each element of each leaf.

    A discrete element is a branch, encoded as an index from 0. Values and masks are [K, A], for K
    branches of at most A choices; `real` marks the entries that are not padding. An element of a
    Box is continuous, encoded so that its bounds lie at -1 and 1, if it has both. Rows are int64
    if all elements are discrete, and else float32.
    """

    def __init__(self, space: AnySpace) -> None:
        self.space, self._spaces = space, space_tree(space)
        self._reader = Reader(space, "action")
        self.parts: list[Part] = []
        self.width, sizes, scalings = 0, list[int](), list[Any]()
        for leaf in tree.leaves(self._spaces):
            count, rows = math.prod(leaf.shape), None
            if (known := categories(leaf)) is not None:
                rows, ones = slice(len(sizes), len(sizes) + count), np.ones(count)
                sizes += known[1].ravel().tolist()
                scalings.append([known[0].ravel(), ones, -np.inf * ones, np.inf * ones])
            elif leaf.dtype.kind == "f":
                scalings.append(_scaling(leaf))
            else:
                raise BuildError(
                    f"{leaf} holds whole numbers; make it a MultiDiscrete action space"
                )
            self.parts.append(Part(leaf, slice(self.width, self.width + count), rows))
            self.width += count
        self.sizes, self.shape = np.array(sizes, np.int64), (len(sizes), max(sizes, default=1))
        self.real = np.arange(self.shape[1]) < self.sizes[:, None]
        self.padded, self.is_discrete = not self.real.all(), len(sizes) == self.width
        self.encoded_space = MultiDiscrete(sizes) if self.is_discrete else self._mixed_space()
        self.dtype = np.dtype(self.encoded_space.dtype)
        scaling = np.concatenate(scalings, 1)
        self.starts = scaling[0].astype(self.dtype)
        self._scales, self._low, self._high = scaling[1:].astype(np.float32)
        self._lone_start = int(space.start) if isinstance(space, Discrete) else None

    def _mixed_space(self) -> Box:
        high = np.ones(self.width, np.float32)
        self.is_continuous = np.repeat(
            [part.branches is None for part in self.parts],
            [math.prod(part.space.shape) for part in self.parts],
        )
        """Which columns are not branches."""
        high[~self.is_continuous] = self.sizes - 1
        return Box(-self.is_continuous.astype(np.float32), high)

    def mask_space(self) -> Tree:
        """The space of a mask that allows everything; None without discrete elements."""
        real: Any = self.real
        return Box(real, real, dtype=real.dtype) if real.size else None

    def check_bounded(self, who: str) -> None:
        """Refuse a space with a continuous element that lacks a bound."""
        for part in self.parts:
            if part.branches is None and not _is_bounded(part.space).all():
                raise BuildError(f"{who} needs bounded actions, but the space holds {part.space}")

    def encode(self, actions: Any) -> np.ndarray:
        """Rows [B, width] for a list or batch of members of the space."""
        parts = [leaf.reshape(len(leaf), -1) for leaf in tree.leaves(self._reader(actions))]
        rows = (np.concatenate(parts, 1) if len(parts) > 1 else parts[0]) - self.starts
        return rows if self.is_discrete else (rows / self._scales).astype(np.float32)

    def members(self, rows: Tensor) -> Tree:
        """A batch in the form of the space and within its bounds, also inside a graph."""
        if self.is_discrete:
            rows = rows + ops.constant(self.starts)
        else:
            rows = rows * ops.constant(self._scales) + ops.constant(self.starts)
            rows = ops.minimum(ops.maximum(rows, ops.constant(self._low)), ops.constant(self._high))
        leaves = []
        for space, columns, branches in self.parts:
            leaf = ops.reshape(rows[:, columns], (-1, *space.shape))
            leaves.append(leaf if branches is None else ops.cast(leaf, "int64"))
        return tree.unflatten(self._spaces, leaves)

    def decode_batch(self, rows: np.ndarray) -> Tree:
        """Members of the space, batched as a vector environment takes them."""
        return tree.map_leaves(_in_dtype, self.members(rows), self._spaces)

    def decode(self, rows: np.ndarray) -> list[Any]:
        """A member of the space for each row."""
        if self._lone_start is not None:
            return [index + self._lone_start for (index,) in rows.tolist()]
        batch = self.decode_batch(rows)
        return list(batch) if isinstance(batch, np.ndarray) else tree.unstack(batch)

    def first_legal(self, legal: np.ndarray) -> np.ndarray:
        """For each mask [B, K, A], a row with the first legal choices, and zero elsewhere."""
        rows = np.zeros((len(legal), self.width), self.dtype)
        rows[:, slice(None) if self.is_discrete else ~self.is_continuous] = legal.argmax(-1)
        return rows

    def are_legal(self, rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Whether the mask [B, K, A] allows each row."""
        choices = rows if self.is_discrete else rows[:, ~self.is_continuous].astype(np.int64)
        return np.take_along_axis(mask, choices[..., None], -1).all((1, 2))  # type: ignore[return-value]

    def encode_mask(self, mask: Any) -> np.ndarray:
        """A mask [K, A] from one flag for each choice, flat or nested as the space is."""
        flags = _flat_flags(self.space, mask)
        if flags.size != self.sizes.sum():
            expected = f"{self.sizes.sum()} flags, one for each choice in {self.space}"
            raise DataError(f"an action mask needs {expected}; got {flags.size}")
        legal = np.zeros(self.shape, bool)
        legal[self.real] = flags
        if flags.dtype != bool and not set(flags.tolist()) <= {0, 1}:
            raise DataError(f"an action mask holds 1 for legal and 0 for illegal; got {flags}")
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
