"""A sampler: a process that steps environments with a copy of the agent's policy."""

import contextlib
import functools
import importlib
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from graphrl import seeding
from graphrl.agents import Agent, Algorithm, OffPolicy, OnPolicy
from graphrl.agents.actor import Actor
from graphrl.agents.replay_learner import priorities
from graphrl.agents.worker import Finished, Worker
from graphrl.components.memories.fragments import Fragment, cut, slots_of
from graphrl.components.memories.sequences import Sequences
from graphrl.envs import EnvSource
from graphrl.spaces.codec import Codec

Weights = dict[str, np.ndarray]


class Job(NamedTuple):
    """What a sampler is made from."""

    spec: Algorithm
    codec: Codec
    backend: str
    env: EnvSource
    num_envs: int
    registered: dict[str, Any]
    """The environment's entry in Gymnasium's registry, which a new process may lack."""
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
        gymnasium.registry.update(job.registered)
        if isinstance(job.env, str) and ":" in job.env:  # The learner has imported it.
            importlib.import_module(job.env.partition(":")[0])
        envs = self.stack.enter_context(agent.spec.run.open(job.env, agent.codec, job.num_envs))
        seed = int(seeding.generator(agent.seed, "environments").integers(2**30))
        return Worker(envs, Actor(agent, "collect", envs.reset(seed)), self.ended.append)

    def sample(
        self, weights: Weights, steps: int, updates: int, count: int
    ) -> tuple[Report, Fragment]:
        """Take `count` steps, from the learner's weights and clocks."""
        agent, ring = self.agent, self.agent.learner.ring
        agent.set_weights({path: x for path, x in weights.items() if path not in self.statistics})
        agent.executor.host.steps, agent.learner.updates = steps, updates
        start, step = ring.added, self.worker.step
        while ring.added < start + count:
            step()
        slots = slots_of(ring, start, ring.added)
        if isinstance(agent.algorithm, OnPolicy) and agent.algorithm.advantages.corrects_for_lag:
            ring.log_prob[slots] = agent.learner.assess(slots)[0]
        fragment = cut(ring, start, ring.added)._replace(priorities=self._priorities(slots))
        if self.job.keeps_statistics:
            acting = [e for name, e in agent.graph.entry_points.items() if name != "estimate"]
            written = [v for entry in acting if entry.mode == "collect" for v in entry.writes]
            self.statistics = agent.executor.get(written)
        report = Report(
            len(slots), self.ended.copy(), self.statistics, agent.codec.masks_come_in_info
        )
        self.ended.clear()
        return report, fragment

    def close(self) -> None:
        """Close the environments."""
        self.stack.close()

    def _priorities(self, slots: np.ndarray) -> np.ndarray | None:
        """The errors of new steps under this sampler's weights (Horgan et al. 2018)."""
        algorithm, learner = self.agent.algorithm, self.agent.learner
        if not isinstance(algorithm, OffPolicy) or learner.memory.priorities(slots[:0]) is None:
            return None
        drawn, by_slot = slots, np.zeros(learner.ring.capacity)
        if isinstance(learner.ring, Sequences):  # One step stands for its window.
            drawn = slots[np.unique(learner.ring.window_start[slots], return_index=True)[1]]
        batch, read, real = learner.samples(drawn, None)
        signals = self.agent.executor.call_on_host(
            lambda: algorithm.errors(batch.map_observations(algorithm.after_memory))
        )
        by_slot[read] = priorities(signals, real)
        return by_slot[slots]
