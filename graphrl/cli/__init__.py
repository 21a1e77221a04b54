"""The `graphrl` command."""

import os
import sys
from collections.abc import Sequence

from graphrl.cli.arguments import parser
from graphrl.errors import GraphRLError
from graphrl.experiments.importing import import_module
from graphrl.notices import notice


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        for module in options.modules:
            import_module(module)
        options.handler(options)
    except GraphRLError as error:
        notice(f"error: {error}")
        return 1
    except BrokenPipeError:  # As in `graphrl list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        notice("interrupted")
        return 130
    return 0
