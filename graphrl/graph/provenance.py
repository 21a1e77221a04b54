"""Following values through the dry run, to learn what each one depends on."""

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError
from graphrl.graph.variable import Variable
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.graph.graph import Call

_BEHIND_OPERATORS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.matmul),
    *(np.negative, np.positive, np.absolute, np.power, np.square, np.sqrt, np.reciprocal),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
}


class Origin(NamedTuple):
    """What a value was computed from."""

    calls: frozenset["Call | None"] = frozenset()
    """The latest calls whose results went into it; None is the entry point."""
    weights: frozenset[Variable] = frozenset()
    """The variables that its gradient reaches."""
    batched: bool | None = None
    """Whether any batch went into it; None if only constants and draws did."""
    largest_byte: int = 255
    """For uint8 values, the upper bound of the space that they were rearranged from."""
    widened_at: traceback.StackSummary | None = None
    """For float64 values, the calls in which that dtype first arose."""


class Float64Error(BuildError):
    """A float64 tensor reaches a graph function, or comes out of one."""

    frames: traceback.StackSummary | None = None
    """The calls in which the dtype arose."""

    @classmethod
    def at(cls, origin: Origin) -> "Float64Error":
        """The error for a tensor of this origin."""
        error = cls(
            "makes a float64 tensor, which backends treat differently; cast integers and NumPy "
            "constants to float32 before computing with them, and give ops.where one tensor or two"
        )
        error.frames = origin.widened_at
        return error


class Tagged(np.ndarray[Any, Any]):
    """An array that passes its origin on to whatever is computed from it."""

    origin: Origin

    def __array_finalize__(self, parent: object) -> None:
        self.origin = getattr(parent, "origin", Origin())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_operator = method == "__call__" and ufunc in _BEHIND_OPERATORS
        if not is_operator and ops.active.get().mode == "learn":
            raise BuildError(
                f"NumPy's {ufunc.__name__} is applied to a tensor, which no other backend can do; "
                "write it with graphrl.ops"
            )
        return passing_on(getattr(ufunc, method))(*inputs, **options)

    def __getitem__(self, index: Any) -> Any:
        return tag(super().__getitem__(index), self.origin)  # NumPy's scalars would drop it.


def origin_of(values: Tree) -> Origin:
    """The joint origin of the arrays in a tree."""
    found = [x for x in tree.leaves(values) if isinstance(x, Tagged)]
    known = [x.origin.batched for x in found if x.origin.batched is not None]
    return Origin(
        frozenset().union(*(x.origin.calls for x in found)),
        frozenset().union(*(x.origin.weights for x in found)),
        any(known) if known else None,
        max((x.origin.largest_byte for x in found if x.dtype == np.uint8), default=255),
        next((x.origin.widened_at for x in found if x.dtype == np.float64), None),
    )


def tag(values: Tree, origin: Origin) -> Tree:
    """Views of the arrays in a tree, with this origin."""

    def view(x: object) -> object:
        if not isinstance(x, tree.ARRAYS):
            return x
        tagged = np.asarray(x).view(Tagged)
        tagged.origin = origin if x.dtype.kind == "f" else origin._replace(weights=frozenset())
        return tagged

    return tree.map_leaves(view, values)


def passing_on(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """A function of plain arrays, made to pass on the origin of tagged ones."""

    def call(*arguments: Tree, **options: Tree) -> Tree:
        given = (arguments, options)
        plain = tree.map_leaves(lambda x: np.asarray(x) if isinstance(x, Tagged) else x, given)
        result = function(*plain[0], **plain[1])
        # An operation that changes nothing hands back its input, and with it that input's space.
        is_same = plain[0] and result is plain[0][0]
        if is_same and isinstance(arguments[0], Tagged):
            return arguments[0]
        origin = origin_of(given)
        if origin.widened_at is None and getattr(result, "dtype", None) == np.dtype("float64"):
            return tag(result, origin._replace(widened_at=traceback.extract_stack()))
        return result if is_same else tag(result, origin)  # A constant's bytes are no pixels.

    return call
