"""One run of Stable-Baselines3 with its defaults. It runs in that library's own environment."""

import json
import sys
from pathlib import Path
from typing import Any

import gymnasium
import stable_baselines3
import torch
from sb3_contrib import MaskablePPO

from benchmarks.suite.tasks import TASKS, AnyEnv, make, score


class _Masks(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Offers the mask of the latest observation, as MaskablePPO asks for it."""

    def observation(self, observation: Any) -> Any:
        self.mask = observation["action_mask"].astype(bool)
        return observation

    def action_masks(self) -> Any:
        return self.mask


def run(algorithm: str, name: str, steps: int, seed: int) -> float:
    """The return of the final greedy policy. Only PPO can use masks."""
    env: AnyEnv = make(TASKS[name])
    is_dict = isinstance(env.observation_space, gymnasium.spaces.Dict)
    uses_masks = is_dict and algorithm == "ppo"
    kind = MaskablePPO if uses_masks else getattr(stable_baselines3, algorithm.upper())
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = kind(policy, _Masks(env) if uses_masks else env, seed=seed).learn(steps)

    def act(observation: Any) -> Any:
        masks = {"action_masks": observation["action_mask"].astype(bool)} if uses_masks else {}
        action = model.predict(observation, deterministic=True, **masks)[0]
        return action if action.ndim else int(action)

    return score(act, TASKS[name])


if __name__ == "__main__":
    torch.set_num_threads(1)
    algorithm, name, steps, folder, *seeds = sys.argv[1:]
    for seed in seeds:
        result = run(algorithm, name, int(steps), int(seed))
        Path(folder, f"{seed}.json").write_text(json.dumps(result))
