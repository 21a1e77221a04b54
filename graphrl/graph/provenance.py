"""Following values through the dry run, to learn which calls each one depends on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError
from graphrl.tree import Tree

Sources = frozenset[Any]

_BEHIND_OPERATORS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.matmul),
    *(np.negative, np.positive, np.absolute, np.power, np.square, np.sqrt, np.reciprocal),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
}


class Tagged(np.ndarray[Any, Any]):
    """An array that passes its sources on to whatever is computed from it."""

    sources: Sources
    largest_byte: int
    """For uint8 values, the upper bound of the space that they were rearranged from."""

    def __array_finalize__(self, parent: Any) -> None:
        self.sources = getattr(parent, "sources", frozenset())
        self.largest_byte = largest_byte(parent)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_operator = method == "__call__" and ufunc in _BEHIND_OPERATORS
        if not is_operator and getattr(ops.active.get(), "mode", None) == "learn":
            raise BuildError(
                f"NumPy's {ufunc.__name__} is applied to a tensor, which no other backend can do; "
                "write it with graphrl.ops"
            )
        return passing_on(getattr(ufunc, method))(*inputs, **options)


def sources_of(values: Tree) -> Sources:
    """All sources of the arrays in a tree."""
    return frozenset().union(*(x.sources for x in tree.leaves(values) if isinstance(x, Tagged)))


def largest_byte(values: Tree) -> int:
    """The upper bound of uint8 values that are made from these."""
    bounds = [
        x.largest_byte for x in tree.leaves(values) if isinstance(x, Tagged) and x.dtype == np.uint8
    ]
    return max(bounds, default=255)


def tag(values: Tree, sources: Sources, largest: int = 255) -> Tree:
    """Views of the arrays in a tree, with these sources."""

    def view(x: Any) -> Any:
        if not isinstance(x, (np.ndarray, np.generic)):
            return x
        tagged = np.asarray(x).view(Tagged)
        tagged.sources, tagged.largest_byte = sources, largest
        return tagged

    return tree.map_leaves(view, values)


def passing_on(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of plain arrays, made to pass on the sources of tagged ones."""

    def call(*arguments: Any, **options: Any) -> Any:
        given = (arguments, options)
        plain = tree.map_leaves(lambda x: np.asarray(x) if isinstance(x, Tagged) else x, given)
        result = function(*plain[0], **plain[1])
        # An operation that changes nothing hands back its input, and with it that input's space.
        return (
            arguments[0]
            if plain[0] and result is plain[0][0]
            else tag(result, sources_of(given), largest_byte(given))
        )

    return call
