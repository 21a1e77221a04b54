"""FQF: quantiles at levels that a layer proposes for each state (Yang et al. 2019)."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from graphrl import ops
from graphrl.components.batches import Batch
from graphrl.components.layers.dense import Dense
from graphrl.components.optimizers import Optimizer, RMSProp
from graphrl.components.schedules import Constant
from graphrl.components.values.base import Estimate, Head, Metrics
from graphrl.components.values.heads import ActionHead
from graphrl.components.values.quantiles import ImplicitQuantiles
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor


def fraction_slopes(at_fractions: Tensor, at_midpoints: Tensor, relaxed: bool) -> Tensor:
    """The slope of the 1-Wasserstein error by each inner fraction.

    It takes the quantiles at those fractions [..., N - 1] and at the midpoints [..., N]. The
    relaxed form turns a term round where quantiles cross, and is the same where they do not.
    """
    left, right = at_fractions - at_midpoints[..., :-1], at_fractions - at_midpoints[..., 1:]
    if not relaxed:
        return left + right
    before = ops.concat([at_midpoints[..., :1], at_fractions[..., :-1]])
    after = ops.concat([at_fractions[..., 1:], at_midpoints[..., -1:]])
    return ops.where(at_fractions > before, left, -left) + ops.where(
        at_fractions < after, right, -right
    )


class FQF(ImplicitQuantiles):
    """Quantiles at learned levels, which a second optimizer trains (Yang et al. 2019)."""

    quantiles: Annotated[int, Field(ge=2, le=4096)] = 32
    """The number of fractions."""
    fraction_loss: Literal["relaxed", "exact"] = "relaxed"
    """The relaxed form allows for quantiles that cross."""
    target_weights: Literal["fractions", "uniform"] = "fractions"
    """Weight each target by its fraction's width, or equally as the paper does, which is biased."""
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of the fractions' entropy, which keeps them spread."""
    fraction_optimizer: Optimizer = RMSProp(
        learning_rate=Constant(value=2.5e-9), decay=0.95, epsilon=1e-5
    )
    """Trains the proposal layer alone. The paper's rate barely moves it in a short run."""

    def make_head(self, output: ActionHead) -> Head:
        # It is not part of the head, so there is no target copy of it.
        self.proposal = Dense(units=self.quantiles, initial_gain=0.01)
        return super().make_head(output)

    def own_optimizers(self) -> dict[Optimizer, Component]:
        return {self.fraction_optimizer: self.proposal}

    @graph_fn
    def estimate(self, head: Head, features: Tensor) -> Estimate:
        log_masses = ops.log_softmax(self.proposal(ops.stop_gradient(features)))
        masses = ops.exp(ops.stop_gradient(log_masses))
        levels = ops.cumsum(masses) - 0.5 * masses
        atoms = head(features, levels)
        return Estimate(ops.sum(atoms * masses[:, None, None], -1), atoms, levels, log_masses)

    @graph_fn
    def bootstrap(self, head: Head, features: Tensor, predicted: Estimate) -> Estimate:
        atoms = head(features, predicted.levels)
        logs = (
            ops.stop_gradient(predicted.log_masses) if self.target_weights == "fractions" else None
        )
        return Estimate(ops.mean(atoms, -1), atoms, predicted.levels, logs)

    @graph_fn
    def own_loss(
        self, head: Head, features: Tensor, chosen: Estimate, batch: Batch
    ) -> tuple[Tensor, Metrics]:
        masses = ops.exp(chosen.log_masses)
        fractions = ops.cumsum(masses)[:, :-1]
        with without_gradients():
            features, inner = ops.stop_gradient(features), ops.stop_gradient(fractions)
            if head.output.noise is None:
                values = (
                    ops.pick(head(features, inner), batch.action),
                    ops.stop_gradient(chosen.atoms),
                )
            else:  # Both sets must see the same noise.
                both = ops.pick(head(features, ops.concat([inner, chosen.levels])), batch.action)
                values = both[..., : self.quantiles - 1], both[..., self.quantiles - 1 :]
            slopes = ops.mean(fraction_slopes(*values, self.fraction_loss == "relaxed"), 1)
        loss = batch.weighted_mean(ops.sum(slopes * fractions, -1))
        entropy = -batch.mean(ops.sum(masses * chosen.log_masses, -1))
        total = loss - self.entropy_bonus * entropy if self.entropy_bonus else loss
        return total, {"fraction_loss": loss, "fraction_entropy": entropy}
