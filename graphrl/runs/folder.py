"""The run folder: the spec, versions, metrics, and the latest and best checkpoints."""

import contextlib
import importlib.metadata
import json
import math
import platform
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from graphrl import storage
from graphrl.agents import Agent, checkpoints
from graphrl.agents.checkpoints import BEST, LATEST
from graphrl.errors import DataError
from graphrl.runs.callbacks import Callback, Session
from graphrl.runs.evaluation import Evaluation
from graphrl.runs.metrics import MetricsLog

SPEC_FILE = "spec.json"
_LOCK_FILE = ".lock"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _versions() -> dict[str, str]:
    packages = (package.metadata for package in importlib.metadata.distributions())
    found = {about["Name"].lower(): about["Version"] for about in packages if "Name" in about}
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


class RunFolder(Callback):
    """Writes a run. It must be entered, with `writing`, around the training."""

    def __init__(self, folder: checkpoints.Folder, agent: Agent) -> None:
        self.path, self.agent = Path(folder), agent
        self._saved_at, self._best = time.monotonic(), -math.inf

    @contextlib.contextmanager
    def writing(self, session: Session) -> Iterator[None]:
        """Lock the folder, and turn Ctrl-C and SIGTERM into a clean stop."""
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path / _LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise DataError(f"another process is writing the run in {self.path}") from None
            except OSError as error:
                raise DataError(f"cannot write a run to {self.path}: {error}") from error
            stack.enter_context(_stopping_on_signals(session))
            self._open()
            self._log = stack.enter_context(
                contextlib.closing(MetricsLog(self.path, self.agent.steps))
            )
            yield

    def _open(self) -> None:
        if (self.path / LATEST / storage.MANIFEST).exists():
            if checkpoints.read(self.path)["notes"].get("mark") != self.agent.mark:
                advice = "resume it, or choose another folder"
                raise DataError(
                    f"{self.path} holds a run that this agent does not continue; {advice}"
                )
        elif any(entry.name not in (_LOCK_FILE, LATEST) for entry in self.path.iterdir()):
            raise DataError(f"{self.path} is not empty; choose another folder")
        else:
            self.save()  # First of all, so that whatever exists of a run can be resumed.
        if (self.path / BEST / storage.MANIFEST).exists():
            self._best = checkpoints.read(self.path / BEST)["notes"]["mean_return"]
        storage.write_text(self.path / SPEC_FILE, json.dumps(self.agent.to_spec(), indent=2) + "\n")
        storage.write_text(self.path / "versions.json", json.dumps(_versions(), indent=2) + "\n")

    def save(self) -> None:
        """Replace the latest checkpoint."""
        mark = uuid.uuid4().hex
        checkpoints.save(self.agent, self.path / LATEST, False, {"mark": mark})
        self.agent.mark, self._saved_at = mark, time.monotonic()

    def save_is_due(self) -> bool:
        """Whether the latest checkpoint is older than the spec allows."""
        return time.monotonic() - self._saved_at >= self.agent.spec.run.checkpoint_every_seconds

    def on_log(self, session: Session, metrics: dict[str, float]) -> None:
        try:
            self._log.write(metrics)
        except OSError as error:
            raise DataError(f"cannot write metrics to {self.path}: {error}") from error

    def on_evaluation(self, session: Session, evaluation: Evaluation) -> None:
        if evaluation.mean_return >= self._best:
            self._best = evaluation.mean_return
            checkpoints.save(self.agent, self.path / BEST, True, {"mean_return": self._best})


@contextlib.contextmanager
def _stopping_on_signals(session: Session) -> Iterator[None]:
    """The first signal stops the session, and is raised afterwards. A second acts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    earlier = {number: signal.getsignal(number) for number in _STOP_SIGNALS}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(number: int, frame: Any) -> None:
        received.append(number)
        session.stopped = session.interrupted = True
        restore()

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        yield
    finally:
        restore()
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
