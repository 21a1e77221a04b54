"""Searching for a spec's best values."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from graphrl import storage
from graphrl.agents.checkpoints import Folder
from graphrl.algorithms import Algorithm
from graphrl.errors import GraphRLError, SpecError
from graphrl.experiments.experiment import Experiment, Options, with_seed
from graphrl.experiments.jobs import Job
from graphrl.experiments.ranges import parse_range
from graphrl.experiments.reports import Result, final_of, report
from graphrl.experiments.scheduler import Scheduler
from graphrl.experiments.settings import comparable
from graphrl.experiments.study import Pruning, Study, tuning_in
from graphrl.experiments.sweeping import (
    checked_seeds,
    finish,
    raise_failures,
    refuse_seed,
    seed_jobs,
)
from graphrl.notices import notice
from graphrl.spec_files import SpecSource

if TYPE_CHECKING:
    from optuna import Trial

BEST_FILE = "best.json"
FIRST_TRIAL_SEED = 1_000_000
_EVALUATIONS = 10


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What a search found."""

    spec: dict[str, Any]
    """The best trial's, as in best.json."""
    values: dict[str, object]
    """Those that it has at the searched keys."""
    trial_return: float
    """Its final return. As the best of many, that is too high an estimate."""
    check: Result
    """How the spec does on fresh seeds."""


def _trial_job(experiment: Experiment, trial: "Trial") -> Job:
    spec, number = experiment.setting(trial.user_attrs["values"]), trial.user_attrs["run"]
    every = spec.run.evaluate_every_steps or max(1, spec.run.steps // _EVALUATIONS)
    spec.run = spec.run.changed(evaluate_every_steps=every)
    folder = experiment.out / "trials" / f"trial-{number}"
    job = with_seed(experiment.job(spec, folder), FIRST_TRIAL_SEED + number, folder)
    return dataclasses.replace(job, callbacks=(Pruning(trial),))


def _search(experiment: Experiment, study: Study, scheduler: Scheduler, count: int) -> list[str]:
    """Bring the study up to so many trials. Returns what went wrong with any."""
    (experiment.out / "trials").mkdir(exist_ok=True)
    trials: dict[Job, Trial] = {}
    done, failures = study.count(), []

    def jobs() -> Iterator[Job]:
        for _ in range(count - done):
            trial = study.ask()
            try:
                trials[job := _trial_job(experiment, trial)] = trial
            except GraphRLError as error:  # Values may be fine each, and still not go together.
                notice(f"trial {trial.number} failed: {error}")
                failures.append(str(error))
                study.fail(trial, str(error))
            else:
                yield job

    for job, failure in scheduler.run(jobs(), count, done):
        trial, run = trials.pop(job), job.spec["run"]
        if failure is not None:
            failures.append(failure)
            study.fail(trial, failure)
            continue
        final, target = final_of(job.folder), run["target_return"]
        if final.steps >= run["steps"] or (target is not None and final.value >= target):
            study.complete(trial, final.value)
        else:
            study.prune(trial)
    return failures


def tune(
    spec: SpecSource | Algorithm,
    search: Mapping[str, str | Sequence[object]],
    *,
    out: Folder,
    trials: int = 50,
    seeds: Iterable[int] = range(5),
    **options: Unpack[Options],
) -> Tuning:
    """Search for the values with the best final return, and check them on fresh seeds.

    The same call again goes on with the study. The arguments that are not listed are `sweep`'s.

    Args:
        search: By key, a list of choices or a range: "linear:0:1", "log:1e-5:1e-2", "int:1:8" or
            "logint:16:512".
        out: The folder for the study, its runs, and best.json.
        trials: The study's total.
        seeds: For the check. Each trial has another seed, and none of these.
    """
    experiment = Experiment(spec, out, options)
    ranges = {key: parse_range(key, given) for key, given in search.items()}
    if not ranges or trials < 1 or experiment.episodes == 0:
        raise SpecError("tuning needs a key to search, a trial, and episodes to evaluate")
    if max(seeds := checked_seeds(seeds)) >= FIRST_TRIAL_SEED:
        raise SpecError(f"the seeds from {FIRST_TRIAL_SEED:,} on are the trials'; check on others")
    refuse_seed(ranges)
    firsts = {key: values.examples()[0] for key, values in ranges.items()}
    for key, values in ranges.items():
        for example in values.examples():
            experiment.setting(firsts | {key: example})
    base = experiment.setting(firsts)
    base.run.env_id()
    scheduler = experiment.scheduler(base.execution)
    experiment.claim()
    with tuning_in(experiment.out), scheduler:
        study = Study(experiment.out, ranges, comparable(base.to_spec()), base.run.seed)
        failures = _search(experiment, study, scheduler, trials)
        if (best := study.best()) is None:
            cause = failures[0] if failures else "raise --trials to try again"
            raise GraphRLError(f"all trials in {out} failed: {cause}")
        folder = experiment.out / "check" / f"trial-{best.user_attrs['run']}"
        job = experiment.job(experiment.setting(best.user_attrs["values"]), folder)
        storage.write_json(experiment.out / BEST_FILE, job.spec)
        jobs = seed_jobs(job, seeds)
        raise_failures(finish(scheduler, jobs), len(jobs))
    (check,) = report([job.folder for job in jobs])
    return Tuning(job.spec, best.user_attrs["values"], best.values[0], check)
