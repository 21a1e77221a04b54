"""TD3 with behaviour cloning (Fujimoto and Gu 2021), for a fixed data set of Box actions."""

from typing import ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt

from graphrl import ops
from graphrl.algorithms.td3 import TD3
from graphrl.components import Adam, Constant, Demonstrations, Optimizer
from graphrl.components.batches import Batch
from graphrl.components.fields import PositiveFraction, Size, TargetSteps
from graphrl.ops import Tensor

_LEAST_SCALE = 1e-8  # Values of exactly zero have no scale.


class TD3BC(TD3, type="td3_bc"):
    """TD3 whose policy also stays near the actions in its data (Fujimoto and Gu 2021)."""

    is_offline: ClassVar[bool] = True

    demonstrations: Demonstrations = Demonstrations()
    """The data set."""
    value_weight: NonNegativeFloat = 2.5
    """The paper's alpha: how much the value counts beside cloning, once its mean size is 1."""
    warmup_steps: NonNegativeInt = 0
    """When it goes on online, steps before the next update."""
    n_step: TargetSteps = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    batch_size: Size = 256
    """Steps, or windows of steps, for each update."""
    optimizer: Optimizer = Adam(learning_rate=Constant(value=3e-4))
    """Trains the policy; copies of it train the critics."""
    target_sync_rate: PositiveFraction = 0.005
    """How far the target networks move: 1 is a copy, less is a Polyak average."""

    def policy_loss(self, batch: Batch, action: Tensor, value: Tensor) -> Tensor:
        scale = batch.mean(ops.abs(ops.stop_gradient(value))) + _LEAST_SCALE
        distance = action - batch.action
        return -self.value_weight / scale * batch.mean(value) + batch.mean(distance * distance)
