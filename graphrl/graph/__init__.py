"""Components, variables, and the builder that assembles them into a graph."""

from graphrl.graph.builder import Builder
from graphrl.graph.component import Borrowed, Component, graph_fn
from graphrl.graph.episodes import EpisodeState, with_episode_state
from graphrl.graph.frame import Mode, Precision, in_mode, is_sampling, mode, without_gradients
from graphrl.graph.graph import EntryPoint, Graph
from graphrl.graph.pairs import min_pairs_to_sort, sum_over
from graphrl.graph.precision import in_precision
from graphrl.graph.storage import Storage
from graphrl.graph.variable import Counter, Pack, Variable

__all__ = [
    "Borrowed",
    "Builder",
    "Component",
    "Counter",
    "EntryPoint",
    "EpisodeState",
    "Graph",
    "Mode",
    "Pack",
    "Precision",
    "Storage",
    "Variable",
    "graph_fn",
    "in_mode",
    "in_precision",
    "is_sampling",
    "min_pairs_to_sort",
    "mode",
    "sum_over",
    "with_episode_state",
    "without_gradients",
]
