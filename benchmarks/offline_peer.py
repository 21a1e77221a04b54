"""d3rlpy's side of the offline benchmark. It runs in that library's own environment."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import d3rlpy
import numpy as np
from d3rlpy.preprocessing import MinMaxActionScaler, MultiplyRewardScaler, StandardObservationScaler

from benchmarks.offline_task import SETTINGS, TYPES, score


def dataset_of(arrays: Mapping[str, np.ndarray]) -> d3rlpy.dataset.ReplayBuffer:
    """The same steps. d3rlpy keeps the last observation in a row that it does not learn from."""
    actions, rewards = (
        np.pad(x.astype(np.float32), [(0, 0), (0, 1), (0, 0)], "edge")
        for x in (arrays["actions"], arrays["rewards"][..., None])
    )
    rows = zip(arrays["observations"], actions, rewards, strict=True)
    episodes = [d3rlpy.dataset.Episode(*row, terminated=False) for row in rows]
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


def config_of(kind: str) -> d3rlpy.base.LearnableConfig:
    """The shared settings, in d3rlpy's words."""
    network, rate = d3rlpy.models.VectorEncoderFactory(SETTINGS.network), SETTINGS.learning_rate
    shared = {
        "batch_size": SETTINGS.batch_size,
        "observation_scaler": StandardObservationScaler(),
        "action_scaler": MinMaxActionScaler(np.array([-2.0]), np.array([2.0])),
    }
    if kind == "bc":
        return d3rlpy.algos.BCConfig(learning_rate=rate, encoder_factory=network, **shared)
    shared |= {"gamma": SETTINGS.discount, "tau": SETTINGS.target_sync_rate}
    shared["reward_scaler"] = MultiplyRewardScaler(SETTINGS.reward_scale)
    for part in ("actor", "critic"):
        shared |= {f"{part}_learning_rate": rate, f"{part}_encoder_factory": network}
    if kind == "iql":
        return d3rlpy.algos.IQLConfig(value_encoder_factory=network, **shared)
    return d3rlpy.algos.TD3PlusBCConfig(**shared)


def run(kind: str, dataset: d3rlpy.dataset.ReplayBuffer, seed: int) -> float:
    """The return of one run."""
    d3rlpy.seed(seed)
    algorithm, silent = config_of(kind).create(), d3rlpy.logging.NoopAdapterFactory()
    updates = SETTINGS.updates
    algorithm.fit(dataset, updates, updates, logger_adapter=silent, show_progress=False)
    return score(algorithm.predict)


if __name__ == "__main__":
    file, results, *seeds = sys.argv[1:]
    with np.load(file) as arrays:
        dataset = dataset_of(arrays)
    returns = {kind: [run(kind, dataset, int(seed)) for seed in seeds] for kind in TYPES}
    Path(results).write_text(json.dumps(returns))
