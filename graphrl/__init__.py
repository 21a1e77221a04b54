"""Reinforcement learning from components that run on TensorFlow, PyTorch and NumPy."""

from graphrl import components, demonstrations, ops, spaces
from graphrl.agents import DQN, HAD3QN, QMIX, QTRAN, VDN, Agent, Algorithm, Run
from graphrl.errors import (
    BuildError,
    DataError,
    DivergenceError,
    GraphRLError,
    NotInstalledError,
    SpecError,
)
from graphrl.graph import Component, Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.runs.evaluation import Evaluation, evaluate
from graphrl.runs.training import Training, train

__all__ = [
    "DQN",
    "HAD3QN",
    "QMIX",
    "QTRAN",
    "VDN",
    "Agent",
    "Algorithm",
    "BuildError",
    "Component",
    "DataError",
    "DivergenceError",
    "Evaluation",
    "GraphRLError",
    "NotInstalledError",
    "Run",
    "SpecError",
    "Tensor",
    "Training",
    "Variable",
    "components",
    "demonstrations",
    "evaluate",
    "graph_fn",
    "ops",
    "spaces",
    "train",
]
