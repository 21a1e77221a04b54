"""Algorithms as compositions of components, and the agent that runs one."""

from graphrl.agents.agent import Agent
from graphrl.agents.algorithm import Algorithm
from graphrl.agents.dqn import DQN
from graphrl.agents.had3qn import HAD3QN
from graphrl.agents.qtran import QTRAN
from graphrl.agents.run import Run
from graphrl.agents.team import QMIX, VDN

__all__ = ["DQN", "HAD3QN", "QMIX", "QTRAN", "VDN", "Agent", "Algorithm", "Run"]
