"""Sums over pairs and short sorts, as loops that XLA vectorises and that stay in a CPU's cache."""

import math
from collections.abc import Callable

import tensorflow as tf

from graphrl import tree
from graphrl.tensor import Native
from graphrl.tree import Tree

_MAX_RANKED = 256


def sum_over(function: Callable[[Tree], Tree], items: Tree) -> Tree:
    """`graph.sum_over`. A reduction would store all of its terms first."""

    def terms(index: Native | int) -> Tree:
        item = tree.map_leaves(lambda x: tf.gather(x, index)[None], items)
        return tree.map_leaves(lambda x: tf.stop_gradient(x[0]), function(item))

    def add(index: Native, totals: list[Native]) -> tuple[Native, list[Native]]:
        return index + 1, list(map(tf.add, totals, tree.leaves(terms(index))))

    count, first = tree.leaves(items)[0].shape[0], terms(0)
    _, totals = tf.while_loop(lambda index, _: index < count, add, (1, tree.leaves(first)))
    return tree.unflatten(first, map(tf.stop_gradient, totals))


def argsort(x: Native) -> Native:
    """`ops.argsort`. XLA's own calls a function for each comparison, so short rows are ranked."""
    if x.dtype != tf.float32 or len(x.shape) != 2 or not 1 < x.shape[1] <= _MAX_RANKED:
        return tf.cast(tf.argsort(x), tf.int64)
    x, places = tf.where(tf.math.is_nan(x), math.inf, x), tf.range(x.shape[1], dtype=x.dtype)

    def by_column(function: Callable[[Native, Native], Native], table: Native) -> Native:
        columns = tf.transpose(table)[..., None], places[:, None, None]
        return sum_over(lambda given: function(*given), columns)

    def comes_before(other: Native, place: Native) -> Native:
        return tf.where((other < x) | ((other == x) & (place < places)), 1.0, 0.0)

    ranks = by_column(comes_before, x)
    return tf.cast(by_column(lambda rank, at: tf.where(rank == places, at, 0.0), ranks), tf.int64)
