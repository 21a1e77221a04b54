"""What all pictures have in common."""

from pathlib import Path
from typing import TYPE_CHECKING

from graphrl import storage
from graphrl.errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLAIN_TEXT = {"text.parse_math": False}


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a picture in the format that the file's ending names."""
    try:
        with storage.replacing(path) as draft:
            figure.savefig(draft, dpi=110, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise DataError(f"cannot write {path}: {error}") from error
