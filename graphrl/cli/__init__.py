"""The `graphrl` command."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from graphrl.cli.arguments import parser
from graphrl.errors import GraphRLError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        for module in options.modules:
            _import(module)
        options.handler(options)
    except GraphRLError as error:
        print(f"graphrl: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As in `graphrl list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("graphrl: interrupted", file=sys.stderr)
        return 130
    return 0


def _import(module: str) -> None:
    path = Path(module)
    if path.suffix == ".py" and not path.is_file():
        raise GraphRLError(f"--import {module}: there is no such file")
    folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.absolute()))
    try:
        importlib.import_module(name.lstrip("."))
    except ModuleNotFoundError as error:
        raise GraphRLError(f"--import {module}: {error}") from error
