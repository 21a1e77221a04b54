"""Environments of every supported kind, behind one batched interface."""

from graphrl.components.environments.ids import register_with_gymnasium
from graphrl.envs.adapters import Environments
from graphrl.envs.layers import EnvSource
from graphrl.envs.making import Making, inspect_environment, open_environments

register_with_gymnasium()

__all__ = [
    "EnvSource",
    "Environments",
    "Making",
    "inspect_environment",
    "open_environments",
]
