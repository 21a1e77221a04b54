"""Steps as windows of their episodes, for networks that remember.

Slots here have the shape [..., T, B]: time, then the windows of one batch.
"""

from typing import NamedTuple

import numpy as np

from graphrl import ops
from graphrl.components.batches import Windows
from graphrl.components.memories.memory import Memory, rows_of
from graphrl.graph.frame import rearrange
from graphrl.ops import Tensor

_SHARE_OF_MAX = 0.9


class Window(NamedTuple):
    """Episodes are cut into windows of `length` steps, the last one shorter."""

    length: int
    burn_in: int


def as_rows(by_step: Tensor) -> Tensor:
    """[..., T, B] as [..., T * B]."""
    return ops.reshape(by_step, (*by_step.shape[:-2], -1))


def _chain(memory: Memory, slots: Tensor, count: int) -> list[Tensor]:
    """`count` steps from each slot on. The last of an episode repeats."""
    chain = [slots]
    for _ in range(count - 1):
        chain.append(memory.successors(chain[-1]))
    return chain


def windows_around(memory: Memory, drawn: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The slots of the windows that drawn steps lie in, and 1 for each that is not padding."""
    column, first = memory.columns.extras["place"], drawn
    places = rows_of(column, drawn)
    for back in range(length - 1):
        first = ops.where(places > back, memory.predecessors(first), first)
    first = ops.where(rows_of(column, first) == 0, first, drawn)  # Its start may be overwritten.
    chain = _chain(memory, first, length)
    return ops.stack(chain, -2), ops.cast(
        ops.stack(chain, -2) != ops.stack([first - 1, *chain[:-1]], -2), "float32"
    )


def history(memory: Memory, first: Tensor, window: Window, ahead: int) -> Windows:
    """The observations of windows, of `ahead` steps after them, and of their burn-in."""
    later = ops.stack(_chain(memory, first, window.length + ahead - 1), -2)
    observations = rearrange(
        lambda *parts: ops.concat(parts, first.ndim - 1),
        memory.read(first[..., None, :]).observation,
        memory.read(later).next_observation,
    )
    rows = np.tile(np.arange(window.length * first.shape[-1]), (*first.shape[:-1], 1))
    windows = Windows(observations, ops.constant(rows))
    if not window.burn_in:
        return windows
    chain = [first]
    for _ in range(window.burn_in):
        chain.insert(0, memory.predecessors(chain[0]))
    before, after = ops.stack(chain[:-1], -2), ops.stack(chain[1:], -2)
    return windows._replace(burn_in=memory.read(before).observation, started=before != after)


def window_priorities(errors: Tensor, real: Tensor) -> Tensor:
    """For a window's steps, a mix of their largest and mean error (Kapturowski et al. 2019)."""
    errors = ops.reshape(errors, real.shape) * real
    mean = ops.sum(errors, -2, keepdims=True) / ops.sum(real, -2, keepdims=True)
    largest = ops.max(errors, -2, keepdims=True)
    return _SHARE_OF_MAX * largest + (1 - _SHARE_OF_MAX) * mean + ops.zeros(real.shape)
