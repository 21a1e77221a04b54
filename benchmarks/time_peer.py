"""Times a peer, inside its own environment: WORKLOAD PEER."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

from benchmarks.workloads import (
    CAPACITY,
    EPSILON,
    LEARNING_RATE,
    TARGET_SYNC_UPDATES,
    WARMUP_STEPS,
    WORKLOADS,
    Workload,
    time_training,
)

Train = Callable[[int], int]


def _atari(name: str) -> Any:
    """Stable-Baselines3's own way to skip, resize and stack frames."""
    import ale_py  # noqa: F401 (it registers the games)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    return VecFrameStack(make_atari_env(name, env_kwargs={"frameskip": 1}), 4)


def stable_baselines(workload: Workload, peer: str) -> Train:
    """Stable-Baselines3 and the two libraries that share its interface."""
    import torch

    if peer == "sbx":
        from sbx import DQN as algorithm
    elif peer == "sb3-contrib":
        from sb3_contrib import QRDQN as algorithm
    else:
        from stable_baselines3 import DQN as algorithm

    policy: dict[str, Any] = {"net_arch": list(workload.widths)} if workload.widths else {}
    if workload.quantiles:
        policy["n_quantiles"] = workload.quantiles
    if workload.max_grad_norm is None:  # Stable-Baselines3 has no switch for it.
        torch.nn.utils.clip_grad_norm_ = lambda *arguments: None
    steps_per_update = workload.update_every_steps // workload.updates_per_round
    model = algorithm(
        "MlpPolicy" if workload.widths else "CnnPolicy",
        workload.env if workload.widths else _atari(workload.env),
        learning_rate=LEARNING_RATE,
        buffer_size=CAPACITY,
        learning_starts=WARMUP_STEPS,
        batch_size=workload.batch_size,
        train_freq=workload.update_every_steps,
        gradient_steps=workload.updates_per_round,
        target_update_interval=TARGET_SYNC_UPDATES * steps_per_update,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs=policy,
        seed=0,
    )
    return lambda steps: model.learn(steps, reset_num_timesteps=False)._n_updates


def tianshou(workload: Workload) -> Train:
    """Tianshou's collector and update in a bare loop, without the bookkeeping of its trainer."""
    import gymnasium
    from tianshou.algorithm.modelfree import dqn, fqf
    from tianshou.algorithm.optim import AdamOptimizerFactory, RMSpropOptimizerFactory
    from tianshou.data import Collector, ReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import FractionProposalNetwork, FullQuantileFunction
    from tianshou.utils.torch_utils import policy_within_training_step

    env = gymnasium.make(workload.env)
    shape, actions = env.observation_space.shape, int(env.action_space.n)
    acting = {"action_space": env.action_space, "eps_training": EPSILON}
    learning = {
        "optim": AdamOptimizerFactory(lr=LEARNING_RATE),
        "target_update_freq": TARGET_SYNC_UPDATES,
    }
    if workload.value == "fqf":
        features = Net(state_shape=shape, hidden_sizes=workload.widths)
        policy = fqf.FQFPolicy(
            model=FullQuantileFunction(preprocess_net=features, action_shape=actions),
            fraction_model=FractionProposalNetwork(workload.quantiles, workload.widths[-1]),
            **acting,
        )
        fractions = RMSpropOptimizerFactory(lr=1e-6)
        algorithm = fqf.FQF(
            policy=policy, fraction_optim=fractions, num_fractions=workload.quantiles, **learning
        )
    else:
        network = Net(state_shape=shape, action_shape=actions, hidden_sizes=workload.widths)
        policy = dqn.DiscreteQLearningPolicy(model=network, **acting)
        algorithm = dqn.DQN(policy=policy, is_double=False, huber_loss_delta=1.0, **learning)
    collector = Collector(
        algorithm, DummyVectorEnv([lambda: env]), ReplayBuffer(CAPACITY), exploration_noise=True
    )
    collector.reset()
    updates = 0

    def train(steps: int) -> int:
        nonlocal updates
        with policy_within_training_step(policy):
            for _ in range(steps // workload.update_every_steps):
                collector.collect(n_step=workload.update_every_steps)
                if collector.collect_step > WARMUP_STEPS:
                    algorithm.update(collector.buffer, workload.batch_size)
                    updates += 1
        return updates

    return train


def xuance(workload: Workload) -> Train:
    """XuanCe's QTRAN-base, on the version of simple_spread that it knows."""
    # It imports torchvision for other algorithms, whose wheels do not fit every PyTorch build.
    sys.modules["torchvision"] = sys.modules["torchvision.transforms"] = MagicMock()
    import xuance

    os.chdir(tempfile.mkdtemp())  # It writes logs and models.
    settings = argparse.Namespace(
        device="cpu",
        parallels=1,
        use_parameter_sharing=True,
        representation_hidden_size=list(workload.widths[:1]),
        q_hidden_size=list(workload.widths[1:]),
        buffer_size=CAPACITY,
        batch_size=workload.batch_size,
        learning_rate=LEARNING_RATE,
        start_greedy=EPSILON,
        end_greedy=EPSILON,
        start_training=WARMUP_STEPS,
        training_frequency=workload.update_every_steps,
        sync_frequency=TARGET_SYNC_UPDATES,
    )
    runner = xuance.get_runner("qtran", "mpe", "simple_spread_v3", parser_args=settings)

    def train(steps: int) -> int:
        runner.agent.train(steps)
        return runner.agent.learner.iterations

    return train


if __name__ == "__main__":
    workload, peer = WORKLOADS[sys.argv[1]], sys.argv[2]
    others = {"tianshou": tianshou, "xuance": xuance}
    train = others[peer](workload) if peer in others else stable_baselines(workload, peer)
    time_training(train, workload.steps)
