"""What building produces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl.graph.component import Component
from graphrl.graph.frame import Mode
from graphrl.graph.variable import Variable
from graphrl.tree import Tree

if TYPE_CHECKING:
    import networkx


@dataclass
class EntryPoint:
    """A function that an executor can call, with a tree of spaces for each argument.

    A plain space stands for a batch of its members; `Ranked` says otherwise. Building fills in the
    fields after `mode`.
    """

    function: Callable[..., Tree]
    inputs: tuple[Tree, ...]
    mode: Mode = "evaluate"
    outputs: Tree = None
    reads: dict[Variable, None] = field(default_factory=dict)
    writes: dict[Variable, None] = field(default_factory=dict)
    products: int = 0
    """The multiplications in dense and convolutional layers, for each row of a batch."""
    convolves: bool = False


@dataclass
class Graph:
    """Components that were found to fit together, with their variables and dataflow."""

    seed: int
    entry_points: dict[str, EntryPoint] = field(default_factory=dict)
    paths: dict[Component, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    initial_values: dict[Variable, np.ndarray] = field(default_factory=dict)
    """By unit of storage: packs, and the variables outside any."""
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    edges: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def dataflow(self) -> "networkx.DiGraph[str]":
        """Graph functions as nodes named `path.function`; each edge has the `space` that flows."""
        import networkx

        dataflow: networkx.DiGraph[str] = networkx.DiGraph()
        dataflow.add_nodes_from(self.nodes.items())
        dataflow.add_edges_from((*ends, data) for ends, data in self.edges.items())
        return dataflow
