"""What graphrl says that is no part of a result."""

import contextlib
import sys

PREFIX = "graphrl: "


def seconds_between_bars() -> float:
    """How often to draw a progress bar. A file or a pipe keeps each drawing."""
    return 0.1 if sys.stderr.isatty() else 30


def notice(message: str) -> None:
    """Print a line to standard error."""
    with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
        print(PREFIX + message, file=sys.stderr)
