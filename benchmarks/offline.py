"""Offline learning from Pendulum episodes of mixed quality: `python -m benchmarks.offline`.

It scores BC, IQL and TD3+BC beside the data's own return, and beside d3rlpy on the same data.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import graphrl
from benchmarks.offline_task import ENV, SETTINGS, TYPES, score
from benchmarks.peers import ROOT, peer_python
from graphrl import demonstrations

EPISODES = 200


def swing_up(observation: np.ndarray) -> float:
    """Pump energy into the pendulum, and balance it near the top."""
    cos, sin, speed = observation
    if cos > 0.85:
        return -10 * np.arctan2(sin, cos) - 2 * speed
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    return 2 * np.sign(speed * missing_energy)


def record() -> list[demonstrations.Episode]:
    """Each episode has a skill between 0 and 1: the share of its torques that are not random."""
    env, rng, episodes = gymnasium.make(ENV), np.random.default_rng(0), []
    for number, skill in enumerate(np.linspace(0, 1, EPISODES)):

        def policy(observation: np.ndarray, skill: float = skill) -> np.ndarray:
            torque = swing_up(observation) if rng.random() < skill else rng.uniform(-2, 2)
            return np.clip([torque], -2, 2).astype(np.float32)

        episodes += demonstrations.record(policy, env, 1, seed=number)
    return episodes


def spec_of(kind: str, file: Path) -> dict[str, object]:
    """The shared settings, as a spec."""
    spec = {
        "type": kind,
        "demonstrations": {"file": str(file)},
        "preprocessors": [{"type": "standardize"}],
        "reward_preprocessors": [{"type": "scale", "factor": SETTINGS.reward_scale}],
        "network": SETTINGS.network,
        "optimizer": {"learning_rate": SETTINGS.learning_rate},
        "batch_size": SETTINGS.batch_size,
        "discount": SETTINGS.discount,
    }
    return spec if kind == "bc" else spec | {"target_sync_rate": SETTINGS.target_sync_rate}


def with_graphrl(kind: str, file: Path, seed: int, backend: str) -> float:
    """The return of one run."""
    agent = graphrl.Agent.from_spec(spec_of(kind, file), backend=backend, seed=seed)
    graphrl.train_offline(agent, SETTINGS.updates)
    return score(agent.act_batch)


def with_d3rlpy(arrays: Path, seeds: list[int]) -> dict[str, list[float]]:
    """The return of each run, by type."""
    results = arrays.with_suffix(".json")
    command = [peer_python("d3rlpy"), "-m", "benchmarks.offline_peer", arrays, results]
    subprocess.run([*command, *map(str, seeds)], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return json.loads(results.read_text())


def print_row(name: str, returns: list[float]) -> None:
    """A row of the table."""
    each = ", ".join(f"{x:.1f}" for x in returns)
    print(f"| {name} | {each} | {statistics.fmean(returns):.1f} |", flush=True)


def main() -> None:
    """Record the data, train on it, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--no-peer", action="store_true", help="leave d3rlpy out")
    options, episodes = parser.parse_args(), record()
    print("| Policy | Return for each seed | Mean |\n| --- | --- | ---: |")
    print(f"| The data | | {np.mean([np.sum(x.rewards) for x in episodes]):.1f} |")
    controlled = score(lambda batch: np.clip([[swing_up(x)] for x in batch], -2, 2))
    print(f"| The controller without noise | | {controlled:.1f} |")
    with tempfile.TemporaryDirectory() as folder:
        file, arrays = Path(folder, "episodes.npz"), Path(folder, "arrays.npz")
        demonstrations.save(episodes, file)
        for kind in TYPES:
            returns = [with_graphrl(kind, file, seed, options.backend) for seed in options.seeds]
            print_row(f"`{kind}`", returns)
        if not options.no_peer:
            names = "observations", "actions", "rewards"
            np.savez(arrays, **{name: [getattr(x, name) for x in episodes] for name in names})
            for kind, returns in with_d3rlpy(arrays, options.seeds).items():
                print_row(f"`{kind}` in d3rlpy", returns)


if __name__ == "__main__":
    main()
