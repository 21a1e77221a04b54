"""PPO (Schulman et al. 2017)."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from graphrl import ops
from graphrl.algorithms.on_policy import OnPolicy
from graphrl.algorithms.rollout import Passes
from graphrl.components import GAE, Adam, Advantages, ByRunLength, Constant, Linear, Optimizer
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.fields import Size
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.values.base import Metrics
from graphrl.ops import Tensor


class PPO(OnPolicy):
    """Proximal policy optimisation, with a clipped ratio (Schulman et al. 2017)."""

    optimizer: Optimizer = Adam(
        learning_rate=ByRunLength(short=Linear(start=1e-3, end=0), long=Linear(start=3e-4, end=0)),
        epsilon=1e-5,
        max_grad_norm=0.5,
    )
    """Trains the policy and the value function."""
    rollout_steps: PositiveInt = 1024
    """Steps that are learned from together, summed over all environments."""
    advantages: Advantages = GAE(decay=0.9)
    """How advantages and value targets are estimated."""
    normalize_advantages: bool = True
    """Give the advantages of each batch zero mean and unit variance."""
    epochs: Annotated[int, Field(gt=0, le=1000)] = 10
    """How often a rollout is gone through."""
    batch_size: Size = 128
    """Steps, or with a recurrent network windows of steps, for each update."""
    clip_ratio: NonNegativeSchedule = Constant(value=0.2)
    """How far from 1 the probability ratio still has a gradient: a number or a schedule."""
    clip_value: PositiveFloat | None = None
    """Moving a value further than this from the rollout's own estimate does not lower its loss."""
    target_kl: PositiveFloat | None = None
    """Leave a rollout after an epoch whose mean `approx_kl` is above this."""

    def passes(self) -> Passes:
        return Passes(self.epochs, self.batch_size, self.target_kl)

    def policy_loss(
        self, log_prob: Tensor, batch: RolloutBatch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        log_ratio, limit = log_prob - before.log_prob, self.clip_ratio.now()
        ratio, advantage = ops.exp(log_ratio), before.advantage
        plain, clipped = ratio * advantage, ops.clip(ratio, 1 - limit, 1 + limit) * advantage
        metrics = {
            "approx_kl": batch.mean(ops.stop_gradient(ratio) - 1 - ops.stop_gradient(log_ratio)),
            "clip_fraction": batch.mean(ops.cast(clipped < plain, "float32")),
        }
        return -ops.minimum(plain, clipped), metrics

    def value_loss(self, value: Tensor, before: Assessment) -> Tensor:
        loss = super().value_loss(value, before)
        if self.clip_value is None:
            return loss
        near = before.value + ops.clip(value - before.value, -self.clip_value, self.clip_value)
        return ops.maximum(loss, super().value_loss(near, before))
