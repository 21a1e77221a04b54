"""Prints the suite's tables. Runs that the folder holds already are not made again."""

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.stats import trim_mean

from benchmarks.suite.runs import PEER, PLANS, Runs
from benchmarks.suite.tasks import TASKS, UNITS

_RESAMPLES = 10_000
_TASK_FOR_UNITS = {"discrete": "cartpole", "continuous": "pendulum", "team": "spread"}


def tasks_of(algorithm: str) -> list[str]:
    """The names of those that it is run on."""
    return [name for name, task in TASKS.items() if task.kind in PLANS[algorithm].kinds]


def scores(runs: Runs, algorithm: str, names: list[str], variant: str) -> np.ndarray:
    """Normalised returns [tasks, seeds]."""
    returns = {name: runs.returns(algorithm, name, variant) for name in names}
    return np.array([[*map(TASKS[name].normalized, x)] for name, x in returns.items()])


def interval(table: np.ndarray) -> str:
    """The interquartile mean of all runs. Its 95% interval resamples the seeds of each task."""
    drawn = np.random.default_rng(0).integers(table.shape[1], size=(_RESAMPLES, *table.shape))
    resampled = np.take_along_axis(table[None], drawn, 2).reshape(_RESAMPLES, -1)
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return f"{trim_mean(table.ravel(), 0.25):.2f} ({low:.2f} to {high:.2f})"


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """In Markdown, each row as soon as it is known."""
    print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header))), sep="\n")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def task_row(runs: Runs, algorithm: str, name: str) -> list[str]:
    """The median and range of each library's returns."""

    def summary(variant: str) -> str:
        returns = runs.returns(algorithm, name, variant)
        median, low, high = (f(returns) for f in (statistics.median, min, max))
        digits = 0 if max(-low, high) >= 100 else 1 if max(-low, high) >= 1 else 2
        return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"

    peer = summary(PEER) if PLANS[algorithm].has_peer else ""
    task = TASKS[name].id + " (held out)" * TASKS[name].is_held_out
    return [f"`{algorithm}`", task, summary("plain"), peer]


def summary_row(runs: Runs, algorithm: str) -> list[str]:
    """Both libraries' scores over all tasks, and over those held out."""
    names, row = tasks_of(algorithm), [f"`{algorithm}`", f"{PLANS[algorithm].steps:,}"]
    for chosen in (names, [name for name in names if TASKS[name].is_held_out]):
        row.append(interval(scores(runs, algorithm, chosen, "plain")))
        has_peer = PLANS[algorithm].has_peer
        row.append(interval(scores(runs, algorithm, chosen, PEER)) if has_peer else "")
    return row


def units_row(runs: Runs, algorithm: str, kind: str) -> list[str]:
    """The mean score on one task, in each of the units that apply to it."""
    name, row = _TASK_FOR_UNITS[kind], []
    for units in UNITS:
        applies = units != "actions" or kind == "continuous"
        row.append(f"{scores(runs, algorithm, [name], units).mean():.2f}" if applies else "")
    return [f"`{algorithm}`", TASKS[name].id, *row]


def main() -> None:
    """Make the missing runs, and print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(PLANS))
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--tables", nargs="+", default=["tasks", "units"])
    options = parser.parse_args()
    runs, algorithms = Runs(options.out, options.seeds, options.backend), options.algorithms
    if "tasks" in options.tables:
        rows = (task_row(runs, x, name) for x in algorithms for name in tasks_of(x))
        print_table(["Type", "Task", "graphrl", "Stable-Baselines3"], rows)
        sides = [f"{x}, {y}" for y in ("all", "held out") for x in ("graphrl", "SB3")]
        print_table(["Type", "Steps", *sides], (summary_row(runs, x) for x in algorithms))
    if "units" in options.tables:
        rows = (units_row(runs, x, kind) for x in algorithms for kind in PLANS[x].kinds)
        print_table(
            ["Type", "Task", *(name.replace("_", " ").capitalize() for name in UNITS)], rows
        )


if __name__ == "__main__":
    main()
