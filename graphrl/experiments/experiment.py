"""What the runs of a sweep or a search have in common, and the jobs that follow from that."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from graphrl import storage
from graphrl.agents import Agent, checkpoints
from graphrl.agents.checkpoints import Folder
from graphrl.algorithms import Algorithm, Execution, OffPolicy, RolloutAlgorithm
from graphrl.errors import DataError, SpecError
from graphrl.execution.choosing import cheapest_backend
from graphrl.execution.threads import sharing_variables
from graphrl.experiments.importing import import_module
from graphrl.experiments.jobs import Job, env_of
from graphrl.experiments.scheduler import Scheduler
from graphrl.experiments.settings import comparable, stored_spec, with_new_keys
from graphrl.overrides import read_spec
from graphrl.runs.folder import is_finished
from graphrl.spec import unknown
from graphrl.spec_files import SPEC_FILE, SpecSource, differences

OPTIONS_FILE = "experiment.json"
PROCESS_BYTES = 600_000_000
"""What a worker takes beside its agent's memory, once it has loaded a framework."""


def _rows_in_update(spec: Algorithm) -> int:
    """How many samples one update learns from, at most."""
    if isinstance(spec, OffPolicy):
        return spec.batch_size
    assert isinstance(spec, RolloutAlgorithm)
    return spec.passes().batch_size or max(spec.rollout_steps, spec.run.num_envs)


def _own_modules(spec: Algorithm) -> list[str]:
    """The modules that define the spec's components."""
    kinds = {type(part).__module__: type(part) for part in spec.walk()}
    if "__main__" in kinds:
        advice = "move it into a module of its own, which they then import"
        raise SpecError(f"worker processes cannot see {kinds['__main__'].__name__}; {advice}")
    return list(kinds)


def refuse_another(folder: Path, what: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Refuse to go on with what a folder holds, if that was made in another way."""
    if found := differences(old, new) or {
        key: pair[::-1] for key, pair in differences(new, old).items()
    }:
        key, (before, now) = next(iter(found.items()))
        problem = f"{folder} holds {what} with {key}={json.dumps(before)}, not {json.dumps(now)}"
        raise DataError(f"{problem}; choose another folder")


class Options(TypedDict, total=False):
    """The keyword arguments that `sweep` and `tune` share. `sweep` describes them."""

    env: str | None
    steps: int | None
    changes: Mapping[str, object] | None
    backend: str
    episodes: int | None
    weights: Folder | None
    imports: Sequence[str]
    workers: int | None
    progress: bool


class Experiment:
    """A spec, a folder, and the options for all the runs in it."""

    def __init__(self, spec: SpecSource | Algorithm, out: Folder, options: Options) -> None:
        for name in options.keys() - Options.__optional_keys__:
            raise TypeError(unknown("keyword argument", name, Options.__optional_keys__))
        self.spec, self.out, self._options = spec, Path(out), options
        self.backend = options.get("backend", "auto")
        self.episodes, self.weights = options.get("episodes"), options.get("weights")
        imports = options.get("imports", ())
        imports = [imports] if isinstance(imports, str) else imports
        self._modules = [import_module(os.fspath(module)) for module in imports]

    def scheduler(self, execution: Execution) -> Scheduler:
        """What will run the jobs."""
        options = self._options
        return Scheduler(execution, options.get("workers"), options.get("progress", False))

    def setting(self, values: Mapping[str, object]) -> Algorithm:
        """The spec, with these values at their keys."""
        changes = [*(self._options.get("changes") or {}).items()]
        if (steps := self._options.get("steps")) is not None:
            changes.append(("run.steps", steps))
        return read_spec(self.spec, [*changes, *values.items()], self._options.get("env"))

    def job(self, spec: Algorithm, folder: Path) -> Job:
        """A run of a setting. It is built here first, to find mistakes and to learn its size."""
        modules = (*self._modules, *_own_modules(spec))
        on_cpu = spec.model_copy()  # Unlike a clone, it knows which keys were left out.
        on_cpu.device = "cpu"
        backend = cheapest_backend(spec)
        agent = Agent.from_spec(on_cpu, env_of(spec), backend=backend, weights=self.weights)
        return Job(
            folder,
            json.loads(json.dumps(agent.to_spec() | {"device": spec.device})),
            self.backend,
            self.episodes,
            None if self.weights is None else Path(self.weights),
            modules,
            sharing_variables(agent.graph, _rows_in_update(spec)),
            PROCESS_BYTES + agent.memory_bytes,
        )

    def claim(self) -> None:
        """Make the folder, and refuse one whose runs had other options than these."""
        weights = None if self.weights is None else os.path.abspath(self.weights)
        options = {"backend": self.backend, "episodes": self.episodes, "from": weights}
        if checkpoints.is_run(self.out):
            raise DataError(f"{self.out} is a run folder; choose another folder")
        path = self.out / OPTIONS_FILE
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            if path.exists() and any(self.out.rglob(SPEC_FILE)):
                refuse_another(self.out, "runs", json.loads(path.read_bytes()), options)
            else:
                storage.write_json(path, options)
        except (OSError, json.JSONDecodeError) as error:
            raise DataError(f"cannot keep runs in {self.out}: {error}") from error


def with_seed(job: Job, seed: int, folder: Path) -> Job:
    """The same job on another seed."""
    spec = job.spec | {"run": job.spec["run"] | {"seed": seed}}
    return dataclasses.replace(job, spec=spec, folder=folder)


def is_due(job: Job) -> bool:
    """Whether a job has yet to be done. A folder that holds another run is refused."""
    if (job.folder / SPEC_FILE).exists():
        stored = stored_spec(job.folder)
    elif checkpoints.is_run(job.folder):
        stored = checkpoints.read(job.folder)["spec"]
    else:
        return True
    if stored != job.spec:
        old, new = (
            comparable(x) | {"seed": x["run"]["seed"]} for x in (with_new_keys(stored), job.spec)
        )
        refuse_another(job.folder, "a run", old, new)
    return not is_finished(job.folder)
