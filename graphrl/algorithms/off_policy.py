"""What the algorithms share that learn from a replay memory."""

import functools
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from graphrl import ops
from graphrl.algorithms.base import Algorithm, Episodes
from graphrl.components import Demonstrations, Exploration, Layer, Memory, Replay, TargetSync
from graphrl.components.batches import Batch, Windows
from graphrl.components.explorations import WarmUp
from graphrl.components.fields import PositiveFraction, SequenceSteps, Size, TargetSteps
from graphrl.components.memories.buffer import Drawn, Links, ReplayBuffer
from graphrl.components.memories.room import steps_per_call
from graphrl.components.memories.transitions import Transition
from graphrl.components.memories.windows import Window
from graphrl.components.target_sync import copy_variables
from graphrl.errors import SpecError
from graphrl.graph import Builder, Counter, EntryPoint, graph_fn
from graphrl.graph.builder import BATCH_SIZE
from graphrl.graph.frame import rearrange
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tensor import required
from graphrl.tree import Tree

_SEQUENCE_STEPS = 32
_TRACK_EVERY_CALLS = 16
"""Scales move slowly, and tracking each batch would slow small networks."""


class OffPolicy(Algorithm, type=None):
    """Learns from a replay memory. `self.target` is a clone that follows `self.online`."""

    n_step: TargetSteps = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    memory: Memory = Replay()
    """Where steps are kept."""
    demonstrations: Demonstrations | None = None
    """Episodes that stay in the memory for good, beside the agent's own steps."""
    sequence_steps: SequenceSteps | None = None
    """Learn from windows of this many steps. By default 32 if the network is recurrent."""
    burn_in_steps: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """Steps before a window that only set up the recurrent state. By default a quarter of it."""
    exploration: Exploration | None = None
    """How actions are varied while collecting."""
    batch_size: Size = 32
    """Steps, or windows of steps, for each update."""
    warmup_steps: NonNegativeInt | None = 500
    """Random steps before the first update. Null: 100 n², for n action elements up to 10."""
    update_every_steps: PositiveInt = 4
    """Steps between rounds of updates."""
    updates_per_round: PositiveInt = 1
    """Updates in each round."""
    target_sync_updates: PositiveInt | None = 250
    """Updates between moves of the target network. With null there is none."""
    target_sync_rate: PositiveFraction = 1.0
    """How far the target network moves: 1 is a copy, less is a Polyak average."""

    def window(self) -> Window | None:
        """The length and burn-in of the windows that are replayed, if any are."""
        is_recurrent = self.is_recurrent()
        if not is_recurrent and self.burn_in_steps:
            raise SpecError("has no effect without a recurrent layer", ("burn_in_steps",))
        if (length := self.sequence_steps or (_SEQUENCE_STEPS if is_recurrent else None)) is None:
            return None
        default = length // 4 if is_recurrent else 0
        return Window(length, default if self.burn_in_steps is None else self.burn_in_steps)

    def steps_to_warm_up(self) -> int:
        """A policy that learns from too few random steps settles on the first gait it finds."""
        by_actions = 100 * min(self.branches.width, 10) ** 2
        return by_actions if self.warmup_steps is None else self.warmup_steps

    def errors(self, batch: Batch) -> Tensor:
        """The errors that give samples their priority, without a step."""
        return required(self.loss(batch)[1][1])

    def split_preprocessors(self, layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
        return self.memory.split_preprocessors(layers)

    def _prepare_relabelling(self) -> None:
        """Give the memory the reward's preprocessors, and refuse what it could not redo."""
        obstacles = {
            "a recurrent network or sequence_steps, as it changes single steps": self.window(),
            "samplers, as their replay shards have no environment": self.execution.samplers,
            "reward_preprocessors that keep statistics": self.reward_steps.variables(),
            "modify_reward": type(self).modify_reward is not Algorithm.modify_reward,
        }
        for obstacle in filter(obstacles.get, obstacles):
            raise SpecError(f"{self.memory.type_name} does not work with {obstacle}", ("memory",))
        self.memory.reward_steps = self.reward_steps.__call__

    def compose(self, space: AnySpace, branches: Branches) -> None:
        super().compose(space, branches)
        self.explore_with(self.exploration)
        if self.memory.relabels:
            self._prepare_relabelling()
        self.warm_up = WarmUp(steps=self.steps_to_warm_up())
        self.warm_up.prepare(branches)
        self.imitation = self.demonstrations
        if self.imitation is not None:
            if self.for_teams:
                raise SpecError("a team cannot learn from them", ("demonstrations",))
            self.memory.keep_first_records()
        self.buffer = ReplayBuffer(
            memory=self.memory,
            batch_size=self.batch_size,
            n_step=self.n_step,
            discount=self.discount,
            window=self.window(),
        )
        self.tracking_calls = Counter()
        self.target: Tree = self.online
        self.target_sync: TargetSync | None = None
        if (every := self.target_sync_updates) is not None:
            self.target = self.online.frozen()
            self.target_sync = TargetSync(every_updates=every, rate=self.target_sync_rate)

    @property
    def steps_memory(self) -> Memory:
        return self.memory

    def after_update(self) -> None:
        if self.target_sync is not None:
            self.target_sync(self.online, self.target)

    def reset_target(self) -> None:
        """Give the target network the online one's values."""
        if self.target_sync is not None:
            copy_variables(self.online, self.target)

    def first_links(self, count: int) -> Links:
        return self.buffer.first_links(count)

    def store(self, step: Transition, episodes: Episodes) -> Links:
        return self.buffer.insert(step, episodes.links)

    @functools.cached_property
    def updates_per_call(self) -> int:
        """How many batches to read from the memory at once."""
        steps = self.batch_size * sum(self.buffer.window or [1])
        return max(1, steps_per_call(self.memory) // steps)

    def batch_shape(self, count: int, replicas: int, size: int | None = None) -> tuple[int, ...]:
        """The leading axes of so many batches. There is none for a single batch or replica."""
        groups = [length for length in (count, replicas) if length > 1]
        return *groups, (size or self.batch_size) // replicas

    @graph_fn
    def next_batches(self, shape: tuple[int, ...]) -> tuple[Batch, Drawn]:
        """Batches with these leading axes, which the automatic scales get to see."""
        batches, drawn = self.buffer.sample(shape)
        self.track_if_due(batches)
        return batches, drawn

    def track_if_due(self, batches: Batch) -> None:
        """Now and then, add batches to the automatic scales."""
        if not self.auto_scale:
            return
        is_due = self.tracking_calls.increment(lambda count: count % _TRACK_EVERY_CALLS) == 1
        if self.value_scale.is_on:  # The first reward must not be missed, however rare they are.
            is_due = (self.value_scale.rewards.mean.value[0] == 0) | is_due
        ops.cond(is_due, lambda: self.track_batches(batches), lambda: None)

    @graph_fn
    def track_batches(self, batches: Batch) -> None:
        """Add batches with any leading axes to the automatic scales."""
        observation, reward = batches.observation, batches.outcome.reward
        rank = reward.ndim
        if isinstance(observation, Windows):
            observation, rank = observation.observations, rank + 1
        rows = rearrange(lambda x: ops.reshape(x, (-1, *x.shape[rank:])), observation)
        self.track_units(rows, reward, self.n_step)

    def update(self, amount: int, replicas: int = 1, size: int | None = None) -> Tensor:
        """Make `amount` updates. Large observations are read a part at a time."""
        most = self.updates_per_call
        for count in [most] * (amount // most) + [amount % most] * (amount % most > 0):
            batches, drawn = self.next_batches(self.batch_shape(count, replicas, size))
            metrics, errors = self.learn_from(batches, count)
            if errors is not None:
                self.buffer.update_priorities(drawn, errors)
        return metrics if count == 1 else metrics[-1]

    def example_batch(self) -> Batch:
        return self.buffer.batch_of(self.memory.sample(BATCH_SIZE))[0]

    def build_update(self, builder: Builder) -> None:
        builder.graph.batch_rows = self.batch_size * sum(self.buffer.window or [1])
        builder.add("update", EntryPoint(self.update, (1, 1, BATCH_SIZE), "learn"))
        builder.add("reset_target", EntryPoint(self.reset_target, ()))
