"""Storage for observations that keeps each large frame once."""

import math
from typing import Any

import numpy as np

from graphrl import spaces, tree
from graphrl.spaces import AnySpace
from graphrl.spaces.images import guess_channels
from graphrl.storage import PART_BYTES, Chunks
from graphrl.tree import Tree

Slots = slice | np.ndarray

MIN_SHARED_BYTES = 128
"""A smaller value is cheaper to store twice than to refer to."""
MIN_FRAME_BYTES = 256
_OBJECT_BYTES = 80
_MAX_SPARES = 256


class FrameColumn:
    """An array-like column whose rows refer to frames, which equal neighbours share.

    Frames are matched by content, so this holds for stacks that an environment made as well, and
    what is read is always what was written.
    """

    def __init__(self, capacity: int, layout: "_Layout") -> None:
        self.layout = layout
        self.frames = np.empty((capacity, layout.count), object)

    def __setitem__(self, slots: Slots, values: np.ndarray) -> None:
        if values.dtype == object:  # Another column's `frames`.
            self.frames[slots] = values
            return
        layout = self.layout
        planes = np.moveaxis(values, -1, 1) if layout.last_axis else values
        known, recent, rows = layout.recent, {}, []
        for frame in planes.reshape(len(values) * layout.count, -1):
            if (content := frame.tobytes()) not in recent:
                recent[content] = known.get(content) or layout.lasting(content, len(self.frames))
            rows.append(recent[content])
        layout.recent = recent
        self.frames[slots] = np.fromiter(rows, object, len(rows)).reshape(-1, layout.count)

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
        self.recent: dict[bytes, bytearray] = {}
        self._spares: list[bytearray] = []

    def lasting(self, content: bytes, capacity: int) -> bytearray:
        """A copy to keep. Allocated one by one among temporaries, frames would take 15% more."""
        if not self._spares:
            count = min(_MAX_SPARES, 1 + capacity // 100)
            self._spares = [bytearray(len(content)) for _ in range(count)]
        frame = self._spares.pop()
        frame[:] = content
        return frame

    def bytes_per_step(self) -> int:
        if not self.shared:
            return 2 * self.bytes
        new_frames = 3 if self.count % 3 == 0 and len(self.shape) == 3 else 1  # Colour planes.
        return new_frames * (self.bytes // self.count + _OBJECT_BYTES) + 16 * self.count

    def column(self, capacity: int) -> FrameColumn | np.ndarray:
        if self.shared:
            return FrameColumn(capacity, self)
        return np.zeros((capacity, *self.shape), self.dtype)


def save_column_pair(before: Any, after: Any, size: int) -> dict[str, Any]:
    """The first rows of a leaf's two columns. Frames are stored once there too, a few at a time."""
    if isinstance(before, np.ndarray):
        return {"before": Chunks.of(before[:size]), "after": Chunks.of(after[:size])}
    frames = np.concatenate([before.frames[:size], after.frames[:size]]).ravel()
    identities = np.fromiter(map(id, frames), np.int64, len(frames))
    _, first_use, numbers = np.unique(identities, return_index=True, return_inverse=True)
    frame_bytes = before.layout.bytes // before.layout.count
    count = max(1, PART_BYTES // frame_bytes)
    groups = (frames[first_use[start : start + count]] for start in range(0, len(first_use), count))
    pieces = (np.frombuffer(b"".join(group), np.uint8).reshape(-1, frame_bytes) for group in groups)
    return {"frames": Chunks(pieces), "numbers": numbers.reshape(2, size, before.layout.count)}


def load_column_pair(before: Any, after: Any, saved: dict[str, Any]) -> None:
    """The inverse of `save_column_pair`."""
    if isinstance(before, np.ndarray):
        saved["before"].fill(before)
        saved["after"].fill(after)
        return
    frames = np.array([row.tobytes() for piece in saved["frames"].pieces for row in piece], object)
    for column, numbers in zip((before, after), saved["numbers"], strict=True):
        column.frames[: len(numbers)] = frames[numbers]


def observation_bytes(space: AnySpace) -> int:
    """About how much one step's observations take, if their leading or channel axis is a stack."""
    return sum(_Layout(leaf).bytes_per_step() for leaf in spaces.leaves(space).values())


def observation_columns(space: AnySpace, capacity: int) -> tuple[Tree, Tree]:
    """Trees of columns for the observations before and after each step."""
    layouts = tree.map_leaves(_Layout, spaces.space_tree(space))
    before, after = (tree.map_leaves(lambda x: x.column(capacity), layouts) for _ in range(2))
    return before, after
