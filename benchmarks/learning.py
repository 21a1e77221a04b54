"""Trains specs over seeds and prints each final return: python -m benchmarks.learning SPEC..."""

import argparse
import multiprocessing
import os
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

import graphrl
from graphrl.overrides import apply_override
from graphrl.spec_files import open_spec

_CURVE_POINTS = 40


class Result(NamedTuple):
    score: float
    seconds: float
    returns: list[float]


def run(job: tuple[dict[str, Any], str, int, int]) -> Result:
    spec, backend, seed, episodes = job
    started = time.perf_counter()
    agent = graphrl.Agent.from_spec(spec, backend=backend, seed=seed)
    returns = graphrl.train(agent).returns
    seconds = time.perf_counter() - started
    return Result(graphrl.evaluate(agent, episodes=episodes).mean_return, seconds, returns)


def plot(results: dict[str, list[Result]], path: str) -> None:
    """Each spec's median training return, with a band from the worst seed to the best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, runs in results.items():
        curves = [[part.mean() for part in np.array_split(r.returns, _CURVE_POINTS)] for r in runs]
        episodes = np.linspace(0, len(runs[0].returns), _CURVE_POINTS + 1)[1:]
        axes.plot(episodes, np.median(curves, 0), label=name)
        axes.fill_between(episodes, np.min(curves, 0), np.max(curves, 0), alpha=0.2)
    axes.set(xlabel="Episodes", ylabel="Return while exploring")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--plot", metavar="FILE", help="draw the learning curves")
    options = parser.parse_args()
    specs = {}
    for name in options.specs:
        with open_spec(name) as data:
            for assignment in options.set:
                apply_override(data, assignment)
            specs[name] = graphrl.Algorithm.from_spec(data).to_spec()
    jobs = [
        (spec, options.backend, seed, options.episodes)
        for spec in specs.values()
        for seed in options.seeds
    ]
    # One run for each core, on one thread.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")
    results = {}
    with multiprocessing.get_context("spawn").Pool() as pool:
        finished = pool.imap(run, jobs)
        for name, spec in specs.items():
            runs = results[name] = [next(finished) for _ in options.seeds]
            cells = [
                " ".join(f"`{text}`" for text in (name, *options.set)),
                f"{spec['run']['steps']:,}",
                ", ".join(f"{result.score:.1f}" for result in runs),
                f"{statistics.median(result.score for result in runs):.1f}",
                f"{statistics.median(result.seconds for result in runs):.0f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
