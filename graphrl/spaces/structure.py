"""The leaves of a space, their dtypes inside a graph, and example values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from graphrl import tree
from graphrl.errors import BuildError
from graphrl.tree import Tree

Leaf = Box | Discrete | MultiDiscrete | MultiBinary
AnySpace = Space[Any]


@dataclass(frozen=True)
class Ranked:
    """A space with leading axes: values have the shape [batch, time, *space.shape]."""

    space: AnySpace
    batch: bool = True
    time: bool = False
    copies: int = 0
    """For the results of several networks side by side, the length of an axis before the batch."""

    @classmethod
    def of(cls, space: "AnySpace | Ranked") -> "Ranked":
        """A plain space stands for a batch of its members."""
        return space if isinstance(space, Ranked) else cls(space)

    def __str__(self) -> str:
        copies = (str(self.copies),) * bool(self.copies)
        return describe(self.space, copies + ("B",) * self.batch + ("T",) * self.time)


class Record(Dict):
    """The space of a named tuple. Fields that hold None are left out."""

    kind: Any


def space_tree(space: AnySpace) -> Tree:
    """Dict and Tuple spaces as plain dicts and tuples of leaf spaces."""
    if isinstance(space, Record):
        fields = (space.spaces.get(name) for name in space.kind._fields)
        return space.kind._make(None if x is None else space_tree(x) for x in fields)
    if isinstance(space, Dict):
        return {key: space_tree(child) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(space_tree(child) for child in space.spaces)
    if isinstance(space, Leaf):
        return space
    kinds = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
    raise BuildError(f"{space!r} is not supported; a space is a {kinds}")


def split_readable(space: AnySpace) -> tuple[AnySpace, dict[Any, AnySpace]]:
    """A Dict without the entries that arrays cannot hold, such as text; and those entries."""

    def is_readable(entry: AnySpace) -> bool:
        if isinstance(entry, Dict | Tuple):
            return all(map(is_readable, entry.values() if isinstance(entry, Dict) else entry))
        return isinstance(entry, Leaf)

    if not isinstance(space, Dict) or is_readable(space):
        return space, {}
    readable = Dict([(key, entry) for key, entry in space.items() if is_readable(entry)])
    others = {key: entry for key, entry in space.items() if key not in readable.spaces}
    return (readable, others) if readable else (space, {})


def tree_space(spaces: Tree) -> AnySpace:
    """The inverse of `space_tree`. Named tuples become `Record`s."""
    if hasattr(spaces, "_asdict"):
        record = Record([(k, tree_space(x)) for k, x in spaces._asdict().items() if x is not None])
        record.kind = type(spaces)
        return record
    if isinstance(spaces, dict):
        return Dict(
            [(key, tree_space(child)) for key, child in spaces.items() if child is not None]
        )
    if isinstance(spaces, (tuple, list)):
        return Tuple([tree_space(child) for child in spaces if child is not None])
    return spaces


def leaves(space: AnySpace) -> dict[str, Leaf]:
    """The leaf spaces by key, such as `camera/0`. A lone leaf has the empty key."""
    return tree.keyed_leaves(space_tree(space))


def graph_dtype(leaf: AnySpace) -> np.dtype[Any]:
    """The dtype of a leaf inside a graph and in memory: its own, but float32 for all floats."""
    dtype = np.dtype(leaf.dtype)
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def is_bytes(leaf: AnySpace) -> bool:
    """Whether a leaf holds uint8 values up to 255, as pixels do. Networks scale those."""
    return isinstance(leaf, Box) and leaf.dtype == np.uint8 and bool(leaf.high.max() == 255)


def unbounded(shape: tuple[int, ...], dtype: Any = np.float32, largest_byte: int = 255) -> Box:
    """The Box of all arrays of one shape and dtype; for uint8, up to `largest_byte`."""
    dtype = np.dtype(dtype)
    if dtype == np.uint8:
        return Box(0, largest_byte, shape, np.uint8)
    if dtype.kind in "iu":
        return Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return Box(low, high, shape, dtype.type)


def categories(leaf: AnySpace) -> tuple[np.ndarray, np.ndarray] | None:
    """The first value and number of values of each element, or None for a Box."""
    if isinstance(leaf, Discrete):
        return np.asarray(leaf.start, np.int64), np.asarray(leaf.n, np.int64)
    if isinstance(leaf, MultiDiscrete):
        return leaf.start.astype(np.int64), leaf.nvec.astype(np.int64)
    if isinstance(leaf, MultiBinary):
        return np.zeros(leaf.shape, np.int64), np.full(leaf.shape, 2)
    return None


def sample(space: AnySpace, leading: tuple[int, ...], rng: np.random.Generator) -> Tree:
    """Random members with leading axes, in graph dtypes. The space's own generator is not used."""

    def draw(leaf: Any) -> np.ndarray:
        shape = leading + leaf.shape
        if (known := categories(leaf)) is not None:
            values = known[0] + rng.integers(known[1], size=shape)
        elif leaf.dtype.kind == "f":
            values = rng.standard_normal(shape)
            narrow = (leaf.low > -1e6) & (leaf.high < 1e6)
            low, high = np.where(narrow, leaf.low, 0), np.where(narrow, leaf.high, 0)
            values = np.where(
                narrow, rng.uniform(low, high, shape), values.clip(leaf.low, leaf.high)
            )
        else:
            low = np.maximum(leaf.low.astype(float), np.minimum(leaf.high.astype(float), -256))
            high = np.minimum(leaf.high.astype(float), low + 512)
            values = rng.integers(low.astype(int), high.astype(int), shape, endpoint=True)
        return np.asarray(values, graph_dtype(leaf))

    return tree.map_leaves(draw, space_tree(space))


def describe(space: AnySpace, leading: tuple[str, ...] = ()) -> str:
    """A short form for messages, such as `{camera: uint8[B, 84, 84], speed: float32[B]}`."""
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{k}: {describe(v, leading)}" for k, v in space.items()) + "}"
    if isinstance(space, Tuple):
        return "(" + ", ".join(describe(child, leading) for child in space.spaces) + ")"
    kind = f"Discrete({space.n})" if isinstance(space, Discrete) else graph_dtype(space).name
    return f"{kind}[{', '.join(map(str, (*leading, *(space.shape or ()))))}]"
