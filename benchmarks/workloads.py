"""The work that graphrl and its peers are timed on. Only the standard library is used here."""

import json
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

EPSILON = 0.05
TARGET_SYNC_UPDATES = 250
ON_POLICY = ("ppo", "a2c", "impala", "mappo")
WITH_EPOCHS = ("ppo", "mappo", "pqn")
ACTOR_CRITICS = ("sac", "td3", "tqc", "crossq", "iql")
PQN_DECAY = 0.65
SEEDS, SEED_STEPS = 16, 512_000
"""The "seeds" row trains graph-ppo-4 so many times, for so many steps each."""


@dataclass(frozen=True)
class Workload:
    """Only teams and `extras` use double Q-learning."""

    peers: tuple[str, ...]
    steps: int
    """How many are timed."""
    untimed_steps: int = 1024
    env: str = "CartPole-v1"
    num_envs: int = 1
    team_size: int = 3
    algorithm: str = "dqn"
    widths: tuple[int, ...] = (64, 64)
    """Empty for the Nature network."""
    critic_widths: tuple[int, ...] = ()
    """For the critics of actions, if they differ from `widths`."""
    lstm_units: int = 0
    batch_size: int = 32
    learning_rate: float = 1e-4
    max_grad_norm: float | None = 10
    warmup_steps: int = 500
    capacity: int = 20_000
    update_every_steps: int = 4
    """For on-policy agents and PQN, the rollout."""
    updates_per_round: int = 1
    epochs: int = 10
    """For PPO, MAPPO and PQN."""
    value: str = "scalar"
    quantiles: int = 0
    extras: bool = False
    """Prioritized replay, 3-step returns, double Q-learning and dueling."""
    auto_scale: bool = False
    """The peers do not scale."""
    samplers: int = 0
    precision: str = "float32"
    """graphrl's. Peers always run in float32."""

    @property
    def in_graph(self) -> bool:
        """Whether the environment is a component."""
        return self.env.startswith("graphrl/")

    @property
    def is_offline(self) -> bool:
        """Whether each step is an update on a data set of `capacity` steps."""
        return self.algorithm == "iql"


_DQN = Workload(("sb3", "sbx"), 10_240)
_DISTRIBUTIONAL = Workload(("tianshou",), 2048, untimed_steps=600)
_QTRAN = Workload(("xuance",), 3072, env="mpe/simple_spread-v4", algorithm="qtran")
_PPO = Workload(
    ("sb3", "sbx"),
    10_240,
    untimed_steps=2048,
    algorithm="ppo",
    batch_size=64,
    learning_rate=3e-4,
    max_grad_norm=0.5,
    update_every_steps=2048,
)
_SAC = Workload(
    ("sb3", "sbx"),
    512,
    untimed_steps=256,
    env="Pendulum-v1",
    algorithm="sac",
    widths=(256, 256),
    batch_size=256,
    learning_rate=3e-4,
    max_grad_norm=None,
    warmup_steps=100,
    update_every_steps=1,
)
_AS_IN_SBX = replace(_SAC, peers=("sbx",))
_ON_RAY = replace(_PPO, peers=("rllib",), untimed_steps=8192, num_envs=8, samplers=2)
_GRAPH_DQN = Workload(
    ("rejax", "rejax-2000"),
    160_000,
    untimed_steps=4096,
    env="graphrl/CartPole-v1",
    num_envs=4,
    capacity=100_000,
)
_GRAPH_PPO = replace(
    _PPO, peers=("rejax",), steps=122_880, untimed_steps=4096, env="graphrl/CartPole-v1"
)
TABLE = {
    "dqn-small": replace(_DQN, peers=("sb3", "sbx", "tianshou")),
    "dqn-extras": replace(_DQN, peers=(), extras=True),
    "dqn-scaled": replace(_DQN, peers=(), auto_scale=True),
    "dqn-wide": replace(
        _DQN,
        steps=5120,
        widths=(256, 256),
        batch_size=64,
        update_every_steps=256,
        updates_per_round=128,
        max_grad_norm=None,  # SBX, the fastest peer here, cannot clip.
    ),
    "atari": Workload(("sb3",), 768, untimed_steps=600, env="ALE/Pong-v5", widths=()),
    "qrdqn": Workload(("sb3-contrib",), 2048, untimed_steps=600, value="qr", quantiles=200),
    "qrdqn-75": Workload(
        ("sb3-contrib",), 4096, widths=(128,), batch_size=48, value="qr", quantiles=75
    ),
    "fqf": replace(_DISTRIBUTIONAL, value="fqf", quantiles=32),
    "qtran": _QTRAN,
    "ppo": _PPO,
    "ppo-scaled": replace(_PPO, peers=(), auto_scale=True),
    "sac": _SAC,
    "td3": replace(_AS_IN_SBX, steps=1536, algorithm="td3"),
    "tqc": replace(_AS_IN_SBX, algorithm="tqc"),
    "crossq": replace(
        _AS_IN_SBX,
        steps=96,
        untimed_steps=112,
        algorithm="crossq",
        critic_widths=(1024, 1024),
        learning_rate=1e-3,
    ),
    "iql": replace(_SAC, peers=("d3rlpy",), untimed_steps=64, algorithm="iql", warmup_steps=0),
    "mappo": replace(
        _PPO,
        peers=("xuance", "benchmarl"),
        steps=4000,
        untimed_steps=800,
        env="mpe/simple_spread-v4",
        num_envs=16,
        algorithm="mappo",
        update_every_steps=800,
        epochs=5,
        batch_size=400,
    ),
    "ray-ppo": replace(_ON_RAY, steps=16_384),
    "ray-impala": replace(
        _ON_RAY, steps=102_400, algorithm="impala", update_every_steps=512, max_grad_norm=40
    ),
    "graph-dqn": _GRAPH_DQN,
    "graph-ppo": _GRAPH_PPO,
    "graph-ppo-4": replace(
        _GRAPH_PPO, steps=327_680, num_envs=4, update_every_steps=512, epochs=4, batch_size=128
    ),
    "graph-pqn": Workload(
        ("rejax",),
        262_144,
        untimed_steps=16_384,
        env="graphrl/Breakout-v1",
        num_envs=128,
        algorithm="pqn",
        batch_size=128,
        learning_rate=5e-4,
        update_every_steps=4096,
        epochs=2,
    ),
}
"""Each of these has a goal."""

