"""RLgraph's agent specs as graphrl's."""

from graphrl.conversion.blocks import Note
from graphrl.conversion.converting import Conversion, convert

__all__ = ["Conversion", "Note", "convert"]
