"""One run of an experiment, from its spec to its finished folder."""

import contextlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphrl.agents import Agent, checkpoints, reseeding
from graphrl.algorithms import Algorithm
from graphrl.errors import DataError
from graphrl.execution.threads import Variables
from graphrl.runs.callbacks import Callback, Evaluate
from graphrl.runs.loop import Training
from graphrl.runs.training import train, train_offline


def env_of(spec: Algorithm) -> str | None:
    """The id of a spec's environment, which only an offline run can do without."""
    return spec.run.env if spec.runs_offline else spec.run.env_id()


def _has_reached_target(agent: Agent, folder: Path) -> bool:
    """Whether the run had stopped at its target, and was cut only after that."""
    if (target := agent.spec.run.target_return) is not None:
        with contextlib.suppress(DataError):
            best = checkpoints.read(folder / checkpoints.BEST)
            is_latest = checkpoints.run_steps(best) == agent.run_steps
            return is_latest and best["notes"].get("mean_return", target) >= target
    return False


def train_to_the_end(
    agent: Agent,
    folder: Path,
    episodes: int | None,
    callbacks: Sequence[Callback] = (),
    progress: bool = False,
) -> Training:
    """Train up to the spec's total of steps, and evaluate the final policy."""
    run = agent.spec.run
    if episodes is None:
        episodes = run.evaluation_episodes if run.env or run.evaluate_every_steps else 0
    evaluation = Evaluate(None, run.evaluate_every_steps, episodes, run.target_return)
    steps = 0 if _has_reached_target(agent, folder) else max(0, run.steps - agent.run_steps)
    callbacks = [evaluation, *callbacks]
    if agent.spec.runs_offline:
        return train_offline(agent, steps, out=folder, callbacks=callbacks, progress=progress)
    return train(agent, steps=steps, out=folder, callbacks=callbacks, progress=progress)


@dataclass(frozen=True, eq=False)
class Job:
    """All that another process needs to make a run."""

    folder: Path
    spec: dict[str, Any]
    backend: str
    episodes: int | None
    weights: Path | None
    modules: tuple[str, ...]
    """To import first."""
    variables: Variables
    """For the process."""
    memory: int
    """The bytes that the process will take, roughly."""
    callbacks: tuple[Callback, ...] = ()

    def run(self, reusable: list[Agent]) -> None:
        """Start the run, or go on with it. `reusable` hands a traced agent on to the next job."""
        if not self.folder.parent.is_dir():
            advice = "all nodes of a cluster must share the folder"
            raise DataError(f"{self.folder.parent.absolute()} is not on this machine; {advice}")
        for module in self.modules:
            importlib.import_module(module)
        earlier = reusable.pop() if reusable else None
        if checkpoints.is_run(self.folder):
            agent = Agent.load(self.folder, self.backend, spec=self.spec)
        else:
            agent = Agent.from_spec(self.spec, backend=self.backend, weights=self.weights)
            if earlier is not None and reseeding.differ_only_in_seed(earlier, agent):
                reseeding.reseed(earlier, agent)
                agent = earlier
        with contextlib.ExitStack() as stack:
            stack.callback(agent.close)
            train_to_the_end(agent, self.folder, self.episodes, self.callbacks)
            if reseeding.retire(agent):
                stack.pop_all()  # The loop is traced for these very environments.
                reusable.append(agent)
