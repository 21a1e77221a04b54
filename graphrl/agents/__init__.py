"""Algorithms as compositions of components, and the agent that runs one."""

from graphrl.agents.agent import Agent
from graphrl.agents.algorithm import Algorithm, Run
from graphrl.agents.dqn import DQN

__all__ = ["DQN", "Agent", "Algorithm", "Run"]
