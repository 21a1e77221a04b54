"""A run's metrics: a JSON object on each line of a file, and the same for TensorBoard."""

import json
import os
import time
from pathlib import Path

from graphrl.errors import DataError
from graphrl.storage import write_text

METRICS_FILE = "metrics.jsonl"
_TAIL_BYTES = 2**14


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """The rows of a run. A last line that a kill cut short is left out."""
    path = folder / METRICS_FILE
    try:
        *lines, _ = path.read_text(encoding="utf-8-sig").split("\n")
        return [json.loads(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read: {error}") from error


def logged_steps(folder: Path) -> int:
    """How far a run has come that another process may be writing; 0 if that cannot be told."""
    try:
        with (folder / METRICS_FILE).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return int(json.loads(file.read().split(b"\n")[-2])["steps"])
    except (OSError, LookupError, ValueError):
        return 0


class MetricsLog:
    """Appends rows. On opening, it drops the later ones, which a resumed run writes again."""

    def __init__(self, folder: Path, steps: int, updates: int) -> None:
        # Records are written directly, as TensorBoard's own writer would load a framework.
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        path = folder / METRICS_FILE
        rows = read_metrics(folder) if path.exists() else []
        rows = [row for row in rows if row["steps"] <= steps and row.get("updates", 0) <= updates]
        write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
        (folder / "tensorboard").mkdir(exist_ok=True)
        events = folder / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self._file = path.open("ab", buffering=0)
        self._records, self._event = RecordWriter(events.open("wb", buffering=0)), event_pb2.Event
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=steps + 1, session_log={"status": "START"})  # Drops later steps.

    def _add_event(self, **fields: object) -> None:
        self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())

    def write(self, row: dict[str, float]) -> None:
        """Add a row, which has the key "steps"."""
        self._file.write(f"{json.dumps(row)}\n".encode())
        values = [{"tag": name, "simple_value": x} for name, x in row.items() if name != "steps"]
        self._add_event(step=row["steps"], summary={"value": values})

    def close(self) -> None:
        """Close the files."""
        self._records.close()
        self._file.close()
