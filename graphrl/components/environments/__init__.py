"""Environments as components, which run inside a graph as well as behind the usual interfaces."""

from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.components.environments.breakout import Breakout
from graphrl.components.environments.control import (
    Acrobot,
    CartPole,
    CartPoleNoVelocity,
    MountainCar,
    MountainCarContinuous,
    Pendulum,
)
from graphrl.components.environments.games import Matrix, Recall, TwoStep
from graphrl.components.environments.grid_world import GridWorld
from graphrl.components.environments.ids import ENVIRONMENTS, make, recipe
from graphrl.components.environments.simulation import Simulation, codec_for
from graphrl.components.environments.spread import SimpleSpread

__all__ = [
    "ENVIRONMENTS",
    "Acrobot",
    "Breakout",
    "CartPole",
    "CartPoleNoVelocity",
    "Environment",
    "GridWorld",
    "Matrix",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "Recall",
    "SimpleSpread",
    "Simulation",
    "TeamEnvironment",
    "TwoStep",
    "codec_for",
    "make",
    "recipe",
]
