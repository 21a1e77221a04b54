"""What building produces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphrl.graph.component import Component
from graphrl.graph.frame import Mode
from graphrl.graph.storage import Storage
from graphrl.graph.variable import Variable
from graphrl.host import Stream
from graphrl.spaces import Ranked
from graphrl.tree import Tree

if TYPE_CHECKING:
    import networkx


@dataclass(eq=False)
class Call:
    """One call of a graph function in the dry run."""

    node: str
    component: Component
    inputs: list[str]
    sources: dict["Call | None", Ranked]
    """The calls whose results it computes with; None is the entry point."""
    outputs: list[str] = field(default_factory=list)
    space: Ranked | None = None
    """Of the first result that it computes itself."""
    caller: "Call | None" = None
    is_innermost: bool = True
    """Whether it hands no tensor to another graph function."""
    is_identity: bool = False
    """Whether it only hands on what others computed."""

    @property
    def is_step(self) -> bool:
        """Whether it does work of its own on tensors, and so is a node of the dataflow."""
        return bool(self.sources) and not self.is_identity


@dataclass
class EntryPoint:
    """A function that an executor can call, with a tree of spaces for each argument.

    A plain space stands for a batch of its members; `Ranked` says otherwise. Python numbers are
    passed as they are. Building fills in the fields from `outputs` on.
    """

    function: Callable[..., Tree]
    inputs: tuple[Tree, ...]
    mode: Mode = "evaluate"
    has_float64: bool = False
    """Whether it may return float64, as totals that must not lose their last digits."""
    outputs: Tree = None
    reads: dict[Variable, None] = field(default_factory=dict)
    writes: dict[Variable, None] = field(default_factory=dict)
    branch_writes: dict[Variable, None] = field(default_factory=dict)
    """Those of the writes that are inside `ops.cond`."""
    streams: dict[Stream, None] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    output_sources: frozenset[Call | None] = frozenset()
    products: int = 0
    """The multiplications in dense and convolutional layers, for each row of a batch."""
    convolves: bool = False
    longest_sort: int = 0
    loops: bool = False
    """Whether it has an `ops.while_loop`."""


@dataclass
class Graph:
    """Components that were found to fit together, with their variables and dataflow."""

    seed: int
    entry_points: dict[str, EntryPoint] = field(default_factory=dict)
    paths: dict[Component, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    initial_values: dict[Variable, np.ndarray] = field(default_factory=dict)
    """By unit of storage: packs, and the variables outside any."""
    batch_rows: int = 1
    """About how many rows the largest batch will have."""
    storages: dict[str, Storage] = field(default_factory=dict)

    @cached_property
    def dataflow(self) -> "networkx.DiGraph[str]":
        """The graph functions that compute, as nodes `path.function`, after the entry points.

        A node has its `component`. An edge has its `space`, and as `calls` each pair of a call
        that gave such a value, or None for the entry point, and the call that took it.
        """
        import networkx

        dataflow: networkx.DiGraph[str] = networkx.DiGraph()
        for name, entry in self.entry_points.items():
            for call in (call for call in entry.calls if call.is_step):
                dataflow.add_node(call.node, component=call.component)
                for source, space in call.sources.items():
                    edge = name if source is None else source.node, call.node
                    dataflow.add_edge(*edge, space=space)
                    dataflow.edges[edge].setdefault("calls", []).append((source, call))
        return dataflow
