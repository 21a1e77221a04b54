"""Environments of every supported kind, behind one batched interface."""

from graphrl.components.environments.ids import register_with_gymnasium
from graphrl.envs.adapters import Environments
from graphrl.envs.layers import EnvSource, stacks_frames
from graphrl.envs.making import codec_for, open_environments

register_with_gymnasium()

__all__ = ["EnvSource", "Environments", "codec_for", "open_environments", "stacks_frames"]
