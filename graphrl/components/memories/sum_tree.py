"""A sum tree: non-negative masses, with lookup by cumulative mass in logarithmic time.

The tree is wide and shallow, as a level costs a few operations whatever its width. Sums are always
taken afresh from the children, so rounding errors do not pile up.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from graphrl import ops, spaces
from graphrl.graph import Storage
from graphrl.ops import Tensor

_FAN_OUT = 16
_MAX_TOP = 256
_ONES, _LATER_SIBLINGS = np.ones(_FAN_OUT), np.tri(_FAN_OUT, k=-1)


def levels(capacity: int, filled: Callable[[], int]) -> list[Storage]:
    """The levels of an empty tree, from the leaves up. `filled` counts the leaves in use."""
    sizes = [capacity]
    while sizes[-1] > _MAX_TOP or len(sizes) == 1:
        sizes.append(-(-sizes[-1] // _FAN_OUT))

    def nodes_in_use(height: int) -> int:
        return -(-filled() // _FAN_OUT**height)

    rows = [_FAN_OUT * parents for parents in sizes[1:]] + sizes[-1:]
    number = spaces.unbounded(())
    return [
        Storage(count, number, dtype="float64", filled=functools.partial(nodes_in_use, height))
        for height, count in enumerate(rows)
    ]


def _children(level: Storage, parents: Tensor) -> Tensor:
    return ops.take(ops.reshape(level.value, (-1, _FAN_OUT)), parents)


def assign(tree: list[Storage], slots: Tensor, masses: Tensor) -> None:
    """Set the masses of some leaves."""
    tree[0].scatter(slots, masses)
    for children, parents in itertools.pairwise(tree):
        slots = slots // _FAN_OUT
        sums = _children(children, slots) @ ops.constant(_ONES[:, None])
        parents.scatter(slots, sums[:, 0])


def find(tree: list[Storage], shares: Tensor) -> Tensor:
    """The slot at each share [B] of the total mass, in (0, 1]. Empty slots must come last."""
    ends = ops.cumsum(tree[-1].value)
    points = shares * ends[-1]
    nodes = ops.count_below(ends[None], points[None])[0]
    # Measured back from a node's end, a point cannot be rounded into its empty last children.
    beyond = ops.take(ends, nodes) - points
    row_starts = ops.constant(np.arange(shares.shape[0]) * _FAN_OUT)
    for level in reversed(tree[:-1]):
        after = _children(level, nodes) @ ops.constant(_LATER_SIBLINGS)  # Quicker than cumsum.
        child = ops.argmax(after <= beyond[:, None])
        nodes = nodes * _FAN_OUT + child
        beyond = beyond - ops.take(ops.reshape(after, (-1,)), row_starts + child)
    return nodes
