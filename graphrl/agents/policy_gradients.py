"""A2C, IMPALA and PPO."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from graphrl import ops
from graphrl.agents.on_policy import OnPolicy, Passes
from graphrl.components import GAE, Adam, Advantages, Constant, Optimizer, RMSProp, VTrace
from graphrl.components.fields import Size
from graphrl.components.memories.records import Assessment, Batch
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.values.base import Metrics
from graphrl.ops import Tensor


class A2C(OnPolicy, type="a2c"):
    """Advantage actor-critic: one policy-gradient step for each rollout (Mnih et al. 2016)."""

    rollout_steps: PositiveInt = 40
    """Steps that are learned from together, summed over all environments."""
    advantages: Advantages = GAE(decay=1)
    """How advantages and value targets are estimated."""
    optimizer: Optimizer = RMSProp(
        learning_rate=Constant(value=7e-4), epsilon=1e-5, max_grad_norm=0.5
    )
    """Trains the policy and the value function."""

    def policy_loss(
        self, log_prob: Tensor, batch: Batch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        return -before.advantage * log_prob, {}


class IMPALA(A2C):
    """A2C with V-trace, so that samplers need not wait for the learner (Espeholt et al. 2018)."""

    rollout_steps: PositiveInt = 512
    """Steps that are learned from together, summed over all environments."""
    advantages: Advantages = VTrace()
    """How advantages and value targets are estimated."""
    entropy_bonus: NonNegativeSchedule = Constant(value=0.01)
    """The weight of the policy's entropy: a number or a schedule."""
    optimizer: Optimizer = Adam(max_grad_norm=40)
    """Trains the policy and the value function."""


class PPO(OnPolicy):
    """Proximal policy optimisation, with a clipped ratio (Schulman et al. 2017)."""

    optimizer: Optimizer = Adam(learning_rate=Constant(value=3e-4), epsilon=1e-5, max_grad_norm=0.5)
    """Trains the policy and the value function."""
    normalize_advantages: bool = True
    """Give the advantages of each batch zero mean and unit variance."""
    epochs: Annotated[int, Field(gt=0, le=1000)] = 10
    """How often a rollout is gone through."""
    batch_size: Size = 64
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
        self, log_prob: Tensor, batch: Batch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        log_ratio, limit = log_prob - before.log_prob, self.clip_ratio.now()
        ratio, sign = ops.exp(log_ratio), ops.sign(before.advantage)
        change = ops.stop_gradient(ratio) - 1
        # The lesser of the clipped and the plain objective is the clipped one just here.
        is_clipped = change * sign > limit
        metrics = {
            "approx_kl": batch.mean(change - ops.stop_gradient(log_ratio)),
            "clip_fraction": batch.mean(ops.cast(is_clipped, "float32")),
        }
        return -before.advantage * ops.where(is_clipped, 1 + sign * limit, ratio), metrics

    def value_loss(self, value: Tensor, before: Assessment) -> Tensor:
        loss = super().value_loss(value, before)
        if self.clip_value is None:
            return loss
        near = before.value + ops.clip(value - before.value, -self.clip_value, self.clip_value)
        return ops.maximum(loss, super().value_loss(near, before))
