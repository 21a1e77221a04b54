"""Training an agent in its environment."""

import functools
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from graphrl import seeding
from graphrl.agents import Agent
from graphrl.agents.actor import Actor
from graphrl.envs import EnvSource
from graphrl.errors import SpecError
from graphrl.execution.worker import Worker

_PROGRESS_EVERY_STEPS = 250
_RECENT_EPISODES = 20


class Progress(NamedTuple):
    """An amount of training."""

    steps: int
    updates: int
    seconds: float


@dataclass(frozen=True)
class Training:
    """What one call of `train` did."""

    steps: int
    updates: int
    seconds: float
    returns: list[float]
    """Of the episodes that ended, in order."""
    metrics: dict[str, float]
    """Of the last update."""
    steady: Progress
    """The part after the first round of updates, which pays for tracing and compiling."""


def train(
    agent: Agent,
    env: EnvSource = None,
    steps: int | None = None,
    *,
    num_envs: int | None = None,
    progress: bool = False,
) -> Training:
    """Train for `steps` more environment steps, starting new episodes.

    Args:
        agent: The agent.
        env: An id, an `Env` or a `VectorEnv`. By default the spec's `run.env`.
        steps: Summed over all environments, which all step together. By default `run.steps`.
        num_envs: How many copies to make from an id. By default `run.num_envs`.
        progress: Show a progress bar.
    """
    run, learner, host = agent.spec.run, agent.learner, agent.executor.host
    steps = run.changed(steps=steps).steps

    def since(mark: Progress) -> Progress:
        seconds = time.perf_counter() - mark.seconds
        return Progress(host.steps - mark.steps, learner.updates - mark.updates, seconds)

    start = since(Progress(0, 0, 0))
    first_step, warm = host.steps, None
    with run.open(env, agent.codec, num_envs) as envs:
        ring = learner.memory.steps
        if envs.count > ring.capacity - ring.permanent:
            raise SpecError(
                f"must hold a step of all {envs.count} environments", ("memory", "capacity")
            )
        if (dqfd := agent.algorithm.imitation()) is not None:
            if not ring.permanent:
                advice = 'set "file" or "minari", or call agent.add_demonstrations'
                raise SpecError(f"there are none; {advice}", ("demonstrations",))
            learner.update(max(0, dqfd.pretrain_updates - learner.updates))
        seed = int(seeding.generator(agent.seed, f"environments/{first_step}").integers(2**30))
        worker = Worker(envs, functools.partial(Actor, agent, "collect"), seed)
        learner.forget_due()  # Steps observed by hand are the user's to learn from.
        end = first_step + steps
        with tqdm(total=steps, unit="step", disable=not progress, dynamic_ncols=True) as bar:
            while host.steps < end:
                pause = min(host.steps + _PROGRESS_EVERY_STEPS, end)
                while host.steps < pause:
                    worker.step()
                    if learner.update_if_due() and warm is None:
                        warm = since(Progress(0, 0, 0))
                if recent := [
                    episode.total_reward for episode in worker.finished[-_RECENT_EPISODES:]
                ]:
                    bar.set_postfix_str(f"return {np.mean(recent):.1f}", refresh=False)
                bar.update(min(host.steps, end) - first_step - bar.n)
    returns = [episode.total_reward for episode in worker.finished]
    return Training(*since(start), returns, dict(learner.metrics), since(warm or start))
