"""Times one library until it solves CartPole, inside its own environment: NAME SEED LAUNCHED."""

import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

ENV, TARGET, EPISODES, EVALUATE_EVERY_STEPS = "CartPole-v1", 475, 20, 1024

# PPO with the RL Baselines3 Zoo's settings for CartPole, and else Stable-Baselines3's defaults.
STEPS, NUM_ENVS, ROLLOUT_STEPS, BATCH_SIZE, EPOCHS = 100_000, 8, 256, 256, 20
DISCOUNT, GAE_DECAY, VALUE_WEIGHT, MAX_GRAD_NORM, ADAM_EPSILON = 0.98, 0.8, 0.5, 0.5, 1e-5
LEARNING_RATE, CLIP_RATIO = 1e-3, 0.2  # Both fall to 0 over STEPS.
WIDTHS = (64, 64)

Policy = Callable[[np.ndarray], np.ndarray]


def mean_return(policy: Policy) -> float:
    """Of the first episode in each of some environments. All libraries get the same starts."""
    envs = gymnasium.make_vec(ENV, EPISODES, vectorization_mode="sync")
    observations, _ = envs.reset(seed=10_000)
    returns, running = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while running.any():
        observations, rewards, terminated, truncated, _ = envs.step(policy(observations))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return float(returns.mean())


class Stopwatch:
    """Runs from the launch of the process, and stands still while the policy is evaluated."""

    def __init__(self, launched: float) -> None:
        self.origin = launched
        self.figures: dict[str, float] = {"solved": False}

    def after_updates(self, steps: int, policy: Policy) -> bool:
        """Take note that a rollout has been learned from. Returns whether the task is solved."""
        now = time.time()
        self.figures |= {"seconds": now - self.origin, "steps": steps}
        self.figures.setdefault("startup", now - self.origin)  # The first updates compile.
        if steps % EVALUATE_EVERY_STEPS == 0:
            self.figures["solved"] = mean_return(policy) >= TARGET
            self.origin += time.time() - now
        return bool(self.figures["solved"])


def graphrl_spec() -> dict[str, Any]:
    """Nothing that bears on learning is left to graphrl's defaults."""
    hidden = {"activation": "tanh", "initializer": "orthogonal", "initial_gain": math.sqrt(2)}
    return {
        "type": "ppo",
        "auto_scale": False,
        "preprocessors": [],
        "normalize_rewards": False,
        "network": [{"type": "dense", "units": units} | hidden for units in WIDTHS],
        "shared_value": False,
        "discount": DISCOUNT,
        "advantages": {"type": "gae", "decay": GAE_DECAY},
        "normalize_advantages": True,
        "rollout_steps": ROLLOUT_STEPS,
        "batch_size": BATCH_SIZE,
        "epochs": EPOCHS,
        "clip_ratio": {"type": "linear", "start": CLIP_RATIO, "end": 0},
        "clip_value": None,
        "target_kl": None,
        "value_weight": VALUE_WEIGHT,
        "entropy_bonus": 0,
        "optimizer": {
            "type": "adam",
            "learning_rate": {"type": "linear", "start": LEARNING_RATE, "end": 0},
            "epsilon": ADAM_EPSILON,
            "max_grad_norm": MAX_GRAD_NORM,
        },
        "value_optimizer": None,
        "run": {"env": ENV, "num_envs": NUM_ENVS, "steps": STEPS},
    }


def train_graphrl(backend: str, seed: int, stopwatch: Stopwatch) -> None:
    import graphrl

    agent = graphrl.Agent.from_spec(graphrl_spec(), backend=backend, seed=seed)

    class Watch(graphrl.Callback):
        def on_start(self, session: graphrl.Session) -> None:
            session.every(ROLLOUT_STEPS, self.look)

        def look(self, session: graphrl.Session) -> None:
            assert agent.updates == agent.steps * EPOCHS // BATCH_SIZE
            if stopwatch.after_updates(agent.steps, agent.act_batch):
                session.stop()

    graphrl.train(agent, callbacks=[Watch()])


def train_peer(library: str, seed: int, stopwatch: Stopwatch) -> None:
    """Both peers have tanh layers and the same Adam by default.

    SBX clips each network's gradient by itself, and starts only its last policy layer orthogonal.
    """
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    model = importlib.import_module(library).PPO(
        "MlpPolicy",
        make_vec_env(ENV, NUM_ENVS, seed=seed),
        learning_rate=lambda remaining: LEARNING_RATE * remaining,
        n_steps=ROLLOUT_STEPS // NUM_ENVS,
        batch_size=BATCH_SIZE,
        n_epochs=EPOCHS,
        gamma=DISCOUNT,
        gae_lambda=GAE_DECAY,
        clip_range=lambda remaining: CLIP_RATIO * remaining,
        normalize_advantage=True,
        ent_coef=0,
        vf_coef=VALUE_WEIGHT,
        max_grad_norm=MAX_GRAD_NORM,
        policy_kwargs={"net_arch": list(WIDTHS), "ortho_init": True},
        seed=seed,
    )

    def greedy(observations: np.ndarray) -> np.ndarray:
        return model.predict(observations, deterministic=True)[0]

    class Watch(BaseCallback):
        def _on_rollout_start(self) -> None:
            if model.num_timesteps:
                stopwatch.after_updates(model.num_timesteps, greedy)

        def _on_step(self) -> bool:
            return not stopwatch.figures["solved"]

    model.learn(STEPS, callback=Watch())


if __name__ == "__main__":
    name, seed, launched = sys.argv[1:]
    stopwatch = Stopwatch(float(launched))
    train = train_peer if name in ("stable_baselines3", "sbx") else train_graphrl
    train(name, int(seed), stopwatch)
    print(json.dumps(stopwatch.figures))
