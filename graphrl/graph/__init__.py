"""Components, variables, and the builder that assembles them into a graph."""

from graphrl.graph.builder import Builder
from graphrl.graph.component import Component, graph_fn
from graphrl.graph.episodes import EpisodeState, with_episode_state
from graphrl.graph.frame import (
    Mode,
    building,
    mode,
    space_of,
    without_gradients,
)
from graphrl.graph.gradients import gradients
from graphrl.graph.graph import EntryPoint, Graph
from graphrl.graph.variable import Counter, Pack, Variable

__all__ = [
    "Builder",
    "Component",
    "Counter",
    "EntryPoint",
    "EpisodeState",
    "Graph",
    "Mode",
    "Pack",
    "Variable",
    "building",
    "gradients",
    "graph_fn",
    "mode",
    "space_of",
    "with_episode_state",
    "without_gradients",
]
