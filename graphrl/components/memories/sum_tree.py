"""A sum tree that NumPy can walk quickly."""

import numpy as np

_FAN_OUT = 16
_MAX_TOP = 256
# As arrays, these spare NumPy a conversion in every call.
_BITS, _LOW_BITS, _ONES = np.array(4), np.array(_FAN_OUT - 1), np.ones(_FAN_OUT)
_accumulate = np.add.accumulate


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
        ends = _accumulate(self.top)
        points = shares * ends[-1]
        found = nodes = ends.searchsorted(points)
        for level in self._downwards:
            points -= ends.take(found)  # At most 0: measured back from the end of the node.
            # The children of all the nodes, end to end, are searched in one call.
            ends = _accumulate(level.take(nodes, 0).ravel())
            points += ends[_FAN_OUT - 1 :: _FAN_OUT]
            found = ends.searchsorted(points)
            nodes = (nodes.take(found >> _BITS) << _BITS) | (found & _LOW_BITS)
        return nodes
