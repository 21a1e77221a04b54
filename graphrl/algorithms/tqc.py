"""Truncated quantile critics (Kuznetsov et al. 2020), for Box actions."""

from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from graphrl import ops
from graphrl.algorithms.sac import SAC
from graphrl.components import Critics
from graphrl.components.batches import Batch
from graphrl.components.fields import Size
from graphrl.components.values.quantile_loss import quantile_loss
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches

_RELATIVE_KAPPA = 0.1
"""About the size of one reward, as the paper's 1 is on its tasks."""


def _pooled(quantiles: Tensor) -> Tensor:
    """Those of all critics [critics, B, N] side by side [B, critics * N]."""
    return ops.reshape(ops.transpose(quantiles, (1, 0, 2)), (quantiles.shape[1], -1))


class TQC(SAC):
    """SAC with critics of quantiles, whose highest the target drops (Kuznetsov et al. 2020)."""

    critics: Size = 2
    """How many critics there are."""
    quantiles: Size = 25
    """How many each critic gives."""
    dropped_quantiles: NonNegativeInt = 2
    """How many of the highest a target leaves out, for each critic."""

    @model_validator(mode="after")
    def _some_are_kept(self) -> Self:
        if self.dropped_quantiles >= self.quantiles:
            raise ValueError("dropped_quantiles must be less than quantiles")
        return self

    def make_critics(self, space: AnySpace, branches: Branches) -> Critics:
        self.refuse_discrete(branches)
        scale = self.value_scale.in_reward_units
        return Critics.of(*self.critic_layers(space), branches, self.critics, self.quantiles, scale)

    def pessimistic(self, values: Tensor) -> Tensor:
        """The mean of all quantiles. They are low already, as their targets are truncated."""
        return ops.mean(values, (0, 2))

    def soft_value(self, values: Tensor, bonus: Tensor) -> Tensor:
        """The lowest of the pooled quantiles [B, kept], with the entropy's bonus."""
        pooled = _pooled(ops.stop_gradient(values))
        rows, count = pooled.shape
        order = ops.argsort(pooled)[:, : count - self.critics * self.dropped_quantiles]
        kept = ops.take(ops.reshape(pooled, (-1,)), order + count * ops.arange(rows)[:, None])
        return kept + bonus[:, None]

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        midpoints = (np.arange(self.quantiles, dtype=np.float32) + 0.5) / self.quantiles
        levels = ops.constant(np.tile(midpoints, (1, self.critics)))
        scale = self.value_scale
        pooled, goal = scale.relative(_pooled(values)), scale.relative(target)
        kappa = _RELATIVE_KAPPA if scale.is_on else 1.0
        losses = scale.in_reward_units(quantile_loss(pooled, levels, goal, None, kappa))
        errors = ops.transpose(ops.mean(target, 1) - ops.mean(values, 2), (1, 0))
        return scale.weigh(batch.weighted_mean(losses / levels.shape[1]), 1), errors
