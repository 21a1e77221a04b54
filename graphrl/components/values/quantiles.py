"""Returns as quantiles: at fixed levels (QR-DQN) or at sampled ones (IQN)."""

import functools

import numpy as np
from pydantic import NonNegativeFloat

from graphrl import ops
from graphrl.components.fields import PositiveFraction, Size
from graphrl.components.losses import bellman
from graphrl.components.values.base import Estimate, Head, Value
from graphrl.components.values.heads import ActionHead, QuantileHead
from graphrl.components.values.quantile_loss import quantile_loss
from graphrl.graph import graph_fn, mode
from graphrl.ops import Tensor


@functools.lru_cache(64)
def midpoints(rows: int, count: int) -> np.ndarray:
    """The levels (i + 1/2) / count, as [rows, count]."""
    return np.tile((np.arange(count, dtype=np.float32) + 0.5) / count, (rows, 1))


class Quantiles(Value, type=None):
    """A distribution given by quantiles, and learned with the quantile Huber loss."""

    loss_name = "quantile_loss"
    outputs_returns = True

    kappa: NonNegativeFloat = 1.0
    """Where the loss turns linear. Only 0 gives true quantiles; more pulls them inwards."""

    @graph_fn
    def loss(
        self, chosen: Estimate, following: Estimate, reward: Tensor, discount: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch, branches = chosen.q.shape

        def rows(x: Tensor) -> Tensor:
            """[B, K or 1, N] as a row for each branch of each sample."""
            if x.shape[:2] != (batch, branches):
                x = x + ops.zeros((batch, branches, 1))
            return ops.reshape(x, (batch * branches, -1))

        targets = rows(bellman(reward, discount, following.atoms))
        logs = following.log_masses
        masses = None if logs is None else rows(ops.exp(logs)[:, None])
        levels = rows(chosen.levels[:, None])
        loss = quantile_loss(rows(chosen.atoms), levels, targets, masses, self.kappa)
        loss = ops.reshape(loss, (batch, branches))
        return loss, loss / branches

    @graph_fn
    def distribution(self, head: Head, features: Tensor) -> tuple[Tensor, Tensor]:
        estimate = self.neutral_estimate(head, features)
        if estimate.log_masses is None:
            return estimate.atoms, ops.zeros((1,)) + 1 / estimate.atoms.shape[-1]
        return estimate.atoms, ops.exp(estimate.log_masses)[:, None, None]

    def neutral_estimate(self, head: Head, features: Tensor) -> Estimate:
        """The estimate of the whole distribution, whatever the attitude to risk."""
        return self.estimate(head, features)


class QR(Quantiles):
    """QR-DQN: quantiles at evenly spaced levels (Dabney et al. 2018a)."""

    quantiles: Size = 200
    """The number of quantiles."""

    def make_head(self, output: ActionHead) -> Head:
        output.atoms = self.quantiles
        return output

    @graph_fn
    def estimate(self, head: Head, features: Tensor) -> Estimate:
        atoms = head(features)
        levels = ops.constant(midpoints(atoms.shape[0], self.quantiles))
        return Estimate(ops.mean(atoms, -1), atoms, levels)


class ImplicitQuantiles(Quantiles, type=None):
    """Quantiles from a network that takes their levels as an input."""

    bootstrap_ranks_actions = False

    quantiles: Size = 32
    """The number of quantiles that each update trains."""
    cosines: Size = 64
    """The size of the levels' cosine embedding."""

    def make_head(self, output: ActionHead) -> Head:
        return QuantileHead(output=output, cosines=self.cosines)


class IQN(ImplicitQuantiles):
    """Quantiles at levels drawn at random (Dabney et al. 2018b). Evaluation spaces them evenly."""

    target_quantiles: Size | None = None
    """The number of target quantiles; by default `quantiles`."""
    acting_quantiles: Size = 32
    """The number of quantiles that actions are ranked by."""
    cvar: PositiveFraction = 1.0
    """Rank actions by the mean of this worst share of their returns; 1 is risk-neutral."""

    def _at_levels(self, head: Head, features: Tensor, count: int, share: float = 1.0) -> Estimate:
        shape = (features.shape[0], count)
        levels = (
            ops.constant(midpoints(*shape)) if mode() == "evaluate" else ops.random_uniform(shape)
        )
        atoms = head(features, levels if share == 1 else levels * share)
        return Estimate(ops.mean(atoms, -1), atoms, levels)

    @graph_fn
    def estimate(self, head: Head, features: Tensor) -> Estimate:
        return self._at_levels(head, features, self.acting_quantiles, self.cvar)

    @graph_fn
    def predict(self, head: Head, features: Tensor) -> Estimate:
        return self._at_levels(head, features, self.quantiles)

    @graph_fn
    def bootstrap(self, head: Head, features: Tensor, predicted: Estimate) -> Estimate:
        return self._at_levels(head, features, self.target_quantiles or self.quantiles)

    def neutral_estimate(self, head: Head, features: Tensor) -> Estimate:
        return self.predict(head, features)
