"""Ape-X (Horgan et al. 2018): samplers fill replay shards, from which one learner draws."""

from collections import deque

import numpy as np

from graphrl import seeding
from graphrl.agents import Agent
from graphrl.algorithms import OffPolicy
from graphrl.components.memories.buffer import priorities
from graphrl.components.memories.fragments import Held
from graphrl.distributed.sampling import OnEpisodeEnd, Sampling
from graphrl.distributed.shard import PriorityUpdate, Shard, parts_of_shard
from graphrl.envs import EnvSource
from graphrl.errors import SpecError
from graphrl.execution.ray_cluster import Call, Pool
from graphrl.tree import map_leaves

_DRAWS_AHEAD = 2


class ApeX(Sampling):
    """The agent's own memory is dealt out to the shards at the start, and gathered to be kept."""

    def __init__(
        self, agent: Agent, env: EnvSource, num_envs: int, on_episode_end: OnEpisodeEnd
    ) -> None:
        super().__init__(agent, env, num_envs, on_episode_end)
        assert isinstance(agent.algorithm, OffPolicy)
        self.learner, self.algorithm, self.own = agent.learner, agent.algorithm, self.own_store()
        algorithm, self.permanent = self.algorithm, self.own.held().permanent
        self.rng = seeding.generator(agent.seed, f"shards/{agent.steps}")
        self.count = min(self.settings.replay_shards, self.settings.samplers)
        self.room = (algorithm.memory.capacity - self.permanent) // self.count
        if self.room < self.fragment_steps + self.num_envs:
            raise SpecError("must hold a fragment in each replay shard", ("memory", "capacity"))
        per_fragment = (
            self.fragment_steps * algorithm.updates_per_round // algorithm.update_every_steps
        )
        self.per_draw = min(max(1, per_fragment), algorithm.updates_per_call)
        self.shape = algorithm.batch_shape(self.per_draw, self.settings.replicas)
        self.updates_due = 0
        self.least = max(1, min(algorithm.steps_to_warm_up(), self.room))
        """After a loss, updates wait until the shards hold so many steps again."""
        self.sizes = np.zeros(self.count)
        self.priority_updates: list[list[PriorityUpdate]] = [[] for _ in range(self.count)]
        self.adding: deque[Call] = deque()
        self.drawing: deque[Call] = deque()

    def start(self, other_processes: int = 0) -> None:
        super().start(self.count)
        own = self.own
        self.demonstrations = own.fragment(0, self.permanent) if self.permanent else None
        self.shards = Pool("replay shard", Shard, self.count, self._new_shard)
        self.stack.callback(self.shards.close)
        bounds = np.linspace(*own.held()[1:], self.count + 1).astype(int).tolist()
        for number, end in enumerate(bounds[1:]):
            for first, last in own.spans(max(bounds[number], end - self.room), end):
                self._add(number, "earlier", own.fragment(first, last), last - first)

    def _new_shard(self, number: int) -> tuple[object, ...]:
        self.sizes[number], self.priority_updates[number] = 0, []
        buffer, layout = parts_of_shard(self.algorithm, self.permanent + self.room)
        return buffer, layout, int(self.rng.integers(2**30)), self.demonstrations

    def _add(self, number: int, source: int | str, fragment: object, steps: int) -> None:
        self.adding.append(self.shards.call(number, "add", source, fragment))
        self.sizes[number] = min(self.sizes[number] + steps, self.room)
        if len(self.adding) > 2 * self.settings.samplers:
            self.shards.result(self.adding.popleft())

    def store(self, call: Call, steps: int) -> bool:
        # A sampler keeps to one shard, where its episodes then stay linked.
        self._add(call.number % self.count, call.number, call.payload, steps)
        return True

    def _take_priority_updates(self, number: int) -> list[PriorityUpdate]:
        priority_updates, self.priority_updates[number] = self.priority_updates[number], []
        return priority_updates

    def update_if_due(self) -> bool:
        clock, earlier = self.learner.clock, self.agent.updates
        self.updates_due += clock.take_due() * clock.per_round
        while self.updates_due >= self.per_draw and self.sizes.sum() >= self.least:
            while len(self.drawing) < _DRAWS_AHEAD:
                number = int(self.rng.choice(self.count, p=self.sizes / self.sizes.sum()))
                arguments = self._take_priority_updates(number), self.shape, self.agent.run_steps
                self.drawing.append(self.shards.call(number, "draw", *arguments))
            call = self.drawing.popleft()
            if (result := self.shards.result(call)) is not None:
                # Copies, as Ray's arrays are read-only and hold on to its store.
                (batches, drawn), inserted = map_leaves(np.array, result[:2]), result[2]
                self.agent.executor.call_on_host(self.algorithm.track_if_due, batches)
                _, errors = self.learner.learn_from(batches, self.per_draw)
                self.updates_due -= self.per_draw
                if errors is not None and not self.shards.is_lost(call):
                    update = PriorityUpdate(
                        drawn.slots.ravel(), np.asarray(priorities(drawn, errors)), inserted
                    )
                    self.priority_updates[call.number].append(update)
        return self.agent.updates > earlier

    def gather(self) -> None:
        if not self.started:
            return
        shards, earlier = self.shards, self.own.held()
        calls = [
            shards.call(n, "update_priorities", self._take_priority_updates(n))
            for n in range(self.count)
        ]
        held = [shards.result(call) or Held(0, 0, 0) for call in calls]
        steps = sum(end - start for _, start, end in held)
        if any(map(shards.is_lost, calls)) and steps < earlier.end - earlier.start:
            return  # What was gathered the last time is more.
        self.agent.executor.clear(self.algorithm.memory.variables())
        self.agent.reset(explore=True)  # An own loop's episode lay in the old memory.
        self.own = own = self.own_store()
        own.add_demonstrations(self.demonstrations)
        for number, (_, start, end) in enumerate(held):
            for span in own.spans(start, end):
                if (fragment := shards.result(shards.call(number, "fragment", *span))) is None:
                    break
                own.add(number, fragment)

    def keep(self) -> None:
        self.gather()
        if self.updates_due and self.own.held().size >= self.least:  # Fewer than a draw's worth.
            self.learner.update(self.updates_due)
            self.updates_due = 0
