"""Behaviour cloning (Pomerleau 1988): supervised learning of the demonstrated actions."""

from typing import ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from graphrl.algorithms.base import LossResult
from graphrl.algorithms.off_policy import OffPolicy
from graphrl.components import Adam, Continuous, Demonstrations, Dense, Normal, Optimizer
from graphrl.components.batches import Batch
from graphrl.components.fields import Size
from graphrl.components.layers.defaults import default_network
from graphrl.components.policies.networks import Policy
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


class BC(OffPolicy):
    """Behaviour cloning: makes the demonstrated actions likely, whatever their rewards."""

    is_offline: ClassVar[bool] = True

    auto_scale: bool = True
    """Make learning independent of the units of observations and rewards."""
    demonstrations: Demonstrations = Demonstrations()
    """The data set."""
    distribution: Continuous = Normal()
    """For Box actions. With the default, the greedy action minimises the squared error."""
    entropy_weight: NonNegativeFloat = 0.0
    """The weight of a bonus for the policy's entropy."""
    optimizer: Optimizer = Adam()
    """Trains the policy."""
    batch_size: Size = 256
    """Steps, or windows of steps, for each update."""
    warmup_steps: NonNegativeInt = 0
    """When it goes on online, steps before the next update."""
    target_sync_updates: PositiveInt | None = None
    """There is no use for a target network."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        hidden = Dense(units=256, activation="relu")
        layers = default_network(space, hidden) if self.network is None else self.network
        return Policy.of(layers, branches, self.distribution)

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.online.act(observation, mask)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return dict(self.online.value_functions())

    def action_probabilities(self, observation: Tree, mask: Tensor) -> Tensor:
        """Of each choice [B, K, A]."""
        return self.online.probabilities(observation, mask)

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        distribution = self.online.distribution
        parameters = self.online(batch.observation, batch.mask)
        log_prob = distribution.log_prob(parameters, batch.action)
        entropy = distribution.entropy(parameters)
        losses = -log_prob - self.entropy_weight * entropy if self.entropy_weight else -log_prob
        if batch.demonstrated is not None:  # The agent's own steps are no examples to follow.
            losses = losses * batch.demonstrated
        metrics = {"log_prob": batch.mean(log_prob), "entropy": batch.mean(entropy)}
        return batch.weighted_mean(losses), (metrics, losses[:, None])
