"""The work that graphrl and its peers are timed on. Only the standard library is used here."""

import json
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

WARMUP_STEPS = 500
UNTIMED_STEPS = 1024
EPSILON = 0.05
LEARNING_RATE = 1e-4
CAPACITY = 20_000
TARGET_SYNC_UPDATES = 250


@dataclass(frozen=True)
class Workload:
    """Adam on one environment. Only teams and `extras` use double Q-learning."""

    peers: tuple[str, ...]
    steps: int
    """How many are timed."""
    env: str = "CartPole-v1"
    widths: tuple[int, ...] = (64, 64)
    """Empty for the Nature network."""
    batch_size: int = 32
    update_every_steps: int = 4
    updates_per_round: int = 1
    algorithm: str = "dqn"
    value: str = "scalar"
    quantiles: int = 0
    max_grad_norm: float | None = 10
    extras: bool = False
    """Prioritized replay, 3-step returns, double Q-learning and dueling."""

    def spec(self) -> dict[str, Any]:
        """The same work as a graphrl spec."""
        layers = [{"type": "dense", "units": width, "activation": "relu"} for width in self.widths]
        value = {"type": self.value} | ({"quantiles": self.quantiles} if self.quantiles else {})
        is_dqn = self.algorithm == "dqn"
        return ({"value": value} if is_dqn else {}) | {
            "type": self.algorithm,
            "network": layers or None,
            "double": self.extras or not is_dqn,
            "dueling": self.extras,
            "n_step": 3 if self.extras else 1,
            "memory": {"type": "prioritized" if self.extras else "replay", "capacity": CAPACITY},
            "exploration": {"type": "epsilon_greedy", "epsilon": EPSILON},
            "optimizer": {
                "type": "adam",
                "learning_rate": LEARNING_RATE,
                "max_grad_norm": self.max_grad_norm,
            },
            "batch_size": self.batch_size,
            "warmup_steps": WARMUP_STEPS,
            "update_every_steps": self.update_every_steps,
            "updates_per_round": self.updates_per_round,
            "target_sync_updates": TARGET_SYNC_UPDATES,
            "run": {"env": self.env},
        }


_SMALL = Workload(("sb3", "sbx", "tianshou"), 20_480)
WORKLOADS = {
    "dqn-small": _SMALL,
    "dqn-extras": replace(_SMALL, peers=(), extras=True),
    "dqn-wide": Workload(
        ("sb3", "sbx"),
        10_240,
        widths=(256, 256),
        batch_size=64,
        update_every_steps=256,
        updates_per_round=128,
        max_grad_norm=None,  # SBX, the fastest peer here, cannot clip.
    ),
    "atari": Workload(("sb3",), 1024, env="ALE/Pong-v5", widths=()),
    "qrdqn": Workload(("sb3-contrib",), 4096, value="qr", quantiles=200),
    "fqf": Workload(("tianshou",), 4096, value="fqf", quantiles=32),
    "qtran": Workload(("xuance",), 4096, env="mpe/simple_spread-v4", algorithm="qtran"),
}

_STARTED = time.perf_counter()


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


def time_training(train: Callable[[int], int], steps: int) -> None:
    """Time `train`, which takes so many more steps and returns the total number of updates."""
    earlier = train(UNTIMED_STEPS)
    started = time.perf_counter()
    updates = train(steps) - earlier
    report(steps / (time.perf_counter() - started), updates, steps, started - _STARTED)
