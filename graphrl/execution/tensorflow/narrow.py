"""Reductions over a few actions, written out element by element.

XLA makes each reduction a kernel of its own, and a slow one if the last axis is short. Written out,
it fuses with its neighbours.
"""

import functools
import operator

import tensorflow as tf

from graphrl.ops import Axis
from graphrl.tensor import Native

_NARROW = 6


def _is_narrow(x: Native) -> bool:
    return len(x.shape) > 1 and x.shape[-1] <= _NARROW


def reduce_sum(x: Native, axis: Axis = None, keepdims: bool = False) -> Native:
    """`ops.sum`."""
    rank = len(x.shape)
    axes = [] if axis is None else [a % rank for a in (axis if isinstance(axis, tuple) else [axis])]
    if rank - 1 not in axes or not _is_narrow(x):
        return tf.reduce_sum(x, axis, keepdims)
    total = functools.reduce(operator.add, tf.unstack(x, axis=-1))
    if others := tuple(a for a in axes if a != rank - 1):
        total = reduce_sum(total, others, keepdims)
    return total[..., None] if keepdims else total


def argmax(x: Native) -> Native:
    """`ops.argmax`."""
    if not _is_narrow(x):
        return tf.argmax(x, -1)
    best, *others = tf.unstack(tf.cast(x, tf.int32) if x.dtype == tf.bool else x, axis=-1)
    index = tf.zeros(best.shape, tf.int64)
    for position, column in enumerate(others, 1):
        index = tf.where(column > best, tf.constant(position, tf.int64), index)
        best = tf.maximum(best, column)
    return index


def log_softmax(x: Native) -> Native:
    """`ops.log_softmax`."""
    if not _is_narrow(x):
        return tf.nn.log_softmax(x)
    largest = functools.reduce(tf.maximum, tf.unstack(tf.stop_gradient(x), axis=-1))
    shifted = x - largest[..., None]
    return shifted - tf.math.log(reduce_sum(tf.exp(shifted), -1, keepdims=True))