_BRIEF = replace(_DQN, steps=4096)
SWEEP = {
    "dqn-16-envs": replace(_DQN, steps=40_960, num_envs=16),
    "dqn-256-envs": replace(_DQN, steps=40_960, num_envs=256),
    "dqn-width-32": replace(_BRIEF, widths=(32, 32)),
    "dqn-width-1024": replace(_DQN, steps=768, untimed_steps=600, widths=(1024, 1024)),
    "dqn-batch-4096": replace(_DQN, steps=1536, untimed_steps=600, batch_size=4096),
    "dqn-dict": replace(_BRIEF, peers=("sb3",), env="SplitCartPole-v0"),
    "dqn-replay-1e7": replace(_BRIEF, capacity=10**7),
    "c51": replace(_DISTRIBUTIONAL, value="c51"),
    "iqn": replace(_DISTRIBUTIONAL, value="iqn", quantiles=32),
    "ppo-16-envs": replace(_PPO, steps=40_960, num_envs=16),
    "ppo-256-envs": replace(_PPO, steps=40_960, num_envs=256),
    "ppo-width-1024": replace(
        _PPO,
        steps=1024,
        untimed_steps=512,
        update_every_steps=512,
        widths=(1024, 1024),
        batch_size=256,
    ),
    "ppo-batch-4096": replace(
        _PPO,
        steps=32_768,
        untimed_steps=8192,
        num_envs=16,
        update_every_steps=8192,
        batch_size=4096,
    ),
    "ppo-box": replace(_PPO, steps=4096, env="Pendulum-v1"),
    "ppo-lstm": replace(
        _PPO,
        peers=("sb3-contrib",),
        steps=1024,
        untimed_steps=512,
        update_every_steps=512,
        lstm_units=64,
    ),
    "a2c-8-envs": replace(
        _PPO,
        peers=("sb3",),
        algorithm="a2c",
        num_envs=8,
        update_every_steps=40,
        untimed_steps=1000,
        steps=16_000,
    ),
    "sac-width-32": replace(_SAC, widths=(32, 32), batch_size=32),
    "sac-width-384": replace(_AS_IN_SBX, widths=(384, 384), batch_size=192),
    "td3-width-96": replace(TABLE["td3"], widths=(96, 96, 96), batch_size=100),
    "tqc-width-160": replace(TABLE["tqc"], widths=(160, 160), batch_size=96),
    "crossq-width-320": replace(
        TABLE["crossq"], steps=384, widths=(128, 128), critic_widths=(320, 320), batch_size=160
    ),
    "iql-width-512": replace(TABLE["iql"], steps=256, widths=(512, 512), batch_size=128),
    "mappo-5-agents": replace(TABLE["mappo"], steps=2400, team_size=5, widths=(128, 128)),
    "vdn": replace(_QTRAN, algorithm="vdn"),
    "qmix": replace(_QTRAN, algorithm="qmix"),
    "had3qn": replace(_QTRAN, algorithm="had3qn", peers=()),
    "qtran-30-agents": replace(_QTRAN, steps=64, untimed_steps=64, warmup_steps=40, team_size=30),
    "graph-dqn-acrobot": replace(
        _GRAPH_DQN,
        steps=96_000,
        env="graphrl/Acrobot-v1",
        num_envs=16,
        widths=(128, 128),
        batch_size=64,
        update_every_steps=8,
        capacity=50_000,
    ),
    "graph-ppo-pendulum": replace(
        _GRAPH_PPO,
        steps=409_600,
        env="graphrl/Pendulum-v1",
        num_envs=32,
        widths=(48, 48, 48),
        update_every_steps=2048,
        epochs=5,
        batch_size=256,
    ),
}
"""Inputs that nothing was tuned to."""
WORKLOADS = TABLE | SWEEP

STARTED = time.perf_counter()


def report(rate: float, updates: int, steps: int, startup: float) -> None:
    """Print one process's figures for the runner."""
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    figures = {
        "rate": rate,
        "updates": 1000 * updates / steps,
        "startup": startup,
        "memory": megabytes,
    }
    print(json.dumps(figures))


def time_training(train: Callable[[int], int], workload: Workload) -> None:
    """Time `train`, which takes so many more steps and returns the total number of updates."""
    earlier, steps = train(workload.untimed_steps), workload.steps
    started = time.perf_counter()
    updates = train(steps) - earlier
    report(steps / (time.perf_counter() - started), updates, steps, started - STARTED)
