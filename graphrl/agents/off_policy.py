"""What the algorithms share that learn from a replay memory, with a target network."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from graphrl.agents.algorithm import Algorithm
from graphrl.components import Exploration, Memory, Replay, TargetSync
from graphrl.components.fields import PositiveFraction, SequenceSteps, Size
from graphrl.components.memories.records import Batch, Outcome
from graphrl.components.target_sync import copy_variables
from graphrl.errors import SpecError
from graphrl.graph import Builder, EntryPoint, Variable
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches, unbounded

_SEQUENCE_STEPS = 32


class OffPolicy(Algorithm, type=None):
    """Learns from a replay memory. `self.target` is a clone that follows `self.online`."""

    reads_current_mask: ClassVar[bool] = False

    n_step: Annotated[int, Field(gt=0, le=1000)] = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    memory: Memory = Replay()
    """Where steps are kept."""
    sequence_steps: SequenceSteps | None = None
    """Learn from windows of this many steps. By default 32 if the network is recurrent."""
    burn_in_steps: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """Steps before a window that only set up the recurrent state. By default a quarter of it."""
    exploration: Exploration | None = None
    """How actions are varied while collecting."""
    batch_size: Size = 32
    """Steps, or windows of steps, for each update."""
    warmup_steps: NonNegativeInt = 500
    """Steps of uniformly random actions before the first update."""
    update_every_steps: PositiveInt = 4
    """Steps between rounds of updates."""
    updates_per_round: PositiveInt = 1
    """Updates in each round."""
    target_sync_updates: PositiveInt = 250
    """Updates between moves of the target network."""
    target_sync_rate: PositiveFraction = 1.0
    """How far the target network moves: 1 is a copy, less is a Polyak average."""

    def window(self) -> tuple[int, int] | None:
        """The length and burn-in of the windows that are replayed, if any are."""
        is_recurrent = self.is_recurrent()
        if not is_recurrent and self.burn_in_steps:
            raise SpecError("has no effect without a recurrent layer", ("burn_in_steps",))
        if (length := self.sequence_steps or (_SEQUENCE_STEPS if is_recurrent else None)) is None:
            return None
        default = length // 4 if is_recurrent else 0
        return length, default if self.burn_in_steps is None else self.burn_in_steps

    def exploring(self) -> tuple[int, Exploration | None]:
        return self.warmup_steps, self.exploration

    def copies(self) -> list[Variable]:
        return self.target.variables()

    def errors(self, batch: Batch) -> Tensor:
        """The priority signals of samples, without a step."""
        return self.loss(batch)[1][1]

    def after_update(self) -> None:
        self.target_sync(self.online, self.target)

    def compose(self, space: AnySpace, branches: Branches) -> None:
        self.target_sync = TargetSync(
            every_updates=self.target_sync_updates, rate=self.target_sync_rate
        )
        super().compose(space, branches)
        self.target: Any = self.online.clone()

    def build_learning(self, builder: Builder, batch: Batch) -> None:
        number = unbounded(())
        outcome = Outcome(number, number, batch.observation, batch.mask)
        batch = batch._replace(outcome=outcome, weight=number)
        if self.imitation() is not None:
            first = outcome if self.n_step > 1 else None
            batch = batch._replace(first_outcome=first, demonstrated=number, margin=number)
        super().build_learning(builder, batch)
        builder.add("initialize", EntryPoint(lambda: copy_variables(self.online, self.target), ()))
