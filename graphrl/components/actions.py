"""Choosing among discrete actions inside a graph."""

import functools
import math
from typing import TypeGuard

import numpy as np

from graphrl import ops
from graphrl.ops import Tensor
from graphrl.spaces import Branches


@functools.lru_cache(64)
def _real_rows(branches: Branches, count: int) -> np.ndarray:
    return np.tile(branches.real, (count, 1, 1))


def unrestricted(branches: Branches, count: int) -> Tensor:
    """The mask [count, K, A] that rules out nothing but padding."""
    mask = ops.constant(_real_rows(branches, count))
    if not branches.padded:
        ops.active.get().all_true = mask
    return mask


def restricts(mask: Tensor | None) -> TypeGuard[Tensor]:
    """False if the mask is known to rule nothing out, so that applying it can be skipped."""
    return mask is not None and mask is not ops.active.get().all_true


def only_legal(values: Tensor, mask: Tensor | None) -> Tensor:
    """`values` with minus infinity for actions that the mask rules out."""
    return ops.where(mask, values, -math.inf) if restricts(mask) else values


def greedy(values: Tensor, mask: Tensor | None) -> Tensor:
    """The best legal action along the last axis; among equals, the first."""
    return ops.argmax(only_legal(values, mask))
