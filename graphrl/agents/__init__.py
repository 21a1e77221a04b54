"""Algorithms as compositions of components, and the agent that runs one."""

from graphrl.agents.agent import Agent
from graphrl.agents.algorithm import Algorithm
from graphrl.agents.dqn import DQN
from graphrl.agents.had3qn import HAD3QN
from graphrl.agents.off_policy import OffPolicy
from graphrl.agents.on_policy import OnPolicy
from graphrl.agents.policy_gradients import A2C, IMPALA, PPO
from graphrl.agents.q_learning import QLearning
from graphrl.agents.qtran import QTRAN
from graphrl.agents.run import Run
from graphrl.agents.sac import SAC
from graphrl.agents.scale import Execution
from graphrl.agents.team import QMIX, VDN

__all__ = [
    "A2C",
    "DQN",
    "HAD3QN",
    "IMPALA",
    "PPO",
    "QMIX",
    "QTRAN",
    "SAC",
    "VDN",
    "Agent",
    "Algorithm",
    "Execution",
    "OffPolicy",
    "OnPolicy",
    "QLearning",
    "Run",
]
