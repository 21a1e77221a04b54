"""Times a peer, inside its own environment: WORKLOAD PEER."""

import argparse
import functools
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

import benchmarks.envs  # noqa: F401 (it registers them)
from benchmarks.workloads import (
    EPSILON,
    ON_POLICY,
    STARTED,
    TARGET_SYNC_UPDATES,
    WORKLOADS,
    Workload,
    report,
    time_training,
)

Train = Callable[[int], int]


def _atari(name: str) -> Any:
    """Stable-Baselines3's own way to skip, resize and stack frames."""
    import ale_py  # noqa: F401 (it registers the games)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    return VecFrameStack(make_atari_env(name, env_kwargs={"frameskip": 1}), 4)


def _baselines_settings(workload: Workload) -> dict[str, Any]:
    if workload.algorithm in ON_POLICY:
        batch = (
            {"batch_size": workload.batch_size}
            if workload.algorithm == "ppo"
            else {"use_rms_prop": False}
        )
        return {"n_steps": workload.update_every_steps // workload.num_envs} | batch
    ticks = max(1, workload.update_every_steps // workload.num_envs)
    steps_per_update = workload.update_every_steps // workload.updates_per_round
    replay = {
        "buffer_size": workload.capacity,
        "learning_starts": workload.warmup_steps,
        "batch_size": workload.batch_size,
        "train_freq": ticks,
        "gradient_steps": ticks * workload.num_envs // steps_per_update,
    }
    if workload.algorithm == "sac":
        return replay
    return replay | {
        "target_update_interval": TARGET_SYNC_UPDATES * steps_per_update,
        "exploration_initial_eps": EPSILON,
        "exploration_final_eps": EPSILON,
    }


def stable_baselines(workload: Workload, peer: str) -> Train:
    """Stable-Baselines3 and the two libraries that share its interface."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    library = {"sb3": "stable_baselines3", "sb3-contrib": "sb3_contrib"}.get(peer, peer)
    name, policy = workload.algorithm.upper(), "MlpPolicy" if workload.widths else "CnnPolicy"
    network: dict[str, Any] = {"net_arch": list(workload.widths)} if workload.widths else {}
    if workload.quantiles:
        name, network["n_quantiles"] = "QRDQN", workload.quantiles
    if workload.lstm_units:
        name, policy, network["lstm_hidden_size"] = (
            "RecurrentPPO",
            "MlpLstmPolicy",
            workload.lstm_units,
        )
    if workload.max_grad_norm is None:  # Stable-Baselines3 has no switch for it.
        torch.nn.utils.clip_grad_norm_ = lambda *arguments: None
    env = make_vec_env(workload.env, workload.num_envs) if workload.widths else _atari(workload.env)
    model = getattr(importlib.import_module(library), name)(
        policy if env.observation_space.shape else "MultiInputPolicy",
        env,
        learning_rate=workload.learning_rate,
        policy_kwargs=network,
        seed=0,
        **_baselines_settings(workload),
    )
    # Its PPO counts epochs.
    each = workload.update_every_steps // workload.batch_size if workload.algorithm == "ppo" else 1
    return lambda steps: each * model.learn(steps, reset_num_timesteps=False)._n_updates


def tianshou(workload: Workload) -> Train:
    """Tianshou's collector and update in a bare loop, without the bookkeeping of its trainer."""
    import gymnasium
    from tianshou.algorithm.modelfree import c51, dqn, fqf, iqn
    from tianshou.algorithm.optim import AdamOptimizerFactory, RMSpropOptimizerFactory
    from tianshou.data import Collector, ReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net import discrete
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    env = gymnasium.make(workload.env)
    shape, actions = env.observation_space.shape, int(env.action_space.n)
    acting = {"action_space": env.action_space, "eps_training": EPSILON}
    learning = {
        "optim": AdamOptimizerFactory(lr=workload.learning_rate),
        "target_update_freq": TARGET_SYNC_UPDATES,
    }
    layers = functools.partial(Net, state_shape=shape, hidden_sizes=workload.widths)
    if workload.value == "c51":
        policy = c51.C51Policy(
            model=layers(action_shape=actions, softmax=True, num_atoms=51), **acting
        )
        algorithm = c51.C51(policy=policy, **learning)
    elif workload.value == "iqn":
        network = discrete.ImplicitQuantileNetwork(preprocess_net=layers(), action_shape=actions)
        counts = dict.fromkeys(("online_sample_size", "target_sample_size"), workload.quantiles)
        policy = iqn.IQNPolicy(model=network, **counts, **acting)
        algorithm = iqn.IQN(policy=policy, **learning)
    elif workload.value == "fqf":
        policy = fqf.FQFPolicy(
            model=discrete.FullQuantileFunction(preprocess_net=layers(), action_shape=actions),
            fraction_model=discrete.FractionProposalNetwork(
                workload.quantiles, workload.widths[-1]
            ),
            **acting,
        )
        fractions = RMSpropOptimizerFactory(lr=1e-6)
        algorithm = fqf.FQF(
            policy=policy, fraction_optim=fractions, num_fractions=workload.quantiles, **learning
        )
    else:
        policy = dqn.DiscreteQLearningPolicy(model=layers(action_shape=actions), **acting)
        algorithm = dqn.DQN(policy=policy, is_double=False, huber_loss_delta=1.0, **learning)
    collector = Collector(
        algorithm,
        DummyVectorEnv([lambda: env]),
        ReplayBuffer(workload.capacity),
        exploration_noise=True,
    )
    collector.reset()
    updates = 0

    def train(steps: int) -> int:
        nonlocal updates
        with policy_within_training_step(policy):
            for _ in range(steps // workload.update_every_steps):
                collector.collect(n_step=workload.update_every_steps)
                if collector.collect_step > workload.warmup_steps:
                    algorithm.update(collector.buffer, workload.batch_size)
                    updates += 1
        return updates

    return train


def xuance(workload: Workload) -> Train:
    """XuanCe's VDN, QMIX or QTRAN-base, on the version of simple_spread that it knows."""
    # It imports torchvision for other algorithms, whose wheels do not fit every PyTorch build.
    sys.modules["torchvision"] = sys.modules["torchvision.transforms"] = MagicMock()
    import xuance

    game = importlib.import_module("pettingzoo.mpe.simple_spread_v3")  # `from` would make a copy.
    game.parallel_env = functools.partial(game.parallel_env, N=workload.team_size)
    os.chdir(tempfile.mkdtemp())  # It writes logs and models.
    settings = argparse.Namespace(
        device="cpu",
        parallels=1,
        use_parameter_sharing=True,
        representation_hidden_size=list(workload.widths[:1]),
        q_hidden_size=list(workload.widths[1:]),
        buffer_size=workload.capacity,
        batch_size=workload.batch_size,
        learning_rate=workload.learning_rate,
        start_greedy=EPSILON,
        end_greedy=EPSILON,
        start_training=workload.warmup_steps,
        training_frequency=workload.update_every_steps,
        sync_frequency=TARGET_SYNC_UPDATES,
        hidden_dim_mixing_net=32,
        hidden_dim_hyper_net=64,
    )
    runner = xuance.get_runner(workload.algorithm, "mpe", "simple_spread_v3", parser_args=settings)
    assert runner.agent.n_agents == workload.team_size

    def train(steps: int) -> int:
        runner.agent.train(steps)
        return runner.agent.learner.iterations

    return train


def rllib(workload: Workload) -> None:
    """RLlib's steps are those that it learned from: its IMPALA may drop others."""
    from ray.rllib.algorithms.impala import IMPALAConfig
    from ray.rllib.algorithms.ppo import PPOConfig

    from graphrl.execution.ray_cluster import connected

    is_ppo, rollout = workload.algorithm == "ppo", workload.update_every_steps
    passes = {"minibatch_size": workload.batch_size, "num_epochs": 10, "use_kl_loss": False}
    config = (
        (PPOConfig() if is_ppo else IMPALAConfig())
        .environment(workload.env)
        .env_runners(
            num_env_runners=workload.samplers,
            num_envs_per_env_runner=workload.num_envs,
            rollout_fragment_length="auto" if is_ppo else 256 // workload.num_envs,
        )
        .learners(num_learners=0)
        .training(
            lr=workload.learning_rate,
            grad_clip=workload.max_grad_norm,
            train_batch_size_per_learner=rollout,
            **passes if is_ppo else {},
        )
        .rl_module(model_config={"fcnet_hiddens": list(workload.widths), "vf_share_layers": False})
        .reporting(min_time_s_per_iteration=0 if is_ppo else 2)
    )
    with connected(None, workload.samplers + 1):
        algorithm, marks = config.build_algo(), [(0, 0.0)]
        while marks[-1][0] - marks[0][0] < workload.steps // (1 if is_ppo else 2):
            result = algorithm.train()
            learned = result.get("learners", {}).get("__all_modules__", {})
            steps = learned.get("num_env_steps_trained_lifetime", 0)
            steps = result["num_env_steps_sampled_lifetime"] if is_ppo else steps
            marks = marks[:1] if marks[0][0] >= workload.untimed_steps // 2 else []
            marks.append((steps, time.perf_counter()))
        algorithm.stop()
    steps, seconds = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    updates = steps * 10 // workload.batch_size if is_ppo else steps // rollout
    report(steps / seconds, updates, steps, marks[0][1] - STARTED)


if __name__ == "__main__":
    workload, peer = WORKLOADS[sys.argv[1]], sys.argv[2]
    others = {"tianshou": tianshou, "xuance": xuance}
    if peer == "rllib":
        rllib(workload)
    else:
        train = others[peer](workload) if peer in others else stable_baselines(workload, peer)
        time_training(train, workload)
