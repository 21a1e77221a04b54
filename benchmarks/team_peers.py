"""The peers for teams. Both run version 3 of simple_spread, which is the one that they know."""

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

from benchmarks.workloads import EPSILON, STARTED, TARGET_SYNC_UPDATES, Workload, report

_EPISODE_STEPS = 25


def _xuance_settings(workload: Workload) -> dict[str, Any]:
    later_widths = list(workload.widths[1:])
    if workload.algorithm == "mappo":
        return {
            "policy": "Categorical_MAAC_Policy",
            "continuous_action": False,
            "vectorize": "DummyVecMultiAgentEnv",
            "actor_hidden_size": later_widths,
            "critic_hidden_size": later_widths,
            "activation": "tanh",
            "normalize": None,
            "buffer_size": workload.update_every_steps,
            "n_epochs": workload.epochs,
            "n_minibatch": workload.update_every_steps // workload.batch_size,
            "grad_clip_norm": workload.max_grad_norm,
            "use_global_state": True,
            "use_value_clip": False,
            "use_value_norm": False,
            "use_huber_loss": False,
        }
    return {
        "q_hidden_size": later_widths,
        "buffer_size": workload.capacity,
        "batch_size": workload.batch_size,
        "start_greedy": EPSILON,
        "end_greedy": EPSILON,
        "start_training": workload.warmup_steps,
        "training_frequency": workload.update_every_steps,
        "sync_frequency": TARGET_SYNC_UPDATES,
        "hidden_dim_mixing_net": 32,
        "hidden_dim_hyper_net": 64,
    }


def xuance(workload: Workload) -> Callable[[int], int]:
    """XuanCe's VDN, QMIX, QTRAN-base or MAPPO."""
    # It imports torchvision for other algorithms, whose wheels do not fit every PyTorch build.
    sys.modules["torchvision"] = sys.modules["torchvision.transforms"] = MagicMock()
    os.chdir(tempfile.mkdtemp())  # It writes logs and models.
    import xuance
    from xuance.torch.utils import NormalizeFunctions

    NormalizeFunctions[None] = None  # Its MAPPO has no switch for layer norm.
    game = importlib.import_module("pettingzoo.mpe.simple_spread_v3")  # `from` would make a copy.
    game.parallel_env = functools.partial(game.parallel_env, N=workload.team_size)
    settings = argparse.Namespace(
        device="cpu",
        parallels=workload.num_envs,
        use_parameter_sharing=True,
        representation_hidden_size=list(workload.widths[:1]),
        learning_rate=workload.learning_rate,
        **_xuance_settings(workload),
    )
    runner = xuance.get_runner(workload.algorithm, "mpe", "simple_spread_v3", parser_args=settings)
    assert runner.agent.n_agents == workload.team_size

    def train(steps: int) -> int:
        runner.agent.train(steps // workload.num_envs)
        return runner.agent.learner.iterations

    return train


def benchmarl(workload: Workload) -> None:
    """BenchMARL's MAPPO, without loggers or evaluation. An experiment runs only once."""
    from benchmarl.algorithms import MappoConfig
    from benchmarl.environments import PettingZooTask
    from benchmarl.experiment import Callback, Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    marks: dict[int, tuple[int, float]] = {0: (0, 0.0)}
    """The updates and the time, by the steps that have been learned from."""

    class Clock(Callback):
        def on_train_end(self, training_td: Any, group: str) -> None:
            updates = marks[max(marks)][0] + len(training_td)
            marks[experiment.total_frames] = updates, time.perf_counter()

    config, algorithm = ExperimentConfig.get_from_yaml(), MappoConfig.get_from_yaml()
    vars(config).update(
        prefer_continuous_actions=False,
        lr=workload.learning_rate,
        clip_grad_val=workload.max_grad_norm,
        max_n_frames=workload.untimed_steps + workload.steps,
        on_policy_collected_frames_per_batch=workload.update_every_steps,
        on_policy_n_envs_per_worker=workload.num_envs,
        on_policy_n_minibatch_iters=workload.epochs,
        on_policy_minibatch_size=workload.batch_size,
        evaluation=False,
        loggers=[],
        create_json=False,
        save_folder=tempfile.mkdtemp(),
    )
    algorithm.entropy_coef, algorithm.lmbda = 0.01, 0.95
    model, task = MlpConfig.get_from_yaml(), PettingZooTask.SIMPLE_SPREAD.get_from_yaml()
    model.num_cells = list(workload.widths)
    task.config.update(N=workload.team_size, max_cycles=_EPISODE_STEPS)
    experiment = Experiment(task, algorithm, model, 0, config)
    experiment.callbacks.append(Clock())  # Those that it is made with must be picklable.
    experiment.run()
    (earlier, started), (updates, ended) = marks[workload.untimed_steps], marks[config.max_n_frames]
    report(workload.steps / (ended - started), updates - earlier, workload.steps, started - STARTED)
