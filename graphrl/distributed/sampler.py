"""A sampler: a process that steps environments with a copy of the agent's policy."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from graphrl import seeding
from graphrl.agents import Agent
from graphrl.agents.actor import Actor
from graphrl.agents.worker import Finished, Worker
from graphrl.algorithms import Algorithm, OffPolicy, RolloutAlgorithm
from graphrl.components.memories.buffer import priorities
from graphrl.components.memories.fragments import Fragment, cut
from graphrl.components.memories.memory import Sample
from graphrl.envs import EnvSource
from graphrl.envs.registrations import Registrations
from graphrl.spaces.codec import Codec
from graphrl.spaces.infos import portable

Weights = dict[str, np.ndarray]


class Job(NamedTuple):
    """What a sampler is made from."""

    spec: Algorithm
    codec: Codec
    backend: str
    env: EnvSource
    num_envs: int
    registrations: Registrations
    exponent: float
    keeps_statistics: bool
    """One sampler gathers the running statistics for all."""


class Report(NamedTuple):
    """What the learner is told of a fragment."""

    steps: int
    episodes: list[Finished]
    statistics: Weights
    masks_come_in_info: bool


class Sampler:
    """Sets itself up in its first call, so that a failure there is that call's error."""

    def __init__(self, job: Job) -> None:
        self.job, self.stack = job, contextlib.ExitStack()
        self.ended: list[Finished] = []
        self.statistics: Weights = {}

    @functools.cached_property
    def agent(self) -> Agent:
        """The learner's agent, with a memory for two fragments."""
        spec = self.job.spec
        if isinstance(spec, OffPolicy) and spec.exploration is not None:
            spec.exploration.specialize(self.job.exponent)
        return Agent(spec, self.job.codec, self.job.backend, "cpu")

    @functools.cached_property
    def worker(self) -> Worker:
        """Its episodes go on from call to call."""
        job, agent = self.job, self.agent
        job.registrations.enter()
        envs = self.stack.enter_context(agent.spec.run.open(job.env, agent.codec, job.num_envs))
        seed = seeding.derived_seed(agent.seed, "environments")
        return Worker(envs, Actor(agent.placement, "collect", envs.reset(seed)), self.ended.append)

    def sample(
        self, weights: Weights, steps: int, updates: int, count: int
    ) -> tuple[Report, Fragment]:
        """Take `count` steps, from the learner's weights and clocks."""
        agent, algorithm, executor = self.agent, self.agent.algorithm, self.agent.executor
        agent.set_weights({path: x for path, x in weights.items() if path not in self.statistics})
        executor.host.steps, executor.host.updates = steps, updates
        start, step = agent.learner.clock.held().end, self.worker.step
        while agent.steps < steps + count:
            step()
        memory, numbers = algorithm.steps_memory, start + np.arange(agent.steps - steps)
        fragment = executor.call_on_host(cut, memory, start, start + len(numbers))
        slots = executor.call_on_host(memory.slots_of, numbers)
        if isinstance(algorithm, RolloutAlgorithm) and algorithm.corrects_for_lag():
            taken = executor.call_on_host(memory.read, slots)
            fragment.records.extras["log_prob"] = agent.learner.assess(taken).log_prob
        if isinstance(algorithm, OffPolicy) and algorithm.is_prioritized:
            fragment = fragment._replace(
                priorities=executor.call_on_host(_errors, algorithm, slots)
            )
        if self.job.keeps_statistics:
            acting = [e for e in agent.graph.entry_points.values() if e.mode == "collect"]
            written = {variable for entry in acting for variable in entry.writes}
            self.statistics = executor.get(written - set(memory.variables()))
        ended = [episode._replace(info=portable(episode.info)) for episode in self.ended]
        report = Report(slots.shape[0], ended, self.statistics, agent.codec.masks_come_in_info)
        self.ended.clear()
        return report, fragment

    def close(self) -> None:
        """Close the environments."""
        self.stack.close()


def _errors(algorithm: OffPolicy, slots: np.ndarray) -> np.ndarray:
    """The priorities of new steps, under this sampler's weights (Horgan et al. 2018)."""
    buffer, memory, chosen = algorithm.buffer, algorithm.memory, slots
    if buffer.window is not None:  # The last of a window's new steps stands for it.
        places = memory.read(slots).extras["place"]
        chosen = slots[(places == buffer.window.length - 1) | (memory.successors(slots) == slots)]
    batch, drawn = buffer.batch_of(Sample(memory.read(chosen), chosen))
    by_slot = np.zeros(memory.capacity, np.float32)
    found = priorities(drawn, algorithm.errors(algorithm.prepared(batch)))
    by_slot[np.asarray(drawn.slots).ravel()] = np.asarray(found)
    return by_slot[slots]
