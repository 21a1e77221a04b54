"""The commands' arguments."""

import argparse
from pathlib import Path
from typing import Any, get_args

from graphrl.cli import commands
from graphrl.execution.choosing import BACKENDS, Device

_SHARED: dict[str, dict[str, Any]] = {
    "spec": {"metavar": "SPEC", "help": "a JSON file, or a shipped spec's name"},
    "folder": {"metavar": "DIR", "type": Path, "help": "a run folder or a checkpoint"},
    "--env": {"metavar": "ID", "help": "the environment, in place of run.env"},
    "--set": {
        "action": "append",
        "default": [],
        "metavar": "KEY=VALUE",
        "help": "change the spec, as in optimizer.learning_rate=3e-4 or network[0].units=128",
    },
    "--backend": {"type": str.lower, "choices": ["auto", *BACKENDS]},
    "--device": {"type": str.lower, "choices": get_args(Device)},
}


def _count(text: str) -> int:
    """A whole number, also as 1e5 or 50_000."""
    if not (number := float(text)).is_integer() or number < 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 0 or more")
    return int(number)


def parser() -> argparse.ArgumentParser:
    """The parser of all commands. Each sets `handler`."""
    root = argparse.ArgumentParser(
        prog="graphrl", description="Reinforcement learning from JSON specs."
    )
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, *shared: str) -> Any:
        own = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        own.set_defaults(handler=handler)
        about = "import a module first, for your own components and environments"
        own.add_argument(
            "--import", dest="modules", action="append", default=[], metavar="MODULE", help=about
        )
        for key in shared:
            own.add_argument(key, **_SHARED[key])
        return own.add_argument

    add = command("train", commands.train, "--env", "--set", "--backend", "--device")
    add("spec", nargs="?", **_SHARED["spec"])
    add("--resume", type=Path, metavar="DIR", help="go on with a run, in place of SPEC")
    add("--steps", type=_count, metavar="N", help="the run's total, in place of run.steps")
    add("--seed", type=_count, metavar="S", help="in place of run.seed")
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--episodes", type=_count, metavar="N", help="for each evaluation; 0 for none")

    add = command("evaluate", commands.evaluate, "folder", "--env", "--backend", "--device")
    add("--episodes", type=_count, default=20, metavar="N", help="default: 20")
    add("--seed", type=_count, metavar="S", help="for the environments")
    add("--json", action="store_true", help="print the result as JSON")
    add("--video", type=Path, metavar="FILE", help="also record an episode, as MP4")

    command("validate", commands.validate, "spec", "--env", "--set")

    add = command("graph", commands.graph, "spec", "--env", "--set")
    add("--out", type=Path, metavar="FILE", help="also draw the dataflow, as PNG, SVG or PDF")
    add("--of", choices=["all", "act", "update"], default="all", help="what to draw (default: all)")

    add = command("plot", commands.plot)
    add("folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders of runs")
    add("--metric", default="episode_return", help="default: episode_return")
    add("--out", type=Path, default=Path("curves.png"), metavar="FILE", help="default: curves.png")

    add = command("export", commands.export, "folder")
    add("--format", choices=["onnx", "saved_model"], action="append", help="default: both")
    add("--out", type=Path, metavar="DIR", help="default: export/ inside DIR")
    add("--batch-size", type=_count, default=1, metavar="N", help="default: 1")

    add = command("list", commands.list_types)
    add("name", nargs="?", metavar="TYPE", help="show this type's fields")
    add("--markdown", action="store_true", help="print all types and fields as a page")

    command("schema", commands.schema)
    return root
