"""The run folder: the spec, versions, metrics, and the latest and best checkpoints."""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import math
import platform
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
from graphrl.notices import notice
from graphrl.runs.callbacks import Callback, Session
from graphrl.runs.evaluation import Evaluation
from graphrl.runs.metrics import METRICS_FILE, MetricsLog
from graphrl.runs.signals import StopOnSignals
from graphrl.spec_files import SPEC_FILE, VERSIONS_FILE, differences, upgraded

CHANGES_FILE = "changes.jsonl"
_LOCK_FILE = ".lock"
_UNFINISHED_FILE = ".unfinished"


def is_finished(folder: Path) -> bool:
    """Whether the last training into a run folder came to its end, without a signal or an error."""
    return (folder / METRICS_FILE).exists() and not (folder / _UNFINISHED_FILE).exists()


@functools.cache  # It takes longer than a short run.
def _versions() -> dict[str, str]:
    packages = (package.metadata for package in importlib.metadata.distributions())
    found = {about["Name"].lower(): about["Version"] for about in packages if "Name" in about}
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


def _set_aside(path: Path) -> str:
    """Rename what a run did not write, so that it need not be overwritten. Returns the new name."""
    names = (path.with_stem(f"{path.stem}-kept-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists())).name


class RunFolder(Callback):
    """Writes a run. It must be entered, with `writing`, around the training, and then begun."""

    def __init__(self, folder: checkpoints.Folder, agent: Agent) -> None:
        self.path, self.agent = Path(folder), agent
        self._saved_at, self._best = time.monotonic(), -math.inf
        self._run_id: str | None = uuid.uuid4().hex
        self._stored_spec: dict[str, Any] | None = None
        self._saved_clocks: tuple[int, int] | None = None
        """The steps and updates at the last attempt to save, once the run has begun."""

    @contextlib.contextmanager
    def writing(self, session: Session) -> Iterator[None]:
        """Lock the folder, turn signals into a clean stop, and save if training fails."""
        with contextlib.ExitStack() as self._stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                self._stack.enter_context(filelock.FileLock(self.path / _LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise DataError(f"another process is writing the run in {self.path}") from None
            except OSError as error:
                raise DataError(f"cannot write a run to {self.path}: {error}") from error
            self._stack.enter_context(signals := StopOnSignals(session))
            self._claim()
            try:
                yield
            except BaseException:
                if not signals.is_forced:
                    self._rescue()
                raise
            if not session.interrupted:
                (self.path / _UNFINISHED_FILE).unlink(missing_ok=True)

    def _claim(self) -> None:
        """Refuse a folder that is neither empty nor this agent's own."""
        if (self.path / LATEST / storage.MANIFEST).exists():
            state = checkpoints.read(self.path / LATEST)
            if state["notes"]["mark"] != self.agent.mark:
                advice = "resume it, or choose another folder"
                raise DataError(
                    f"{self.path} holds a run that this agent does not continue; {advice}"
                )
            self._stored_spec, self._run_id = state["spec"], state["notes"].get("run")
        elif any(entry.name not in (_LOCK_FILE, LATEST) for entry in self.path.iterdir()):
            raise DataError(f"{self.path} is not empty; choose another folder")

    def begin(self) -> None:
        """Write the first files, now that nothing stands in the way of training."""
        agent, stored = self.agent, self._stored_spec
        spec = json.loads(json.dumps(agent.to_spec()))
        try:
            if stored is not None:
                self._keep_edited_spec(stored, spec)
                self._record(differences(stored, spec))
                self._read_best()
            if spec != stored:
                self.save()  # First of all, so that whatever exists of a run can be resumed.
            storage.write_text(self.path / _UNFINISHED_FILE, "")
            storage.write_json(self.path / SPEC_FILE, spec)
            storage.write_json(self.path / VERSIONS_FILE, _versions())
            self._log = MetricsLog(self.path, agent.run_steps, agent.updates)
        except OSError as error:
            raise DataError(f"cannot write a run to {self.path}: {error}") from error
        self._stack.callback(self._log.close)
        self._saved_clocks = agent.steps, agent.updates

    def _keep_edited_spec(self, stored: dict[str, Any], used: dict[str, Any]) -> None:
        if not (path := self.path / SPEC_FILE).exists():
            return
        try:
            found = upgraded(dict(json.loads(path.read_bytes())))
            if found in (stored, used):
                return
            edits = ", ".join(differences(stored, found) | differences(found, stored))
        except (TypeError, ValueError):
            edits = "it is no spec now"
        notice(
            f"{path} was edited ({edits}), but a run goes on with its checkpoint's spec; change "
            f"that with --resume --set KEY=VALUE. The edited file is now {_set_aside(path)}"
        )

    def _record(self, changes: dict[str, tuple[Any, Any]]) -> None:
        if changes:
            listed = {key: {"from": old, "to": new} for key, (old, new) in changes.items()}
            with (self.path / CHANGES_FILE).open("a", encoding="utf-8") as file:
                print(json.dumps({"steps": self.agent.run_steps, "changes": listed}), file=file)

    def _own_best(self) -> float | None:
        """The return of the policy in best/, if that is whole and from this run."""
        with contextlib.suppress(DataError):
            notes = checkpoints.read(self.path / BEST)["notes"]
            if notes.get("run") == self._run_id:
                return notes.get("mean_return")
        return None

    def _read_best(self) -> None:
        if (best := self._own_best()) is not None:
            self._best = best

    def save(self) -> None:
        """Replace the latest checkpoint."""
        mark, self._saved_clocks = uuid.uuid4().hex, (self.agent.steps, self.agent.updates)
        checkpoints.save(self.agent, self.path / LATEST, False, {"mark": mark, "run": self._run_id})
        self.agent.mark, self._saved_at = mark, time.monotonic()

    def _rescue(self) -> None:
        """Save after a failure. The environments may be in mid-step, so no episode is claimed."""
        agent, episodes = self.agent, self.agent.episodes
        if self._saved_clocks in (None, (agent.steps, agent.updates)):
            return
        try:
            agent.episodes = None
            self.save()
            notice(f"saved step {agent.run_steps:,} in {self.path}; resuming starts new episodes")
        except DataError as error:  # The error that ended the run matters more.
            notice(f"step {agent.run_steps:,} could not be saved: {error}")
        finally:
            agent.episodes = episodes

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
            self._best, path = evaluation.mean_return, self.path / BEST
            if path.exists() and self._own_best() is None:
                notice(f"{path} is damaged, or not this run's; it is now {_set_aside(path)}")
            notes = {"mean_return": self._best, "run": self._run_id}
            checkpoints.save(self.agent, path, True, notes)
