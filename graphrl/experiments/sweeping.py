"""Training every setting of a grid on several seeds."""

import hashlib
import itertools
import operator
import re
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from graphrl.agents.checkpoints import Folder
from graphrl.algorithms import Algorithm
from graphrl.errors import DataError, GraphRLError, SpecError
from graphrl.experiments.experiment import Experiment, Options, is_due, with_seed
from graphrl.experiments.jobs import Job
from graphrl.experiments.naming import assignments
from graphrl.experiments.reports import Result, report
from graphrl.experiments.scheduler import Scheduler
from graphrl.notices import notice
from graphrl.spec_files import SpecSource

_LONGEST_NAME = 120


def checked_seeds(seeds: Iterable[int]) -> list[int]:
    """Each of these seeds once."""
    if not isinstance(seeds, Iterable):
        raise TypeError(f"seeds lists the seeds, as in range(5); got {seeds!r}")
    if not (unique := list(dict.fromkeys(map(operator.index, seeds)))) or min(unique) < 0:
        raise SpecError("give at least one seed, and none below 0")
    return unique


def refuse_seed(keys: Iterable[str]) -> None:
    """A seed is not a setting."""
    if any(re.fullmatch(r"\s*run\.seed\s*", key, re.IGNORECASE) for key in keys):
        raise SpecError("is no setting to compare; pass --seeds", ("run", "seed"))


def _points(grid: Mapping[str, Iterable[object]]) -> list[dict[str, object]]:
    refuse_seed(grid)
    axes = []
    for key, values in grid.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, (str, Mapping))
        axes.append(list(values) if is_list else [])
        if not axes[-1]:
            raise SpecError(f"the grid needs a list of values for {key}, got {values!r:.60}")
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*axes)]


def _folder_name(point: Mapping[str, object]) -> str:
    """Such as "discount=0.9,n_step=3", with nothing in it that a file system minds."""
    name = urllib.parse.quote(assignments(point, ","), safe="=,[]{}+")
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def seed_jobs(job: Job, seeds: Sequence[int]) -> list[Job]:
    """A job for each seed, in a folder inside this job's."""
    try:
        job.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot keep runs in {job.folder}: {error}") from error
    return [with_seed(job, seed, job.folder / f"seed-{seed}") for seed in seeds]


def finish(scheduler: Scheduler, jobs: Sequence[Job]) -> dict[Path, str]:
    """Do those jobs that are not finished. Returns what went wrong, by folder."""
    due = list(filter(is_due, jobs))
    ended = scheduler.run(due, len(jobs), len(jobs) - len(due))
    return {job.folder: failure for job, failure in ended if failure is not None}


def raise_failures(failures: Mapping[Path, str], count: int) -> None:
    """Name the runs that failed, if any did."""
    if failures:
        lines = "".join(f"\n  {folder}: {failure}" for folder, failure in sorted(failures.items()))
        raise GraphRLError(f"{len(failures)} of {count} runs failed:{lines}")


def sweep(
    spec: SpecSource | Algorithm,
    grid: Mapping[str, Iterable[object]] | None = None,
    *,
    out: Folder,
    seeds: Iterable[int] | None = None,
    **options: Unpack[Options],
) -> list[Result]:
    """Train each setting of a grid on each seed, in worker processes, and return their report.

    The same call again skips the runs that are finished, and resumes those that were cut. If runs
    fail, the others go on, and an error at the end names them.

    Args:
        spec: A dict, a JSON file, a shipped spec's name, or an algorithm such as `DQN(...)`.
        grid: Lists of values by key, as in `{"optimizer.learning_rate": [1e-4, 1e-3]}`.
        out: The folder for the run folders.
        seeds: By default only the spec's `run.seed`.

    Keyword Args:
        env (str): An id, in place of `run.env`.
        steps (int): In place of `run.steps`.
        changes (Mapping): Values by key, for all the settings.
        backend (str): As for `Agent.from_spec`; by default "auto".
        episodes (int): For each evaluation; by default the spec's. With 0 there is none, and no
            report.
        weights (str | Path): A checkpoint that every run starts from, as for `Agent.from_spec`.
        imports (Sequence[str]): Modules or files that workers must import, such as one that
            registers `env`.
        workers (int): The most runs at a time. By default one for each core.
        progress (bool): Show a progress bar.
    """
    experiment = Experiment(spec, out, options)
    settings = {_folder_name(point): experiment.setting(point) for point in _points(grid or {})}
    first = next(iter(settings.values()))
    seeds = checked_seeds([first.run.seed] if seeds is None else seeds)
    scheduler = experiment.scheduler(first.execution)
    built, refused = [], {}
    for name, setting in settings.items():
        try:
            built.append(experiment.job(setting, Path(out, name)))
        except Exception as error:  # An environment of the user's may raise anything.
            refused[Path(out, name)] = error
    if not built:
        raise next(iter(refused.values()))
    failures: dict[Path, str] = {}
    for folder, problem in refused.items():
        notice(f"{folder} failed: {problem}")
        failures |= {folder / f"seed-{seed}": str(problem) for seed in seeds}
    experiment.claim()
    jobs = [job for setting_job in built for job in seed_jobs(setting_job, seeds)]
    with scheduler:
        failures |= finish(scheduler, jobs)
    raise_failures(failures, len(settings) * len(seeds))
    is_evaluated = experiment.episodes != 0 and any(
        setting.run.env for setting in settings.values()
    )
    return report([job.folder for job in jobs]) if is_evaluated else []
