"""Ape-X (Horgan et al. 2018): samplers fill replay shards, from which one learner draws."""

from collections import deque
from typing import Any

import numpy as np

from graphrl.agents import Agent
from graphrl.agents.replay_learner import ReplayLearner, priorities
from graphrl.distributed.sampling import Sampling
from graphrl.distributed.shard import Settlement, Shard, Store
from graphrl.errors import SpecError
from graphrl.execution.choosing import cheapest_backend
from graphrl.execution.ray_cluster import Call, Pool
from graphrl.tree import map_leaves

_DRAWS_AHEAD = 2


class ApeX(Sampling):
    """The agent's own memory is dealt out to the shards at the start, and gathered to be kept."""

    def __init__(self, agent: Agent, *arguments: Any) -> None:
        super().__init__(agent, *arguments)
        self.learner: ReplayLearner = agent.learner
        ring, algorithm = self.learner.ring, self.learner.algorithm
        self.count = min(self.settings.replay_shards, self.settings.samplers)
        self.room = (ring.capacity - ring.permanent) // self.count
        if self.room < self.fragment_steps + self.num_envs:
            raise SpecError("must hold a fragment in each replay shard", ("memory", "capacity"))
        per_fragment = (
            self.fragment_steps * algorithm.updates_per_round // algorithm.update_every_steps
        )
        self.per_draw = min(max(1, per_fragment), self.learner.updates_per_call)
        self.owed = 0
        """Updates that are due."""
        self.least = max(1, min(algorithm.warmup_steps, self.room))
        """After a loss, updates wait until the shards hold so many steps again."""
        self.sizes = np.zeros(self.count)
        self.settlements: list[list[Settlement]] = [[] for _ in range(self.count)]
        self.adding: deque[Call] = deque()
        self.drawing: deque[Call] = deque()

    def start(self, other_processes: int = 0) -> None:
        super().start(self.count)
        own, ring = Store(self.learner), self.learner.ring
        self.demonstrations = own.fragment(0, ring.permanent) if ring.permanent else None
        self.shards = Pool("replay shard", Shard, self.count, self._new_shard)
        self.stack.callback(self.shards.close)
        bounds = np.linspace(*ring.held(), self.count + 1).astype(int).tolist()
        for number, end in enumerate(bounds[1:]):
            for first, last in own.spans(max(bounds[number], end - self.room), end):
                self._add(number, "earlier", own.fragment(first, last), last - first)

    def _new_shard(self, number: int) -> tuple[Any, ...]:
        self.sizes[number], self.settlements[number] = 0, []
        spec: Any = self.agent.spec.clone()
        spec.memory.capacity = self.learner.ring.permanent + self.room
        spec.run = spec.run.changed(seed=int(self.learner.rng.integers(2**30)))
        backend = cheapest_backend(spec)
        return spec, self.agent.codec, backend, self.demonstrations, self.learner.margins

    def _add(self, number: int, source: Any, fragment: Any, steps: int) -> None:
        self.adding.append(self.shards.call(number, "add", source, fragment))
        self.sizes[number] = min(self.sizes[number] + steps, self.room)
        if len(self.adding) > 2 * self.settings.samplers:
            self.shards.result(self.adding.popleft())

    def store(self, call: Call, steps: int) -> bool:
        # A sampler keeps to one shard, where its episodes then stay linked.
        self._add(call.number % self.count, call.number, call.cargo, steps)
        return True

    def _settled(self, number: int) -> list[Settlement]:
        settlements, self.settlements[number] = self.settlements[number], []
        return settlements

    def update_if_due(self) -> bool:
        learner, earlier = self.learner, self.learner.updates
        self.owed += learner.take_due()
        while self.owed >= self.per_draw and self.sizes.sum() >= self.least:
            while len(self.drawing) < _DRAWS_AHEAD:
                number = int(learner.rng.choice(self.count, p=self.sizes / self.sizes.sum()))
                arguments = self._settled(number), self.per_draw, self.agent.steps
                self.drawing.append(self.shards.call(number, "draw", *arguments))
            call = self.drawing.popleft()
            if (result := self.shards.result(call)) is not None:
                # Copies, as Ray's arrays are read-only and hold on to its store.
                (batch, slots, real), added = map_leaves(np.array, result[0]), result[1]
                _, signals = learner.apply(batch, self.per_draw)
                self.owed -= self.per_draw
                if batch.weight is not None and not self.shards.is_lost(call):
                    self.settlements[call.number].append((slots, priorities(signals, real), added))
        return learner.updates > earlier

    def gather(self) -> None:
        if not self.started:
            return
        learner, shards = self.learner, self.shards
        calls = [shards.call(n, "settle", self._settled(n)) for n in range(self.count)]
        held = [shards.result(call) or (0, 0) for call in calls]
        earlier = learner.ring.size - learner.ring.permanent
        if any(map(shards.is_lost, calls)) and sum(end - start for start, end in held) < earlier:
            return  # What was gathered the last time is more.
        learner.allocate()
        self.agent.reset(explore=True)  # An own loop's episode lay in the old memory.
        own = Store(learner)
        own.add_demonstrations(self.demonstrations)
        for number, (start, end) in enumerate(held):
            for span in own.spans(start, end):
                if (fragment := shards.result(shards.call(number, "fragment", *span))) is None:
                    break
                own.add(number, fragment)

    def keep(self) -> None:
        self.gather()
        if self.owed and self.learner.ring.size >= self.least:  # Fewer than a draw's worth.
            self.learner.update(self.owed)
            self.owed = 0
