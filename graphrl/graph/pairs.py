"""Work on all pairs from two sets, which a backend that compiles can do without storing them."""

from collections.abc import Callable

from graphrl import ops, tree
from graphrl.tree import Tree


@ops.primitive
def sum_over(function: Callable[[Tree], Tree], items: Tree) -> Tree:
    """The sums along the first axis of `function(items)`. No gradient flows through.

    The function must treat each item alone, as a backend may hand it one at a time.
    """
    return tree.map_leaves(lambda x: ops.stop_gradient(ops.sum(x, 0)), function(items))


@ops.primitive
def min_pairs_to_sort() -> float:
    """From so many pairs for each sample, the backend is quicker to sort one of the sets."""
    return 56 * 56
