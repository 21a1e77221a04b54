"""The table that compares settings."""

import csv
import io
import itertools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from graphrl.errors import DataError
from graphrl.experiments.settings import Folders, Setting, read_runs, settings_of
from graphrl.experiments.statistics import interquartile_mean, probability_of_improvement
from graphrl.runs.folder import is_finished
from graphrl.runs.metrics import read_metrics
from graphrl.spec import unknown

EVALUATION = "evaluation_return"
_MOST_LISTED = 10


class Result(TypedDict):
    """How one setting did. Steps and seconds are the means over its runs."""

    name: str
    env: str | None
    seeds: list[int]
    returns: list[float]
    iqm: float
    low: float
    high: float
    steps: int
    seconds: float
    beats: dict[str, float]
    """The probability of improvement over each other setting on the same environment."""


class Final(NamedTuple):
    """Where a run ended."""

    value: float
    steps: int
    seconds: float


def final_of(folder: Path, metric: str = EVALUATION) -> Final:
    """A finished run's last value of a metric, and the time that its steps took."""
    if not is_finished(folder):
        raise DataError(f"{folder} is not finished")
    rows = read_metrics(folder)
    # An earlier evaluation says nothing about the final policy.
    values = [row[metric] for row in (rows[-1:] if metric == EVALUATION else rows) if metric in row]
    if not values and metric == EVALUATION:
        advice = "`graphrl train --resume` evaluates it, or choose another --metric"
        raise DataError(f"{folder} was not evaluated at its end; {advice}")
    if not values:
        raise DataError(f"{folder}: {unknown('metric', metric, {x for row in rows for x in row})}")
    if not math.isfinite(values[-1]):
        raise DataError(f"{folder} ended with a {metric} of {values[-1]}")
    seconds = sum(
        (row["steps"] - before["steps"]) / row["steps_per_second"]
        for before, row in itertools.pairwise([{"steps": 0.0}, *rows])
        if "steps_per_second" in row
    )
    return Final(values[-1], int(rows[-1]["steps"]), seconds)


def _result(setting: Setting, finals: Sequence[Final]) -> Result:
    returns = [final.value for final in finals]
    iqm, low, high = map(float, interquartile_mean(returns))
    return Result(
        name=setting.name,
        env=setting.spec["run"]["env"],
        seeds=list(setting.runs),
        returns=returns,
        iqm=iqm,
        low=low,
        high=high,
        steps=round(statistics.fmean(final.steps for final in finals)),
        seconds=statistics.fmean(final.seconds for final in finals),
        beats={},
    )


def report(folders: Folders, *, metric: str = EVALUATION) -> list[Result]:
    """Compare the finished runs in and below some folders. For each environment, the best is first.

    Args:
        folders: A folder, or several.
        metric: What to compare, by its last value. By default the final policy's evaluation.
    """
    finals = read_runs(folders, lambda run: final_of(run, metric))
    by_env: dict[str | None, list[Result]] = {}
    for setting in settings_of(list(finals)):
        result = _result(setting, [finals[run] for run in setting.runs.values()])
        by_env.setdefault(result["env"], []).append(result)
    for results in by_env.values():
        results.sort(key=lambda result: -result["iqm"])
        for one, other in itertools.permutations(results, 2):
            probability = probability_of_improvement(one["returns"], other["returns"])
            one["beats"][other["name"]] = probability
    return [result for results in by_env.values() for result in results]


def as_table(results: Sequence[Result]) -> str:
    """A Markdown table whose columns also line up as plain text."""
    largest = max(abs(x) for result in results for x in result["returns"])
    form = ",.1f" if largest >= 10 else ".3g"
    rows = [["Setting", "Each seed", "IQM", "95% interval", "Beats next", "Steps", "Seconds"]]
    for result, following in itertools.zip_longest(results, results[1:]):
        returns = [format(x, form) for x in result["returns"]]
        probability = result["beats"].get(following["name"]) if following else None
        rows.append(
            [
                result["name"].replace("|", r"\|"),
                ", ".join(returns) if len(returns) <= _MOST_LISTED else f"{len(returns):,} seeds",
                format(result["iqm"], form),
                f"{result['low']:{form}} to {result['high']:{form}}" if len(returns) > 1 else "",
                "" if probability is None else f"{probability:.2f}",
                f"{result['steps']:,}",
                f"{result['seconds']:,.1f}",
            ]
        )
    columns = []
    for number, (title, *cells) in enumerate(zip(*rows, strict=True)):
        width = max(map(len, [title, *cells]))
        pad, rule = (str.ljust, "-") if number < 2 else (str.rjust, ":")
        columns.append([pad(x, width) for x in (title, rule.rjust(width, "-"), *cells)])
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def _as_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula, with the mark that keeps it text."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def as_csv(results: Sequence[Result]) -> str:
    """A row for each setting, with a column for each seed and for each setting that it may beat."""
    seeds = sorted({seed for result in results for seed in result["seeds"]})
    columns = ["name", "env", "iqm", "low", "high", "steps", "seconds"]
    columns += [f"seed {seed}" for seed in seeds]
    columns += [f"beats {result['name']}" for result in results if result["beats"]]
    writer = csv.DictWriter(
        text := io.StringIO(), columns, extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    for result in results:
        row = dict[str, object](result)
        row |= {f"seed {s}": x for s, x in zip(result["seeds"], result["returns"], strict=True)}
        row |= {f"beats {name}": probability for name, probability in result["beats"].items()}
        writer.writerow({column: _as_text(cell) for column, cell in row.items()})
    return text.getvalue()
