"""Environments of every supported kind, behind one batched interface."""

import gymnasium

from graphrl.envs.adapters import Environments
from graphrl.envs.making import EnvSource, codec_for, open_environments

gymnasium.register("graphrl/Recall-v0", "graphrl.envs.recall:Recall")
gymnasium.register(
    "graphrl/CartPoleNoVelocity-v0",
    "graphrl.envs.recall:cartpole_without_velocities",
    max_episode_steps=500,
)

__all__ = ["EnvSource", "Environments", "codec_for", "open_environments"]
