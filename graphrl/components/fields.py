"""Field types that several components use."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from graphrl.ops import Tensor

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(gt=0, le=2**20)]
"""A width or count. The limit is far above real use, and stops a slip from filling the machine."""
TargetSteps = Annotated[int, Field(gt=0, le=1000)]
SequenceSteps = Annotated[int, Field(gt=0, le=10_000)]

InRewardUnits = Callable[[Tensor], Tensor]
"""Turns a network's outputs into values."""


def unscaled(outputs: Tensor) -> Tensor:
    """For outputs that are values already."""
    return outputs
