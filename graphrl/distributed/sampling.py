"""The learner's side of its samplers: handing out weights, and taking in steps."""

import contextlib
import math
from collections.abc import Callable

from graphrl import seeding
from graphrl.agents import Agent
from graphrl.agents.worker import PAUSE_EVERY_STEPS, Finished, Moment
from graphrl.algorithms import Execution, OffPolicy, RolloutAlgorithm
from graphrl.distributed.sampler import Job, Sampler
from graphrl.distributed.shard import Store
from graphrl.envs import EnvSource
from graphrl.envs.registrations import Registrations
from graphrl.execution.choosing import cheapest_backend
from graphrl.execution.ray_cluster import Call, Pool, connected

OnEpisodeEnd = Callable[[Finished], None]


class Sampling:
    """Samplers that each have one fragment under way. They start with the first step.

    A sampler gets its next call only when the learner has taken its fragment, so nothing piles up.
    """

    def __init__(
        self, agent: Agent, env: EnvSource, num_envs: int, on_episode_end: OnEpisodeEnd
    ) -> None:
        self.agent, self.settings = agent, agent.spec.execution
        self.env, self.num_envs, self.on_episode_end = env, num_envs, on_episode_end
        self.fragment_steps = self.settings.fragment_steps
        self.stack = contextlib.ExitStack()
        self.running: list[Call] = []
        self.started, self._made = False, 0
        self._weights: tuple[int | None, object] = None, None
        """The number of updates, and the handle of the weights after them."""

    def start(self, other_processes: int = 0) -> None:
        """Start Ray and the samplers."""
        count, self.started = self.settings.samplers, True
        self.stack.enter_context(connected(self.settings.address, count + other_processes))
        self.samplers = Pool("sampler", Sampler, count, lambda number: [self._job(number)])
        self.stack.callback(self.samplers.close, "close")

    def close(self) -> None:
        """End all processes."""
        self.stack.close()

    def own_store(self) -> Store:
        """The learner's own memory."""
        agent = self.agent
        return Store(agent.executor, agent.algorithm.steps_memory, agent.placement.keep_masks)

    def _job(self, number: int) -> Job:
        agent, spec, settings = self.agent, self.agent.spec.clone(), self.settings
        self._made += 1
        seed = seeding.derived_seed(agent.seed, f"samplers/{agent.steps}/{self._made}")
        spec.run, spec.execution = spec.run.changed(seed=seed), Execution()
        spec.memory_on, spec.precision = "host", agent.executor.precision
        if isinstance(spec, OffPolicy):
            spec.memory.capacity = 2 * (self.fragment_steps + self.num_envs)
        elif isinstance(spec, RolloutAlgorithm):
            spec.rollout_steps = self.fragment_steps + self.num_envs
        on_host = agent.placement.is_on_host("collect/act", self.num_envs)
        return Job(
            spec,
            agent.codec,
            cheapest_backend(spec) if on_host else agent.backend,
            self.env,
            self.num_envs,
            Registrations.of(self.env, spec.run.making.wrappers),
            1 + settings.epsilon_spread * number / max(1, settings.samplers - 1),
            keeps_statistics=number == 0,
        )

    def launch(self, number: int, steps: int) -> None:
        """Have a sampler take so many steps with the current weights."""
        agent = self.agent
        if self._weights[0] != agent.updates:
            self._weights = agent.updates, self.samplers.share(agent.get_weights())
        arguments = self._weights[1], agent.run_steps, agent.updates, steps
        self.running.append(self.samplers.call(number, "sample", *arguments, with_payload=True))

    def receive(self, call: Call) -> None:
        """Wait for a sampler's fragment, and take it in unless the sampler was lost."""
        self.running.remove(call)
        if (report := self.samplers.result(call)) is None or not self.store(call, report.steps):
            return
        agent = self.agent
        agent.executor.host.steps += report.steps
        agent.codec.masks_come_in_info |= report.masks_come_in_info
        if report.statistics:
            agent.set_weights(report.statistics)
            self._weights = None, None
        for episode in report.episodes:
            self.on_episode_end(episode._replace(env=call.number * self.num_envs + episode.env))

    def store(self, call: Call, steps: int) -> bool:
        """Put the call's fragment where it is learned from, and say whether that worked."""
        raise NotImplementedError

    def aim_at(self, steps: int) -> int:
        """The step at which to pause next."""
        return min(steps, self.agent.steps + PAUSE_EVERY_STEPS)

    def reports_every(self, steps: int, action: Callable[[Moment], None]) -> bool:
        """No step is so long that something inside it needs telling."""
        return False

    def step(self) -> None:
        """Take in the next fragment, and send its sampler off again."""
        if not self.started:
            self.start()
            for number in range(self.settings.samplers):
                self.launch(number, self.fragment_steps)
            # Else the quickest to start would have the beginning of the run to itself.
            self.samplers.first_done(self.running, len(self.running))
        self.receive(call := self.samplers.first_done(self.running))
        self.launch(call.number, self.fragment_steps)

    def update_if_due(self) -> bool:
        """Run the updates that the steps so far call for, and say whether there were any."""
        return bool(self.agent.learner.update_if_due())

    def gather(self) -> None:
        """Bring the steps that other processes hold into the agent."""

    def keep(self) -> None:
        """Bring all that a checkpoint needs into the agent."""
        self.gather()


class LaggingRollouts(Sampling):
    """IMPALA's way: samplers go on while the learner learns, so their policy lags behind."""

    def __init__(
        self, agent: Agent, env: EnvSource, num_envs: int, on_episode_end: OnEpisodeEnd
    ) -> None:
        super().__init__(agent, env, num_envs, on_episode_end)
        self.length = agent.learner.clock.every
        self.fragment_steps = min(self.fragment_steps, self.length)
        self.own = self.own_store()

    def store(self, call: Call, steps: int) -> bool:
        fragment = self.samplers.payload(call)
        if fragment is not None:
            self.agent.learner.clock.make_room(steps)
            self.own.add(call.number, fragment)
        return fragment is not None


class SynchronousRollouts(LaggingRollouts):
    """Each sampler takes its share of a rollout with the same weights, then waits for the next."""

    def __init__(
        self, agent: Agent, env: EnvSource, num_envs: int, on_episode_end: OnEpisodeEnd
    ) -> None:
        super().__init__(agent, env, num_envs, on_episode_end)
        self.fragment_steps = math.ceil(self.length / self.settings.samplers)
        agent.learner.clock.expect(self.settings.samplers * self.num_envs)

    def step(self) -> None:
        if not self.started:
            self.start()
        missing, count = self.agent.learner.clock.due_at - self.agent.steps, self.settings.samplers
        for number in range(count):
            self.launch(number, max(1, math.ceil(missing / count)))
        while self.running:
            self.receive(self.running[0])
