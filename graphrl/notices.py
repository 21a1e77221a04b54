"""What graphrl says that is no part of a result."""

import contextlib
import sys

PREFIX = "graphrl: "


def notice(message: str) -> None:
    """Print a line to standard error."""
    with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
        print(PREFIX + message, file=sys.stderr)
