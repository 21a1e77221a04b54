"""Reinforcement learning from components that run on TensorFlow, PyTorch and NumPy."""

from graphrl import components, demonstrations, ops, spaces
from graphrl.agents import Agent
from graphrl.algorithms import (
    A2C,
    BC,
    DQN,
    HAD3QN,
    HAPPO,
    IMPALA,
    IPPO,
    IQL,
    MAPPO,
    PPO,
    PQN,
    QMIX,
    QTRAN,
    SAC,
    TD3,
    TD3BC,
    TQC,
    VDN,
    Algorithm,
    CrossQ,
    Execution,
    OffPolicy,
    OnPolicy,
    QLearning,
    Run,
)
from graphrl.built import build
from graphrl.components.environments import Environment, TeamEnvironment
from graphrl.conversion import Conversion, convert
from graphrl.errors import (
    BuildError,
    DataError,
    DivergenceError,
    GraphRLError,
    NotInstalledError,
    SpecError,
)
from graphrl.execution.choosing import installed_backends
from graphrl.execution.foreign import KerasLayer, TorchModule
from graphrl.experiments.curves import plot
from graphrl.experiments.reports import report
from graphrl.experiments.sweeping import sweep
from graphrl.experiments.tuning import Tuning, tune
from graphrl.graph import Component, Variable, graph_fn
from graphrl.ops import Tensor
from graphrl.runs.callbacks import Callback, Evaluate, Session
from graphrl.runs.evaluation import Evaluation, evaluate
from graphrl.runs.export import export
from graphrl.runs.loop import Training
from graphrl.runs.training import train, train_offline

__all__ = [
    "A2C",
    "BC",
    "DQN",
    "HAD3QN",
    "HAPPO",
    "IMPALA",
    "IPPO",
    "IQL",
    "MAPPO",
    "PPO",
    "PQN",
    "QMIX",
    "QTRAN",
    "SAC",
    "TD3",
    "TD3BC",
    "TQC",
    "VDN",
    "Agent",
    "Algorithm",
    "BuildError",
    "Callback",
    "Component",
    "Conversion",
    "CrossQ",
    "DataError",
    "DivergenceError",
    "Environment",
    "Evaluate",
    "Evaluation",
    "Execution",
    "GraphRLError",
    "KerasLayer",
    "NotInstalledError",
    "OffPolicy",
    "OnPolicy",
    "QLearning",
    "Run",
    "Session",
    "SpecError",
    "TeamEnvironment",
    "Tensor",
    "TorchModule",
    "Training",
    "Tuning",
    "Variable",
    "build",
    "components",
    "convert",
    "demonstrations",
    "evaluate",
    "export",
    "graph_fn",
    "installed_backends",
    "ops",
    "plot",
    "report",
    "spaces",
    "sweep",
    "train",
    "train_offline",
    "tune",
]
