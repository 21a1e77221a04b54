"""Environments of every supported kind, behind one batched interface."""

from graphrl.envs.adapters import Environments
from graphrl.envs.making import EnvSource, open_environments, spaces_of

__all__ = ["EnvSource", "Environments", "open_environments", "spaces_of"]
