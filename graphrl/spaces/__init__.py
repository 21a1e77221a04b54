"""Gymnasium's spaces, plus what a graph needs: ranks, leaves and a JSON form."""

from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from graphrl.spaces.branches import Branches
from graphrl.spaces.json_form import from_json, to_json
from graphrl.spaces.structure import (
    AnySpace,
    Ranked,
    categories,
    describe,
    graph_dtype,
    leaves,
    sample,
    space_tree,
    tree_space,
    unbounded,
)

__all__ = [
    "AnySpace",
    "Box",
    "Branches",
    "Dict",
    "Discrete",
    "MultiBinary",
    "MultiDiscrete",
    "Ranked",
    "Tuple",
    "categories",
    "describe",
    "from_json",
    "graph_dtype",
    "leaves",
    "sample",
    "space_tree",
    "to_json",
    "tree_space",
    "unbounded",
]
