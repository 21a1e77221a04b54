"""The commands that make and compare many runs. The docstrings are their help texts."""

import contextlib
import itertools
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import graphrl
from graphrl import GraphRLError
from graphrl.experiments.experiment import Options
from graphrl.experiments.naming import assignments
from graphrl.experiments.reports import as_csv, as_table
from graphrl.experiments.tuning import BEST_FILE
from graphrl.overrides import parse_assignment, parse_values


def new_folder(spec: str) -> Path:
    """Make a folder in runs/, named for a spec."""
    names = (Path("runs", f"{Path(spec).stem}-{number}") for number in itertools.count(1))
    while True:
        try:
            (folder := next(names)).mkdir(parents=True)
            return folder
        except FileExistsError:
            continue
        except OSError as error:
            raise GraphRLError(f"cannot make a run folder; pass --out: {error}") from error


@contextlib.contextmanager
def _folder(options: Namespace) -> Iterator[Path]:
    """The folder for a command's runs. At a signal, say how to go on."""
    out = options.out or new_folder(options.spec)
    try:
        yield out
    except (KeyboardInterrupt, SystemExit):
        addition = "" if options.out else f" with --out {shlex.quote(str(out))}"
        print(f"To go on, repeat the command{addition}", file=sys.stderr)
        raise
    finally:
        if options.out is None and not any(out.iterdir()):
            out.rmdir()


def _by_key(option: str, texts: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, equals, values in (text.partition("=") for text in texts):
        if not equals or key in found:
            raise GraphRLError(f"{option} needs KEY=VALUES, once for each key; got {key!r:.60}")
        found[key] = values
    return found


def _training(options: Namespace) -> Options:
    changes = dict(map(parse_assignment, options.set))
    return {
        "env": options.env,
        "steps": options.steps,
        "episodes": options.episodes,
        "weights": options.weights,
        "workers": options.workers,
        "changes": changes | ({"device": options.device} if options.device else {}),
        "backend": options.backend or "auto",
        "imports": options.modules,
        "progress": True,
    }


def sweep(options: Namespace) -> None:
    """train a grid of settings on several seeds, and compare them"""
    if options.seed is not None and options.seeds is not None:
        raise GraphRLError("give --seed or --seeds, not both")
    seeds = options.seeds if options.seed is None else [options.seed]
    texts = _by_key("--grid", getattr(options, "grid", []))
    grid = {key: parse_values(text) for key, text in texts.items()}
    with _folder(options) as out:
        results = graphrl.sweep(options.spec, grid, out=out, seeds=seeds, **_training(options))
    print(as_table(results) if results else "", f"Saved in {out}", sep="")


def tune(options: Namespace) -> None:
    """search for a spec's best values, and check them on fresh seeds"""
    search, shared = _by_key("--search", options.search), _training(options)
    with _folder(options) as out:
        found = graphrl.tune(
            options.spec, search, out=out, trials=options.trials, seeds=options.seeds, **shared
        )
    print(f"The best trial returned {found.trial_return:.4g}, with {assignments(found.values)}")
    print(f"On fresh seeds:\n{as_table([found.check])}Its spec is {out / BEST_FILE}")


def report(options: Namespace) -> None:
    """compare settings by their final returns, with intervals over seeds"""
    if options.json and options.csv:
        raise GraphRLError("give --json or --csv, not both")
    results = graphrl.report(options.folders, metric=options.metric)
    if options.json:
        print(json.dumps(results))
    else:
        print((as_csv if options.csv else as_table)(results), end="")


def plot(options: Namespace) -> None:
    """draw learning curves, with intervals over seeds"""
    graphrl.plot(options.folders, options.out, metric=options.metric)
    print(f"Wrote {options.out}")
