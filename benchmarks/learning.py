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
from graphrl.runs.plots import Curve, draw_curves
from graphrl.spec_files import open_spec


class Result(NamedTuple):
    score: float
    seconds: float
    curve: Curve


class Scores(graphrl.Callback):
    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []

    def on_episode_end(self, session: graphrl.Session, episode: Any) -> None:
        self.points.append((session.agent.steps, episode.total_reward))


def run(job: tuple[dict[str, Any], str, int, int]) -> Result:
    spec, backend, seed, episodes = job
    started = time.perf_counter()
    agent = graphrl.Agent.from_spec(spec, backend=backend, seed=seed)
    graphrl.train(agent, callbacks=[scores := Scores()])
    seconds = time.perf_counter() - started
    return Result(
        graphrl.evaluate(agent, episodes=episodes).mean_return,
        seconds,
        tuple(np.transpose(scores.points)),
    )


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
    on_ray = any(spec["execution"]["samplers"] for spec in specs.values())
    with multiprocessing.get_context("spawn").Pool(1 if on_ray else None) as pool:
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
        curves = {name: [result.curve for result in runs] for name, runs in results.items()}
        draw_curves(curves, "episode_return", options.plot)


if __name__ == "__main__":
    main()
