"""Storage for observations that keeps each large frame once."""

import math

import numpy as np

from graphrl import spaces, tree
from graphrl.spaces import AnySpace
from graphrl.spaces.images import guess_channels
from graphrl.tree import Tree

Slots = slice | np.ndarray

MIN_SHARED_BYTES = 128
"""A smaller value is cheaper to store twice than to refer to."""
MIN_FRAME_BYTES = 256
_OBJECT_BYTES = 64


class FrameColumn:
    """An array-like column whose rows refer to immutable frames, which equal neighbours share.

    Frames are matched by content, so this holds for stacks that an environment made as well, and
    what is read is always what was written.
    """

    def __init__(self, capacity: int, layout: "_Layout") -> None:
        self.layout = layout
        self.frames = np.empty((capacity, layout.count), object)

    def __setitem__(self, slots: Slots, values: np.ndarray) -> None:
        layout = self.layout
        planes = np.moveaxis(values, -1, 1) if layout.last_axis else values
        frames = planes.reshape(len(values) * layout.count, -1)
        known = layout.recent
        recent: dict[bytes, bytes] = {}
        rows = np.empty(len(frames), object)
        for i, frame in enumerate(frames):
            content = frame.tobytes()
            rows[i] = recent.setdefault(content, known.get(content, content))
        self.frames[slots], layout.recent = rows.reshape(len(values), -1), recent

    def take(self, slots: np.ndarray, axis: int) -> np.ndarray:
        layout = self.layout
        content = bytearray().join(self.frames.take(slots, axis).ravel().tolist())
        values = np.frombuffer(content, layout.dtype).reshape(slots.shape + layout.stored_shape)
        return np.moveaxis(values, slots.ndim, -1) if layout.last_axis else values


class _Layout:
    """How one leaf is cut into frames: along its first axis, or an image along its channels."""

    def __init__(self, leaf: AnySpace) -> None:
        self.shape, self.dtype = leaf.shape or (), spaces.graph_dtype(leaf)
        self.bytes = math.prod(self.shape) * self.dtype.itemsize
        self.shared = self.bytes >= MIN_SHARED_BYTES
        channels_last = len(self.shape) == 3 and guess_channels(self.shape) == "last"
        count = self.shape[-1 if channels_last else 0] if len(self.shape) > 1 else 1
        self.count = count if count <= 32 and self.bytes >= MIN_FRAME_BYTES * count else 1
        self.last_axis = channels_last and self.count > 1
        self.stored_shape = (self.shape[-1], *self.shape[:-1]) if self.last_axis else self.shape
        self.recent: dict[bytes, bytes] = {}

    def bytes_per_step(self) -> int:
        if not self.shared:
            return 2 * self.bytes
        new_frames = 3 if self.count % 3 == 0 and len(self.shape) == 3 else 1  # Colour planes.
        return new_frames * (self.bytes // self.count + _OBJECT_BYTES) + 16 * self.count

    def column(self, capacity: int) -> FrameColumn | np.ndarray:
        if self.shared:
            return FrameColumn(capacity, self)
        return np.zeros((capacity, *self.shape), self.dtype)


def observation_bytes(space: AnySpace) -> int:
    """About how much one step's observations take, if their leading or channel axis is a stack."""
    return sum(_Layout(leaf).bytes_per_step() for leaf in spaces.leaves(space).values())


def observation_columns(space: AnySpace, capacity: int) -> tuple[Tree, Tree]:
    """Trees of columns for the observations before and after each step."""
    layouts = tree.map_leaves(_Layout, spaces.space_tree(space))
    before, after = (tree.map_leaves(lambda x: x.column(capacity), layouts) for _ in range(2))
    return before, after
