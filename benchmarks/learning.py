"""Trains specs over seeds and prints each final return: python -m benchmarks.learning SPEC..."""

import argparse
import statistics
import time

import graphrl
from graphrl.overrides import apply_override
from graphrl.spec_files import open_spec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for name in options.specs:
        with open_spec(name) as data:
            for assignment in options.set:
                apply_override(data, assignment)
            spec = graphrl.Algorithm.from_spec(data)
        returns, seconds = [], []
        for seed in options.seeds:
            started = time.perf_counter()
            agent = graphrl.Agent.from_spec(spec, backend=options.backend, seed=seed)
            graphrl.train(agent)
            seconds.append(time.perf_counter() - started)
            returns.append(graphrl.evaluate(agent, episodes=options.episodes).mean_return)
        cells = [
            " ".join(f"`{text}`" for text in (name, *options.set)),
            agent.backend,
            f"{spec.run.steps:,}",
            ", ".join(f"{value:.1f}" for value in returns),
            f"{statistics.median(returns):.1f}",
            f"{statistics.median(seconds):.0f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
