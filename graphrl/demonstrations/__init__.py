"""Demonstrations: episodes to learn from, and the ways to get, save and load them."""

from graphrl.demonstrations.arrays import from_arrays
from graphrl.demonstrations.episode import Episode, Spaces
from graphrl.demonstrations.files import load, save, spaces_of_file
from graphrl.demonstrations.minari_datasets import from_minari, spaces_of_minari
from graphrl.demonstrations.recording import record

__all__ = [
    "Episode",
    "Spaces",
    "from_arrays",
    "from_minari",
    "load",
    "record",
    "save",
    "spaces_of_file",
    "spaces_of_minari",
]
