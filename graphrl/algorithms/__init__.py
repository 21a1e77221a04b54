"""Algorithms: compositions of components, with the graph functions act, observe and update."""

from graphrl.algorithms.a2c import A2C, IMPALA
from graphrl.algorithms.base import Algorithm
from graphrl.algorithms.bc import BC
from graphrl.algorithms.crossq import CrossQ
from graphrl.algorithms.dqn import DQN
from graphrl.algorithms.execution import Execution
from graphrl.algorithms.had3qn import HAD3QN
from graphrl.algorithms.happo import HAPPO
from graphrl.algorithms.ippo import IPPO
from graphrl.algorithms.iql import IQL
from graphrl.algorithms.mappo import MAPPO
from graphrl.algorithms.off_policy import OffPolicy
from graphrl.algorithms.on_policy import OnPolicy
from graphrl.algorithms.ppo import PPO
from graphrl.algorithms.pqn import PQN
from graphrl.algorithms.q_learning import QLearning
from graphrl.algorithms.qtran import QTRAN
from graphrl.algorithms.rollout import RolloutAlgorithm
from graphrl.algorithms.run import Run
from graphrl.algorithms.sac import SAC
from graphrl.algorithms.td3 import TD3
from graphrl.algorithms.td3_bc import TD3BC
from graphrl.algorithms.team import QMIX, VDN
from graphrl.algorithms.tqc import TQC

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
    "Algorithm",
    "CrossQ",
    "Execution",
    "OffPolicy",
    "OnPolicy",
    "QLearning",
    "RolloutAlgorithm",
    "Run",
]
