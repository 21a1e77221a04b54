"""Times apex_cartpole on a Ray cluster of one node, and again after a second has joined.

It belongs in a network namespace: scripts/isolated python -m benchmarks.nodes
"""

import argparse
import logging
import statistics
import time

import numpy as np
import ray
from ray.cluster_utils import Cluster

import graphrl
from graphrl.execution.ray_cluster import confined

_NODE = {"num_cpus": 1, "resources": {"TPU": 0}}


class Pauses(graphrl.Callback):
    """Notes when each fragment has been taken in, once all has been started and compiled."""

    def on_start(self, session: graphrl.Session) -> None:
        self.times: list[float] = []
        session.every(session.agent.spec.execution.fragment_steps, self.note)

    def note(self, session: graphrl.Session) -> None:
        if session.agent.updates:
            self.times.append(time.perf_counter())


def timed_run(label: str, seed: int, options: argparse.Namespace) -> float:
    """The seconds of a whole call of `train`, which starts and ends its own processes."""
    agent = graphrl.Agent.from_spec("apex_cartpole", backend=options.backend, seed=seed)
    started = time.perf_counter()
    graphrl.train(agent, steps=options.steps, callbacks=[pauses := Pauses()])
    seconds, longest = time.perf_counter() - started, np.diff(pauses.times).max()
    print(f"| {label} | {seed} | {seconds:.1f} | {longest:.2f} |", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="on two nodes")
    parser.add_argument("--runs-on-one", type=int, help="by default as many")
    parser.add_argument("--steps", type=int, help="by default the spec's")
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    print("| Nodes | Seed | Run (s) | Longest pause (s) |")
    print("| ---: | ---: | ---: | ---: |")
    with confined():
        cluster = Cluster(True, head_node_args=_NODE | {"include_dashboard": False})
        try:
            ray.init(cluster.address, logging_level=logging.ERROR)
            seeds = range(options.runs_on_one or options.runs)
            usual = statistics.median(timed_run("1", seed, options) for seed in seeds)
            cluster.add_node(**_NODE)
            ratios = [timed_run("2", seed, options) / usual for seed in range(options.runs)]
        finally:
            ray.shutdown()
            cluster.shutdown()
    print(
        f"\n{sum(ratio <= 2 for ratio in ratios)} of {len(ratios)} runs on two nodes took at most "
        f"twice the median on one, {usual:.1f} s. The slowest took {max(ratios):.2f} times that."
    )


if __name__ == "__main__":
    main()
