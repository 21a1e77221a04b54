"""Field types that several components use."""

from typing import Annotated

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(gt=0, le=2**20)]
"""A width or count. The limit is far above real use, and stops a slip from filling the machine."""
SequenceSteps = Annotated[int, Field(gt=0, le=10_000)]
