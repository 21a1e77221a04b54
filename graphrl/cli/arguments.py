"""The commands' arguments."""

import argparse
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

from graphrl.cli import commands, experiments
from graphrl.execution.choosing import BACKENDS, Device
from graphrl.experiments.reports import EVALUATION

_MOST_SEEDS = 100_000


def _count(text: str) -> int:
    """A whole number, also as 1e5 or 50_000."""
    if not (number := float(text)).is_integer() or number < 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 0 or more")
    return int(Decimal(text))  # A float would round a long seed.


def _seeds(text: str) -> list[int]:
    """Such as 0-9, or 1,5,10-12."""
    seeds: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip())
        if ends is None or (first := int(ends[1])) > (last := int(ends[2] or first)):
            raise argparse.ArgumentTypeError(f"{text} is not a list of seeds, such as 0-9 or 1,5,7")
        if len(seeds) + last - first >= _MOST_SEEDS:
            raise argparse.ArgumentTypeError(f"{text} is more than {_MOST_SEEDS:,} seeds")
        seeds += range(first, last + 1)
    return seeds


_SHARED: dict[str, dict[str, Any]] = {
    "spec": {"metavar": "SPEC", "help": "a JSON file, or a shipped spec's name"},
    "folder": {"metavar": "DIR", "type": Path, "help": "a run folder or a checkpoint"},
    "folders": {"metavar": "DIR", "type": Path, "nargs": "+", "help": "runs, or folders of runs"},
    "--env": {"metavar": "ID", "help": "the environment, in place of run.env"},
    "--set": {
        "action": "append",
        "default": [],
        "metavar": "KEY=VALUE",
        "help": "change the spec, as in optimizer.learning_rate=3e-4 or network[0].units=128",
    },
    "--backend": {"type": str.lower, "choices": ["auto", *BACKENDS]},
    "--device": {"type": str.lower, "choices": get_args(Device)},
    "--steps": {
        "type": _count,
        "metavar": "N",
        "help": "a run's total, in place of run.steps; offline, each update is a step",
    },
    "--episodes": {"type": _count, "metavar": "N", "help": "for each evaluation; 0 for none"},
    "--from": {
        "dest": "weights",
        "type": Path,
        "metavar": "CHECKPOINT",
        "help": "start from these weights and statistics, with new clocks and an empty memory",
    },
    "--out": {"type": Path, "metavar": "DIR", "help": "default: a new folder in runs/"},
    "--seed": {"type": _count, "metavar": "S", "help": "in place of run.seed"},
    "--seeds": {"type": _seeds, "metavar": "0-9", "help": "a run for each, side by side"},
    "--workers": {"type": _count, "metavar": "N", "help": "runs at a time (default: all cores)"},
}
_TRAINING = "--env", "--set", "--backend", "--device", "--steps", "--episodes", "--from", "--out"


def parser() -> argparse.ArgumentParser:
    """The parser of all commands. Each sets `handler`."""
    root = argparse.ArgumentParser(
        prog="graphrl", description="Reinforcement learning from JSON specs."
    )
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, handler: Callable[[argparse.Namespace], None], *shared: str
    ) -> Callable[..., argparse.Action]:
        own = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        own.set_defaults(handler=handler)
        about = "import a module first, for your own components and environments"
        own.add_argument(
            "--import", dest="modules", action="append", default=[], metavar="MODULE", help=about
        )
        for key in shared:
            own.add_argument(key, **_SHARED[key])
        return own.add_argument

    add = command("train", commands.train, *_TRAINING, "--seed", "--seeds", "--workers")
    add("spec", nargs="?", **_SHARED["spec"])
    add("--resume", type=Path, metavar="DIR", help="go on with a run, in place of SPEC")

    add = command("sweep", experiments.sweep, "spec", *_TRAINING, "--seed", "--seeds", "--workers")
    about = "values to try; with several keys, in all combinations"
    add("--grid", action="extend", nargs="+", default=[], metavar="KEY=A,B", help=about)

    add = command("tune", experiments.tune, "spec", *_TRAINING, "--workers")
    about = "linear:LOW:HIGH, log:LOW:HIGH, int:LOW:HIGH, logint:LOW:HIGH, or the choices A,B"
    add("--search", action="extend", nargs="+", required=True, metavar="KEY=RANGE", help=about)
    add("--trials", type=_count, default=50, metavar="N", help="the study's total (default: 50)")
    add("--seeds", type=_seeds, default="0-4", metavar="0-4", help="to check the best spec on")

    add = command("report", experiments.report, "folders")
    add("--metric", default=EVALUATION, help=f"compare its last value (default: {EVALUATION})")
    add("--json", action="store_true", help="print JSON, in place of a table")
    add("--csv", action="store_true", help="print CSV, in place of a table")

    add = command(
        "evaluate", commands.evaluate, "folder", "--env", "--set", "--backend", "--device"
    )
    about = "draw from the policy (default: run.evaluate_by_sampling)"
    add("--sample", action=argparse.BooleanOptionalAction, help=about)
    add("--episodes", type=_count, default=20, metavar="N", help="default: 20")
    add("--seed", type=_count, metavar="S", help="for the environments")
    add("--json", action="store_true", help="print the result as JSON")
    add("--video", type=Path, metavar="FILE", help="also record an episode, as MP4")

    command("validate", commands.validate, "spec", "--env", "--set")

    add = command("convert", commands.convert)
    add("file", metavar="FILE", help="an agent spec of RLgraph's")
    add("--env", required=True, metavar="ID", help="the environment to train on")
    add("--steps", required=True, type=_count, metavar="N", help="the length of the run")
    add("--out", required=True, type=Path, metavar="SPEC", help="a new file for the spec")

    add = command("graph", commands.graph, "spec", "--env", "--set")
    add("--out", type=Path, metavar="FILE", help="also draw the dataflow, as PNG, SVG or PDF")
    add("--of", choices=["all", "act", "update"], default="all", help="what to draw (default: all)")

    add = command("plot", experiments.plot, "folders")
    add("--metric", default="episode_return", help="default: episode_return")
    add("--out", type=Path, default=Path("curves.png"), metavar="FILE", help="default: curves.png")

    add = command("export", commands.export, "folder")
    add("--format", choices=["onnx", "saved_model"], action="append", help="default: both")
    add("--out", type=Path, metavar="DIR", help="default: export/ inside DIR")
    add("--batch-size", type=_count, metavar="N", help="default: any")

    add = command("list", commands.list_types)
    add("name", nargs="?", metavar="TYPE", help="show this type's fields")
    add("--markdown", action="store_true", help="print all types and fields as a page")

    command("schema", commands.schema)
    return root
