"""A sum tree that NumPy can walk quickly."""

import functools
import math

import numpy as np

_FAN_OUT = 16
_MAX_TOP = 256
# As arrays, these spare NumPy a conversion in every call.
_BITS, _ONES = np.array(4), np.ones(_FAN_OUT)
_LATER_SIBLINGS = np.tri(_FAN_OUT, k=-1)


@functools.lru_cache(8)
def _row_starts(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape) * _FAN_OUT


class SumTree:
    """Non-negative masses, with lookup by cumulative mass in logarithmic time.

    The tree is wide and shallow, as a level costs a few NumPy calls whatever its width. Sums are
    always taken afresh from the children, so rounding errors do not pile up.
    """

    def __init__(self, capacity: int) -> None:
        self.levels: list[np.ndarray] = []
        """From the leaves up, as rows of siblings."""
        while capacity > _MAX_TOP or not self.levels:
            capacity = -(-capacity // _FAN_OUT)
            self.levels.append(np.zeros((capacity, _FAN_OUT)))
        self.top = np.zeros(capacity)
        self.masses = self.levels[0].ravel()
        sums = [level.ravel() for level in self.levels[1:]] + [self.top]
        self._parents, self._downwards = (
            list(zip(self.levels, sums, strict=True)),
            self.levels[::-1],
        )

    def set(self, slots: np.ndarray, masses: np.ndarray | float) -> None:
        """Set masses. For a repeated slot the last one counts."""
        self.masses[slots] = masses
        for level, sums in self._parents:
            slots = slots >> _BITS
            sums[slots] = level.take(slots, 0).dot(_ONES)

    def sum_all(self) -> None:
        """Take all sums afresh, after `masses` was written directly."""
        for level, sums in self._parents:
            sums[: len(level)] = level.dot(_ONES)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The slot at each share of the total mass, in (0, 1]. Empty slots must come last."""
        ends = np.add.accumulate(self.top)
        points = shares * ends[-1]
        nodes = ends.searchsorted(points)
        # Measured back from a node's end, a point cannot be rounded into its empty last children.
        beyond, rows = ends.take(nodes) - points, _row_starts(shares.shape)
        for level in self._downwards:
            after = level.take(nodes, 0) @ _LATER_SIBLINGS  # Several times quicker than cumsum.
            children = (after <= beyond[..., None]).argmax(-1)
            nodes = (nodes << _BITS) + children
            if level is not self.levels[0]:
                beyond -= after.take(rows + children)
        return nodes
