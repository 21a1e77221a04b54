"""Where the steps of a run come from: environments in this process, or samplers on Ray."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

from graphrl import seeding
from graphrl.agents import Agent
from graphrl.agents.actor import Actor
from graphrl.agents.compiled_worker import CompiledWorker
from graphrl.agents.worker import PAUSE_EVERY_STEPS, Finished, Moment, Worker
from graphrl.algorithms import RolloutAlgorithm
from graphrl.distributed.apex import ApeX
from graphrl.distributed.sampling import LaggingRollouts, Sampling, SynchronousRollouts
from graphrl.envs import Environments, EnvSource
from graphrl.envs.simulated import Simulated
from graphrl.notices import notice


class Collector(Protocol):
    """What the training loop drives."""

    def aim_at(self, steps: int) -> int:
        """The step at which to pause next: that one, or sooner if steps take long."""

    def reports_every(self, steps: int, action: Callable[[Moment], None]) -> bool:
        """Whether it will tell afterwards of the multiples of `steps` inside a long `step`."""

    @property
    def step(self) -> Callable[[], None]:
        """Takes in one step of each environment, or more."""

    @property
    def update_if_due(self) -> Callable[[], bool]:
        """Runs the updates that the steps so far call for, and says whether there were any."""

    def keep(self) -> None:
        """Bring all that a checkpoint needs into the agent."""


class _Local:
    def __init__(self, agent: Agent, envs: Environments, ended: Callable[[Finished], None]) -> None:
        saved = agent.episodes
        agent.learner.clock.make_room(envs.count)
        if saved is not None and (
            agent.live.stands_at(saved) or envs.set_state(saved["environments"])
        ):
            actor, counts = Actor(agent.placement, "collect", saved["actor"]), saved["worker"]
        else:
            if saved is not None:
                problem = "the environments do not replay to where they were"
                notice(f"{problem}, so new episodes start and the run is not exact")
            seed = seeding.derived_seed(agent.seed, f"environments/{agent.steps}")
            actor, counts = Actor(agent.placement, "collect", envs.reset(seed)), None
        self.worker = Worker(
            envs, actor, ended, counts, lambda: f"after {agent.steps:,} steps of training"
        )
        self.step, self.update_if_due = self.worker.step, agent.learner.update_if_due
        self.agent, self.envs, self.actor = agent, envs, actor
        self.compiled: CompiledWorker | None = None
        if isinstance(envs, Simulated):
            actor.counts_restarts = False  # A static loop resets every row, and keeps few of those.
            if agent.placement.compiles_loop():
                self.compiled = CompiledWorker(agent, self.worker, actor, envs)
                self.step, self.update_if_due = self.compiled.step, self.compiled.update_if_due

    def aim_at(self, steps: int) -> int:
        self.envs.refresh()
        if self.compiled is None:
            return min(steps, self.agent.steps + PAUSE_EVERY_STEPS)
        return self.compiled.aim_at(steps)

    def reports_every(self, steps: int, action: Callable[[Moment], None]) -> bool:
        if self.compiled is not None:
            self.compiled.report_every(steps, action)
        return self.compiled is not None

    def keep(self) -> None:
        if self.worker.is_mid_step:
            self.agent.episodes = {"environments": None}  # No replay leads here.
            return
        self.agent.episodes = {
            "environments": self.envs.get_state(),
            "actor": self.actor.get_state(),
            "worker": self.worker.get_state(),
        }
        self.agent.live.leave_at(self.agent.episodes)


@contextlib.contextmanager
def collecting(
    agent: Agent, env: EnvSource, envs: Environments, on_episode_end: Callable[[Finished], None]
) -> Iterator[Collector]:
    """Yield the collector that the spec asks for. Samplers make their own `envs` from `env`."""
    algorithm = agent.algorithm
    if not agent.spec.execution.samplers:
        yield _Local(agent, envs, on_episode_end)
        return
    kind: type[Sampling] = ApeX
    source = agent.spec.run.env if env is None else env
    if isinstance(algorithm, RolloutAlgorithm):
        kind = LaggingRollouts if algorithm.corrects_for_lag() else SynchronousRollouts
    with contextlib.closing(kind(agent, source, envs.count, on_episode_end)) as sampling:
        try:
            yield sampling
        except BaseException:
            with contextlib.suppress(Exception):  # The error that ended the run matters more.
                sampling.gather()
            raise
