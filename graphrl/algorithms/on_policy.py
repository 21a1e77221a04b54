"""What the algorithms share that learn a stochastic policy and a value function from rollouts."""

import math
from typing import Any, ClassVar

from pydantic import NonNegativeFloat

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.rollout import Appraisal, RolloutAlgorithm
from graphrl.components import GAE, Advantages, Constant, Continuous, Dense, Layer, Normal
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.components.layers.containers import Features, keeps_episode_state
from graphrl.components.layers.defaults import default_network
from graphrl.components.memories.rollouts import Minibatches
from graphrl.components.memories.transitions import Transition
from graphrl.components.optimizers import Optimizer, Parts
from graphrl.components.policies.advantages import Trajectories
from graphrl.components.policies.distributions import Distribution
from graphrl.components.policies.networks import ActorCritic, Policy
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.values.base import Metrics
from graphrl.errors import SpecError
from graphrl.graph import Component, graph_fn, with_episode_state
from graphrl.graph.episodes import States
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree, map_leaves

_HIDDEN = Dense(units=64, activation="tanh", initializer="orthogonal", initial_gain=math.sqrt(2))
_NO_SPREAD = 1e-8


class OnPolicy(RolloutAlgorithm, type=None):
    """A stochastic policy and a value function. A subclass defines `policy_loss`."""

    rollout_metric_names: ClassVar[tuple[str, ...]] = ("explained_variance",)

    distribution: Continuous = Normal()
    """For Box actions: "normal", "squashed_normal", "beta" or a component."""
    shared_value: bool = False
    """The value function uses the policy's hidden layers. Else it has its own copy of them."""
    value_network: list[Layer] | None = None
    """The value function's own hidden layers, in place of that copy."""
    value_optimizer: Optimizer | None = None
    """Trains the value function's own layers. By default `optimizer` does, with the policy."""
    advantages: Advantages = GAE()
    """How advantages and value targets are estimated."""
    normalize_advantages: bool = False
    """Give the advantages of each batch zero mean and unit variance."""
    value_weight: NonNegativeFloat = 0.5
    """The weight of the value function's squared error."""
    entropy_bonus: NonNegativeSchedule = Constant(value=0)
    """The weight of the policy's entropy: a number or a schedule."""

    def policy_loss(
        self, log_prob: Tensor, batch: RolloutBatch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        """The loss [B] from the actions' log-probabilities, and any metrics."""
        raise NotImplementedError

    def value_loss(self, value: Tensor, before: Assessment) -> Tensor:
        """The loss [B] of the value function."""
        error = value - before.value_target
        return error * error

    def actor_loss(
        self, distribution: Distribution, parameters: Tree, batch: RolloutBatch
    ) -> tuple[Tensor, Metrics]:
        """The mean of `policy_loss` less the entropy bonus, and its named values."""
        log_prob = distribution.log_prob(parameters, batch.action)
        if batch.share is not None:  # The ratio of what does not count could else overflow.
            log_prob = ops.where(batch.share > 0, log_prob, batch.assessment.log_prob)
        policy_losses, metrics = self.policy_loss(log_prob, batch, batch.assessment)
        loss = policy_loss = batch.mean(policy_losses)
        if self.entropy_bonus.is_zero():
            entropy = batch.mean(distribution.entropy(map_leaves(ops.stop_gradient, parameters)))
        else:
            entropy = batch.mean(distribution.entropy(parameters))
            loss = loss - self.entropy_bonus.now() * entropy
        if not self.normalize_advantages:
            loss = self.value_scale.weigh(loss, 1)
        metrics = {"policy_loss": policy_loss} | metrics
        return loss, metrics | {"entropy": entropy, "log_probs": log_prob}

    @graph_fn
    def loss(self, batch: RolloutBatch) -> LossResult:
        parameters, value = self.online(batch.observation, batch.mask)
        actor_loss, metrics = self.actor_loss(self.online.policy.distribution, parameters, batch)
        value_loss = batch.mean(self.value_loss(value, batch.assessment))
        loss = actor_loss + self.value_weight * self.value_scale.weigh(value_loss)
        terms = {"loss": loss, "policy_loss": metrics["policy_loss"], "value_loss": value_loss}
        return loss, (terms | metrics | {"values": value}, None)

    def layers_for(self, space: AnySpace) -> list[Layer]:
        """`network`, or else the default for observations from that space."""
        return default_network(space, _HIDDEN) if self.network is None else self.network

    def value_layers_for(self, space: AnySpace) -> list[Layer]:
        """The same for the value function's own layers."""
        return self.layers_for(space) if self.value_network is None else self.value_network

    def compose(self, space: AnySpace, branches: Branches) -> None:
        if self.shared_value and self.value_network is not None:
            raise SpecError("has no effect with shared_value", ("value_network",))
        super().compose(space, branches)

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        own = Features(layers=self.value_layers_for(space))
        policy = Policy.of(self.layers_for(space), branches, self.distribution)
        return ActorCritic(
            policy=policy,
            value_network=None if self.shared_value else own,
            in_reward_units=self.value_scale.in_reward_units,
        )

    def trained_parts(self) -> dict[Optimizer, Parts]:
        if self.value_optimizer is None:
            return {self.optimizer: self.online}
        critic = [part for part in (self.online.value_network, self.online.value_output) if part]
        return {self.optimizer: self.online.policy, self.value_optimizer: critic}

    def input_networks(self) -> list[list[Layer]]:
        return [self.network or [], self.value_network or []]

    def is_recurrent(self) -> bool:
        return super().is_recurrent() or keeps_episode_state(self.value_network or [])

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.online.policy.act(observation, mask)

    def critic_encoder(self) -> Features | None:
        return self.online.value_network

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return {"state_value": ()} | self.online.policy.value_functions()

    def action_probabilities(self, observation: Tree, mask: Tensor) -> Tensor:
        """Of each choice [B, K, A]."""
        return self.online.policy.probabilities(observation, mask)

    @classmethod
    def hidden_layers(cls, units: int) -> list[dict[str, Any]]:
        return [_HIDDEN.to_spec() | {"units": units}]

    def state_value(self, observation: Tree) -> Tensor:
        """The value function's estimates [B]."""
        return self.online.value(observation)

    def corrects_for_lag(self) -> bool:
        return self.advantages.corrects_for_lag

    def appraise(self, step: Transition, states: States) -> Appraisal:
        (parameters, value), states = with_episode_state(
            states, self.online, step.observation, step.mask
        )
        next_value, _ = with_episode_state(states, self.state_value, step.next_observation)
        log_prob = self.online.policy.distribution.log_prob(parameters, step.action)
        return Appraisal(log_prob, value, next_value)

    def targets(self, steps: Trajectories) -> tuple[Tensor, Tensor]:
        return self.advantages(steps)

    @graph_fn
    def rollout_metrics(self, assessment: Assessment) -> Tensor:
        return explained_variance(assessment.value, assessment.value_target)[None]

    @graph_fn
    def gather(self, chosen: Minibatches, assessment: Assessment) -> RolloutBatch:
        batch = super().gather(chosen, assessment)
        if not self.normalize_advantages:
            return batch
        axes = (-1,) if self.execution.replicas == 1 or batch.action.ndim < 3 else (-2, -1)
        advantage = standardized(batch.assessment.advantage, batch.share, axes)
        return batch._replace(assessment=batch.assessment._replace(advantage=advantage))


def explained_variance(values: Tensor, targets: Tensor, counts: Tensor | None = None) -> Tensor:
    """1 - Var(targets - values) / Var(targets), or 0 if the targets are all the same.

    `counts` has 1 for each entry that counts, and 0 for the others.
    """
    counts = ops.zeros(targets.shape) + 1 if counts is None else counts
    # The shift makes equal targets exactly zero, which their mean might not.
    pair = targets - values, targets - ops.take(targets, ops.argmax(counts[None]))
    left, whole = (ops.norm(counts * (x - ops.sum(counts * x) / ops.sum(counts))) for x in pair)
    ratio = (left + _NO_SPREAD) / (whole + _NO_SPREAD)
    return ops.where(whole > _NO_SPREAD, 1 - ratio * ratio, 0.0)


def standardized(values: Tensor, share: Tensor | None, axes: tuple[int, ...]) -> Tensor:
    """Values with zero mean and unit variance along some axes. One alone stays as it is."""

    def mean(x: Tensor) -> Tensor:
        return ops.mean(x if share is None else x * share, axes, keepdims=True)

    centred = values - mean(values)
    result = centred / (ops.sqrt(mean(centred * centred)) + 1e-8)
    size = math.prod(values.shape[axis] for axis in axes)
    if share is None:
        return result if size > 1 else values
    return ops.where(share < 0.75 * size, result, values)
