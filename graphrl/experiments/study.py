"""A search's trials, which Optuna chooses, prunes and keeps in a file."""

import contextlib
import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from graphrl.errors import DataError, import_extra
from graphrl.experiments.experiment import refuse_another
from graphrl.experiments.ranges import Range
from graphrl.runs.callbacks import Callback, Session
from graphrl.runs.evaluation import Evaluation

if TYPE_CHECKING:
    from optuna import Trial
    from optuna.trial import FrozenTrial

STUDY_FILE, STUDY_NAME = "study.jsonl", "graphrl"
_UNPRUNED_TRIALS = 5
_UNPRUNED_SHARE = 0.3


class _JournalLock:
    """A lock that ends with its process. Optuna's own outlive a kill by half a minute."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self) -> bool:
        self._held = filelock.FileLock(self.path)
        self._held.acquire()
        return True

    def release(self) -> None:
        vars(self).pop("_held").release()


class Pruning(Callback):
    """Stops a trial whose evaluations fall behind those of the earlier ones."""

    def __init__(self, trial: "Trial") -> None:
        self.trial = trial

    def on_evaluation(self, session: Session, evaluation: Evaluation) -> None:
        self.trial.report(evaluation.mean_return, session.agent.run_steps)
        if self.trial.should_prune():
            session.stop()


class Study:
    """Each trial has the attributes "run", the number of its run folder, and "values"."""

    def __init__(
        self, folder: Path, ranges: Mapping[str, Range], spec: dict[str, Any], seed: int
    ) -> None:
        optuna = import_extra("optuna", "tune")
        self._ranges, self._states = ranges, optuna.trial.TrialState
        path = (folder / STUDY_FILE).absolute()
        journal = optuna.storages.journal.JournalFileBackend(
            str(path), _JournalLock(path.with_name(f".{STUDY_FILE}.lock"))
        )
        warm_up = int(_UNPRUNED_SHARE * spec["run"]["steps"])
        self._study = study = optuna.create_study(
            storage=optuna.storages.JournalStorage(journal),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, warm_up),
            study_name=STUDY_NAME,
            direction="maximize",
            load_if_exists=True,
        )
        # With one seed throughout, a resumed study would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32)
        subject = json.loads(json.dumps(spec | {"search": ranges}))
        if study.trials:
            refuse_another(folder, "a study", study.user_attrs["subject"], subject)
        else:
            study.set_user_attr("subject", subject)
        for cut in study.get_trials(states=[self._states.RUNNING]):
            study.tell(cut.number, state=self._states.FAIL)
            if (
                "run" in cut.user_attrs and "failure" not in cut.user_attrs
            ):  # A new trial goes on with its run.
                study.enqueue_trial(cut.params, cut.user_attrs)

    def count(self) -> int:
        """How many trials have ended. One that a kill has cut does not count."""
        states = self._states.COMPLETE, self._states.PRUNED
        return sum(x.state in states or "failure" in x.user_attrs for x in self._study.trials)

    def ask(self) -> "Trial":
        """The next trial."""
        trial = self._study.ask()
        trial.set_user_attr(
            "values", {key: x.suggest(trial, key) for key, x in self._ranges.items()}
        )
        trial.set_user_attr("run", trial.user_attrs.get("run", trial.number))
        return trial

    def complete(self, trial: "Trial", value: float) -> None:
        """End a trial that ran its course."""
        self._study.tell(trial, value)

    def prune(self, trial: "Trial") -> None:
        """End a trial that was stopped early."""
        self._study.tell(trial, state=self._states.PRUNED)

    def fail(self, trial: "Trial", failure: str) -> None:
        """End a trial that has no result."""
        trial.set_user_attr("failure", failure)
        self._study.tell(trial, state=self._states.FAIL)

    def best(self) -> "FrozenTrial | None":
        """The trial with the best final return. Of equal ones, it is the one that learned first."""

        def score(trial: "FrozenTrial") -> tuple[float, float]:
            final = trial.values[0]
            return final, statistics.fmean(trial.intermediate_values.values() or [final])

        return max(self._study.get_trials(states=[self._states.COMPLETE]), key=score, default=None)


@contextlib.contextmanager
def tuning_in(folder: Path) -> Iterator[None]:
    """Keep other searches out of a folder, and Optuna from printing a line for each step."""
    logging = import_extra("optuna", "tune").logging
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise DataError(f"another process is tuning in {folder}") from None
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity(logging.WARNING)
        yield
