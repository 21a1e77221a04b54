"""A sum tree that NumPy can walk quickly."""

import numpy as np

_BITS = 5
_FAN_OUT = 1 << _BITS
_MAX_TOP = 1024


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
        self._sums = [level.ravel() for level in self.levels[1:]] + [self.top]
        self._ones = np.ones(_FAN_OUT)

    def set(self, slots: np.ndarray, masses: np.ndarray | float) -> None:
        """Set masses. For a repeated slot the last one counts."""
        self.masses[slots] = masses
        for level, sums in zip(self.levels, self._sums, strict=True):
            slots = slots >> _BITS
            sums[slots] = level.take(slots, 0).dot(self._ones)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The slot at each share of the total mass. It always has a mass above zero."""
        ends = self.top.cumsum()
        points = shares * ends[-1]
        nodes = _search(ends, points)
        beyond = points - ends.take(nodes)  # At most 0: measured back from the node's end.
        for level in reversed(self.levels):
            # The children of all chosen nodes, end to end, are searched in one call.
            ends = level.take(nodes, 0).ravel().cumsum()
            points = beyond + ends[_FAN_OUT - 1 :: _FAN_OUT]
            found = _search(ends, points)
            nodes = (nodes.take(found >> _BITS) << _BITS) + (found & (_FAN_OUT - 1))
            beyond = points - ends.take(found)
        return nodes


def _search(ends: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The interval (start, end] of each point. Empty intervals hold none."""
    return ends.searchsorted(points.clip(5e-324, ends[-1]))
