"""Tables that are changed in place: the one exception to values that never change."""

from collections.abc import Callable

import numpy as np

from graphrl import ops, spaces
from graphrl.graph.frame_columns import MIN_SHARED_BYTES, FrameColumn, FramePool
from graphrl.graph.variable import Variable
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace
from graphrl.tensor import Native


class Storage(Variable):
    """A table with a member of `space` in each row. Read it with `ops.take(storage.value, index)`.

    It is allocated when it is first used, and lies either on the host or on the backend.

    Args:
        rows: How many rows it has.
        space: A leaf space.
        dtype: By default that of the space inside a graph.
        filled: Says how many rows at the start have been written; checkpoints hold only those.
        twin: A storage whose rows are often the same, as next observations are observations. On
            the host, the two keep each large frame once.
    """

    def __init__(
        self,
        rows: int,
        space: AnySpace,
        *,
        dtype: str | None = None,
        filled: Callable[[], int] | None = None,
        twin: "Storage | None" = None,
    ) -> None:
        dtype = dtype or spaces.graph_dtype(space).name
        super().__init__((rows, *(space.shape or ())), trainable=False, dtype=dtype)
        self.space, self.filled = space, filled or (lambda: self.shape[0])
        self.row_bytes = self.size // rows * np.dtype(dtype).itemsize
        self.pool: FramePool | None = None
        if self.row_bytes >= MIN_SHARED_BYTES and dtype != "float64":
            self.pool = twin.pool if twin else FramePool(self.shape[1:], np.dtype(dtype))

    @property
    def value(self) -> Native:
        """The table. On the host it is an array, or a column of frames."""
        return super().value

    def scatter(self, index: Tensor, rows: Tensor) -> None:
        """Write `rows` [B, ...] at `index` [B]. Which row a repeated index gets is left open."""
        ops.active.get().scatter(self, index, rows)

    def allocate(self, shares_frames: bool = True) -> np.ndarray | FrameColumn:
        """The table on the host, at the start of a run."""
        row = np.full(self.shape[1:], self.initializer, self.dtype)
        if self.pool is not None and shares_frames:
            return FrameColumn(self.shape[0], self.pool, row)
        # The system gives zeros their pages only when they are written.
        return np.full(self.shape, row) if row.any() else np.zeros(self.shape, self.dtype)

    def from_array(self, array: np.ndarray) -> np.ndarray | FrameColumn:
        """The table on the host, with the rows of a plain array."""
        if self.pool is None:
            return array
        column, filled = self.allocate(), self.filled()
        column[:filled] = array[:filled]
        return column
