"""A run's metrics: a JSON object on each line of a file, and the same for TensorBoard."""

import json
from pathlib import Path

from graphrl.errors import DataError
from graphrl.storage import write_text

METRICS_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """The rows of a run. A last line that a kill cut short is left out."""
    path = folder / METRICS_FILE
    try:
        *lines, _ = path.read_text(encoding="utf-8-sig").split("\n")
        return [json.loads(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read: {error}") from error


class MetricsLog:
    """Appends rows. On opening, it drops those after `steps`, which a resumed run writes again."""

    def __init__(self, folder: Path, steps: int) -> None:
        from tensorboardX import SummaryWriter

        path = folder / METRICS_FILE
        rows = read_metrics(folder) if path.exists() else []
        write_text(path, "".join(json.dumps(row) + "\n" for row in rows if row["steps"] <= steps))
        self._file = path.open("a", encoding="utf-8", buffering=1)
        purge_step = steps + 1 if rows else None
        self._board = SummaryWriter(
            str(folder / "tensorboard"), purge_step=purge_step, flush_secs=10
        )

    def write(self, row: dict[str, float]) -> None:
        """Add a row, which has the key "steps"."""
        self._file.write(json.dumps(row) + "\n")
        for name, value in row.items():
            if name != "steps":
                self._board.add_scalar(name, value, row["steps"])

    def close(self) -> None:
        """Write out what is pending."""
        self._board.close()
        self._file.close()
