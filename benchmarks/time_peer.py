"""Times a peer, inside its own environment: WORKLOAD PEER."""

import functools
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import benchmarks.envs  # noqa: F401 (it registers them)
from benchmarks.team_peers import benchmarl, xuance
from benchmarks.workloads import (
    ACTOR_CRITICS,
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
    if workload.algorithm in ACTOR_CRITICS:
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
    if workload.algorithm == "crossq":
        name = "CrossQ"
    if workload.critic_widths:
        network["net_arch"] = {"pi": list(workload.widths), "qf": list(workload.critic_widths)}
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


def d3rlpy(workload: Workload) -> Train:
    """d3rlpy's IQL, without logs, scalers or evaluation."""
    import d3rlpy

    from benchmarks.offline_peer import dataset_of
    from benchmarks.offline_task import random_episodes

    network = d3rlpy.models.VectorEncoderFactory(workload.widths)
    algorithm = d3rlpy.algos.IQLConfig(
        batch_size=workload.batch_size,
        actor_learning_rate=workload.learning_rate,
        critic_learning_rate=workload.learning_rate,
        actor_encoder_factory=network,
        critic_encoder_factory=network,
        value_encoder_factory=network,
    ).create()
    dataset = dataset_of(random_episodes(workload.capacity))
    silent = d3rlpy.logging.NoopAdapterFactory()

    def train(steps: int) -> int:
        algorithm.fit(dataset, steps, steps, logger_adapter=silent, show_progress=False)
        return algorithm.grad_step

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
    others = {"tianshou": tianshou, "xuance": xuance, "d3rlpy": d3rlpy}
    time_themselves = {"rllib": rllib, "benchmarl": benchmarl}
    if peer in time_themselves:
        time_themselves[peer](workload)
    else:
        train = others[peer](workload) if peer in others else stable_baselines(workload, peer)
        time_training(train, workload)
