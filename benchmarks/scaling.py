"""How costs grow: python -m benchmarks.scaling [teams] [atari-memory] [long-run]"""

import sys
import tempfile
import timeit

import numpy as np
import psutil

import graphrl
from benchmarks.workloads import WORKLOADS
from graphrl.spaces import Dict, Discrete, unbounded

ATARI_STEPS = 100_000


def update_microseconds(spec: dict[str, str], size: int, backend: str) -> float:
    """For a team that shares parameters, whose agents each see 18 numbers and have 5 actions."""
    names, rng = [f"agent_{i}" for i in range(size)], np.random.default_rng(0)
    spaces = [Dict(dict.fromkeys(names, space)) for space in (unbounded((18,)), Discrete(5))]
    agent = graphrl.Agent.from_spec(
        spec, observation_space=spaces[0], action_space=spaces[1], backend=backend
    )
    for _ in range(200):
        seen, following = ({name: rng.normal(size=18) for name in names} for _ in range(2))
        agent.observe(seen, agent.act(seen), {names[0]: rng.normal()}, following, {}, {})
    return min(timeit.repeat(agent.update, number=50, repeat=4)) / 50 * 1e6


def teams() -> None:
    print("| Algorithm | Backend | 3 agents (µs) | 30 agents (µs) | Growth |")
    print("| --- | --- | ---: | ---: | ---: |")
    for spec in (
        {"type": "vdn"},
        {"type": "qmix"},
        {"type": "qtran"},
        {"type": "qtran", "variant": "alt"},
    ):
        for backend in ("tensorflow", "torch"):
            few, many = (update_microseconds(spec, size, backend) for size in (3, 30))
            name = " ".join(spec.values())
            print(f"| {name} | {backend} | {few:,.0f} | {many:,.0f} | {many / few:.1f} |")


def atari_memory() -> None:
    spec = {
        "type": "dqn",
        "network": [],
        "warmup_steps": 10**9,
        "memory": {"capacity": ATARI_STEPS},
    }
    graphrl.train(graphrl.Agent.from_spec(spec, "ALE/Pong-v5", backend="numpy"), steps=10)
    before = psutil.Process().memory_info().rss
    agent = graphrl.Agent.from_spec(spec, "ALE/Pong-v5", backend="numpy")
    graphrl.train(agent, steps=ATARI_STEPS)
    grown = psutil.Process().memory_info().rss - before
    print(f"Pong: the process grew by {grown / ATARI_STEPS:,.0f} bytes for each step")


def long_run() -> None:
    """A million steps of dqn-small with a run folder. Its memory is full after the first 20,000."""

    class Watch(graphrl.Callback):
        def on_log(self, session: graphrl.Session, metrics: dict[str, float]) -> None:
            if metrics["steps"] % 100_000 == 0:
                megabytes = psutil.Process().memory_info().rss / 1e6
                print(f"{metrics['steps']:,} steps: {megabytes:,.1f} MB")

    agent = graphrl.Agent.from_spec(WORKLOADS["dqn-small"].spec())
    with tempfile.TemporaryDirectory() as folder:
        graphrl.train(agent, steps=1_000_000, out=folder, callbacks=[Watch()])


if __name__ == "__main__":
    measurements = {"atari-memory": atari_memory, "teams": teams, "long-run": long_run}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
