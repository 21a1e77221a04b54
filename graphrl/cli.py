"""The `graphrl` command."""

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

from graphrl import Agent, Algorithm, GraphRLError, SpecError, evaluate, train
from graphrl.catalog import describe_fields, kinds
from graphrl.execution.backend import BACKENDS
from graphrl.overrides import apply_override
from graphrl.spec import normalise, unknown
from graphrl.spec_files import open_spec, shipped_specs


def _read_spec(options: argparse.Namespace) -> Algorithm:
    with open_spec(options.spec) as data:
        for assignment in options.set:
            apply_override(data, assignment)
        return Algorithm.from_spec(data)


def _train(options: argparse.Namespace) -> None:
    spec = _read_spec(options)
    if options.env is None and spec.run.env is None:
        raise SpecError("there is no environment; set this key or pass --env", ("run", "env"))
    spec.run = spec.run.changed(steps=options.steps)
    agent = Agent.from_spec(spec, options.env, backend=options.backend, seed=options.seed)
    result = train(agent, progress=True)
    work = f"{result.steps:,} steps and {result.updates:,} updates"
    print(f"Trained on {agent.spec.run.env} with {agent.backend}: {work} in {result.seconds:.1f} s")
    steps, updates, seconds = result.steady
    if updates:
        rate = f"{steps / seconds:,.0f} steps/s ({steps:,} steps, {updates:,} updates)"
        print(f"Speed after the first round: {rate}")
    if options.episodes > 0:
        scores = evaluate(agent, episodes=options.episodes)
        spread = f"{scores.mean_return:.1f} +/- {scores.std_return:.1f}"
        print(f"Mean return over {options.episodes} evaluation episodes: {spread}")


def _validate(options: argparse.Namespace) -> None:
    spec = _read_spec(options)
    if options.env is None and spec.run.env is None:
        print(f"{options.spec} is valid. Pass --env to check that it also builds.")
        return
    agent = Agent.from_spec(spec, options.env, backend="numpy")
    size = agent.parameter_count
    print(f"{options.spec} is valid, and builds for {agent.spec.run.env} with {size:,} parameters.")


def _list(options: argparse.Namespace) -> None:
    groups = kinds()
    if options.name is None:
        print("shipped specs:", *shipped_specs(), sep="\n  ")
        for group, members in groups.items():
            print(f"\n{group}:")
            for kind in members:
                summary = (inspect.getdoc(kind) or "").partition("\n")[0]
                print(f"  {kind.type_name:<16}{summary}")
        return
    everything = [kind for members in groups.values() for kind in members]
    matches = [
        kind for kind in everything if normalise(str(kind.type_name)) == normalise(options.name)
    ]
    if not matches:
        raise SpecError(unknown("type", options.name, (str(kind.type_name) for kind in everything)))
    for kind in matches:
        print(f"{kind.type_name}: {inspect.getdoc(kind)}\n")
        for name, default, description in describe_fields(kind):
            print(f"  {name} ({default})\n      {description}")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module first, for your own components and environments",
    )
    with_spec = argparse.ArgumentParser(add_help=False, parents=[common])
    with_spec.add_argument("spec", metavar="SPEC", help="a JSON file, or a shipped spec's name")
    with_spec.add_argument("--env", metavar="ID", help="the environment, in place of run.env")
    with_spec.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the spec, as in optimizer.learning_rate=3e-4 or network[0].units=128",
    )

    parser = argparse.ArgumentParser(
        prog="graphrl", description="Reinforcement learning from JSON specs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, parent: argparse.ArgumentParser, summary: str) -> Any:
        subparser = commands.add_parser(name, parents=[parent], help=summary, description=summary)
        subparser.set_defaults(handler=handler)
        return subparser

    training = command("train", _train, with_spec, "train an agent, then evaluate it")
    training.add_argument("--steps", type=int, metavar="N", help="in place of run.steps")
    training.add_argument("--seed", type=int, metavar="S", help="in place of run.seed")
    training.add_argument("--backend", type=str.lower, choices=["auto", *BACKENDS], default="auto")
    training.add_argument(
        "--episodes", type=int, default=20, metavar="N", help="to evaluate on (default: 20)"
    )
    command("validate", _validate, with_spec, "check a spec, and build it on NumPy")
    listing = command("list", _list, common, "show the shipped specs and component types")
    listing.add_argument("name", nargs="?", metavar="TYPE", help="show this type's fields")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        for module in options.modules:
            _import(module)
        options.handler(options)
    except GraphRLError as error:
        print(f"graphrl: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("graphrl: interrupted", file=sys.stderr)
        return 130
    return 0


def _import(module: str) -> None:
    sys.path.insert(0, os.getcwd())
    try:
        importlib.import_module(module.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise GraphRLError(f"--import {module}: {error}") from error
