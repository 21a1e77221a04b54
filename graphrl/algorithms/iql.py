"""Implicit Q-learning (Kostrikov et al. 2022), for Box, discrete and mixed actions."""

import math
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_actor_critic import QActorCritic
from graphrl.components import Continuous, Critics, Demonstrations, Dense, Normal, Sequential
from graphrl.components.batches import Batch
from graphrl.components.losses import bellman, expectile
from graphrl.components.optimizers import Optimizer, Parts
from graphrl.components.policies.networks import Policy
from graphrl.graph import Component, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree


class IQL(QActorCritic):
    """Implicit Q-learning, which values no action outside its data (Kostrikov et al. 2022)."""

    is_offline: ClassVar[bool] = True

    demonstrations: Demonstrations = Demonstrations()
    """The data set."""
    distribution: Continuous = Normal()
    """For Box actions."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """A state is worth this expectile of its actions' values: 0.5 is their mean, 1 the best."""
    inverse_temperature: NonNegativeFloat = 3.0
    """The policy weighs an action by exp(this * its advantage). At 0 it clones the data."""
    max_weight: PositiveFloat = 100.0
    """The limit on those weights."""
    warmup_steps: NonNegativeInt = 0
    """When it goes on online, steps before the next update."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        shared, own = self.critic_layers(space)
        self.policy = Policy.of(self.policy_layers(space), branches, self.distribution)
        self.value_head = Sequential(layers=[*own, Dense(units=1)]).clone()
        self.value_optimizer = (self.critic_optimizer or self.optimizer).clone()
        return Critics.of(shared, own, branches)

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.policy.act(observation, mask)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return self.policy.value_functions() | super().value_functions() | {"state_value": ()}

    def action_probabilities(self, observation: Tree, mask: Tensor) -> Tensor:
        """Of each choice [B, K, A]."""
        return self.policy.probabilities(observation, mask)

    def state_value(self, observation: Tree) -> Tensor:
        """V [B]. It shares the critics' first layers."""
        return self.value_head(self.online.features(observation))[:, 0]

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        action, outcome = self.online.move(batch.action), batch.outcome
        with without_gradients():
            q = self.pessimistic(self.target(self.target.features(batch.observation), action))
            following = self.state_value(outcome.observation)

        features = self.online.features(batch.observation)
        advantage = q - self.value_head(features)[:, 0]
        value_loss = batch.weighted_mean(expectile(advantage, self.expectile))

        target = bellman(outcome.reward, outcome.discount, following)
        errors = ops.transpose(target - self.online(features, action), (1, 0))
        critic_loss = batch.weighted_mean(errors * errors)

        exponent = self.inverse_temperature * ops.stop_gradient(advantage)
        weights = ops.exp(ops.clip(exponent, -math.inf, math.log(self.max_weight)))
        parameters = self.policy(batch.observation, batch.mask)
        log_prob = self.policy.distribution.log_prob(parameters, batch.action)
        policy_loss = -batch.weighted_mean(weights * log_prob)

        metrics = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        metrics |= {"mean_q": batch.mean(q), "td_errors": errors, "action_weights": weights}
        return value_loss + critic_loss + policy_loss, (metrics, errors / 2)

    def trained_parts(self) -> dict[Optimizer, Parts]:
        assert self.critic_optimizer is not None
        return {
            self.optimizer: self.policy,
            self.critic_optimizer: self.online,
            self.value_optimizer: self.value_head,
        }
