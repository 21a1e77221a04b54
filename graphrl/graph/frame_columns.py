"""A table on the host that keeps each large frame once."""

import math

import numpy as np

from graphrl.spaces.images import guess_channels

MIN_SHARED_BYTES = 128
"""A smaller value is cheaper to store twice than to refer to."""
_MIN_FRAME_BYTES = 256
_MAX_FRAMES = 32
_OBJECT_BYTES = 80
_MAX_SPARES = 256


class FramePool:
    """Cuts values into frames: along their first axis, or an image along its channels.

    A frame that equals one of the last write is not kept again. Flags take a bit each.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
        self.shape, self.dtype, self.is_flags = shape, dtype, dtype.kind == "b"
        size = math.prod(shape)
        channels_last = len(shape) == 3 and guess_channels(shape) == "last"
        count = shape[-1 if channels_last else 0] if len(shape) > 1 else 1
        is_cut = count <= _MAX_FRAMES and size * dtype.itemsize >= _MIN_FRAME_BYTES * count
        self.count = count if is_cut else 1
        self.last_axis = channels_last and self.count > 1
        self.stored_shape = (shape[-1], *shape[:-1]) if self.last_axis else shape
        self.frame_size = size // self.count
        self.frame_bytes = -(-self.frame_size * (1 if self.is_flags else 8 * dtype.itemsize) // 8)
        self._recent: dict[bytes, bytearray] = {}
        self._spares: list[bytearray] = []

    def bytes_per_row(self, new_frames: int) -> int:
        """What a row takes if so many of its frames are new."""
        return new_frames * (self.frame_bytes + _OBJECT_BYTES) + 8 * self.count

    def frames_of(self, values: np.ndarray, capacity: int) -> np.ndarray:
        """An object array [rows, count] of the frames of some values."""
        planes = np.moveaxis(values, -1, 1) if self.last_axis else values
        planes = planes.reshape(-1, self.frame_size)
        known, recent, frames = self._recent, {}, []
        for plane in np.packbits(planes, 1) if self.is_flags else planes:
            if (content := plane.tobytes()) not in recent:
                recent[content] = known.get(content) or self._lasting(content, capacity)
            frames.append(recent[content])
        self._recent = recent
        return np.fromiter(frames, object, len(frames)).reshape(-1, self.count)

    def values_of(self, frames: np.ndarray) -> np.ndarray:
        """The inverse of `frames_of`, for any leading axes."""
        content, leading = bytearray().join(frames.ravel().tolist()), frames.shape[:-1]
        if self.is_flags:
            bits = np.frombuffer(content, np.uint8).reshape(-1, self.frame_bytes)
            values = np.unpackbits(bits, 1, self.frame_size).view(bool)
        else:
            values = np.frombuffer(content, self.dtype)
        values = values.reshape(leading + self.stored_shape)
        return np.moveaxis(values, len(leading), -1) if self.last_axis else values

    def _lasting(self, content: bytes, capacity: int) -> bytearray:
        """A copy to keep. Allocated one by one among temporaries, frames would take 15% more."""
        if not self._spares:
            count = min(_MAX_SPARES, 1 + capacity // 100)
            self._spares = [bytearray(len(content)) for _ in range(count)]
        frame = self._spares.pop()
        frame[:] = content
        return frame


class FrameColumn:
    """An array-like table whose rows refer to frames, which equal neighbours share.

    Frames are matched by content, so this holds for stacks that an environment made as well, and
    what is read is always what was written.
    """

    def __init__(self, rows: int, pool: FramePool, initial_row: np.ndarray) -> None:
        self.pool, self.shape, self.dtype = pool, (rows, *pool.shape), pool.dtype
        self.frames = np.tile(pool.frames_of(initial_row[None], 0), (rows, 1))

    def __setitem__(self, index: slice | np.ndarray, values: np.ndarray) -> None:
        """Write values, or another column's `frames`."""
        is_cut = values.dtype == object
        self.frames[index] = values if is_cut else self.pool.frames_of(values, len(self.frames))

    def take(self, index: np.ndarray, axis: int) -> np.ndarray:
        """The values in some rows."""
        return self.pool.values_of(self.frames.take(index, axis))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.pool.values_of(self.frames)
