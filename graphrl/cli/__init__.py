"""The `graphrl` command."""

import os
import sys
from collections.abc import Sequence

from graphrl.cli.arguments import parser
from graphrl.errors import GraphRLError
from graphrl.experiments.importing import import_module


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        for module in options.modules:
            import_module(module)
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
