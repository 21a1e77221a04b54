"""The teams' small games over ten seeds: python -m benchmarks.games"""

import multiprocessing
from typing import Any

import numpy as np

import graphrl
from graphrl.envs.games import PAYOFF

SEEDS = range(10)
SUMS = np.add.outer(range(3), range(3))
CASES = [
    *((f"{name}_matrix", {}, "QTRAN's", PAYOFF) for name in ("qtran", "qtran_alt", "vdn", "qmix")),
    *(
        ("had3qn_matrix", {"mode": mode}, label, payoff)
        for mode in ("replay", "greedy")
        for label, payoff in (("QTRAN's", PAYOFF), ("a + b - 5", SUMS - 5), ("a + b + 1", SUMS + 1))
    ),
]


def play(name: str, changes: dict[str, Any], payoff: Any, seed: int) -> tuple[bool, float]:
    """Whether the team ends at the optimum, and its joint value's largest error."""
    spec = graphrl.Algorithm.from_spec(name).to_spec() | changes
    spec["run"]["env_options"] = {"payoff": payoff}
    agent = graphrl.Agent.from_spec(spec, backend="numpy", seed=seed)
    graphrl.train(agent)
    learned = agent.joint_q_values({"agent_0": [1], "agent_1": [1]}, [1])
    score = graphrl.evaluate(agent, episodes=1).mean_return
    return score == np.max(payoff), np.abs(learned - payoff).max()


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        for name, changes, label, payoff in CASES:
            jobs = [(name, changes, payoff, seed) for seed in SEEDS]
            optimal, errors = zip(*pool.starmap(play, jobs), strict=True)
            spec = " ".join([f"`{name}`", *changes.values()])
            print(f"| {spec} | {label} | {sum(optimal)} | {max(errors):.2f} |", flush=True)
