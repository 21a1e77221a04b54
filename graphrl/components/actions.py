"""Choosing among discrete actions inside a graph."""

import math

from graphrl import ops
from graphrl.ops import Tensor


def only_legal(values: Tensor, mask: Tensor | None) -> Tensor:
    """`values` with minus infinity for actions that the mask rules out."""
    return values if mask is None else ops.where(mask, values, -math.inf)


def greedy(values: Tensor, mask: Tensor | None) -> Tensor:
    """The best legal action along the last axis; among equals, the first."""
    return ops.argmax(only_legal(values, mask))
