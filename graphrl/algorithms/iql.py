"""Implicit Q-learning (Kostrikov et al. 2022), for Box, discrete and mixed actions."""

import math
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_actor_critic import QActorCritic
from graphrl.components import Adam, Constant, Continuous, Demonstrations, Dense, Normal, Sequential
from graphrl.components.batches import Batch
from graphrl.components.fields import PositiveFraction, Size, TargetSteps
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
    n_step: TargetSteps = 1
    """How many steps of real rewards a target sums before it bootstraps."""
    batch_size: Size = 256
    """Steps, or windows of steps, for each update."""
    optimizer: Optimizer = Adam(learning_rate=Constant(value=3e-4))
    """Trains the policy; copies of it train the critics and the value function."""
    target_sync_rate: PositiveFraction = 0.005
    """How far the target networks move: 1 is a copy, less is a Polyak average."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        _, own = self.critic_layers(space)
        self.policy = Policy.of(self.policy_layers(space), branches, self.distribution)
        self.value_head = Sequential(layers=[*own, Dense(units=1)]).clone()
        self.value_optimizer = (self.critic_optimizer or self.optimizer).clone()
        return self.make_critics(space, branches)

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.policy.act(observation, mask)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        return self.policy.value_functions() | super().value_functions() | {"state_value": ()}

    def action_probabilities(self, observation: Tree, mask: Tensor) -> Tensor:
        """Of each choice [B, K, A]."""
        return self.policy.probabilities(observation, mask)

    def state_value(self, observation: Tree) -> Tensor:
        """V [B]. It shares the critics' first layers."""
        return self._value(self.online.features(observation))

    def _value(self, features: Tensor) -> Tensor:
        return self.value_scale.in_reward_units(self.value_head(features)[:, 0])

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        action, outcome = self.online.move(batch.action), batch.outcome
        with without_gradients():
            q = self.pessimistic(self.target(self.target.features(batch.observation), action))
            following = self.state_value(outcome.observation)

        features = self.online.features(batch.observation)
        advantage = q - self._value(features)
        value_loss = batch.weighted_mean(expectile(advantage, self.expectile))

        target = bellman(outcome.reward, outcome.discount, following)
        critic_loss, errors = self.critic_loss(batch, self.online(features, action), target)

        exponent = self.inverse_temperature * ops.stop_gradient(advantage)
        weights = ops.exp(ops.clip(exponent, -math.inf, math.log(self.max_weight)))
        parameters = self.policy(batch.observation, batch.mask)
        log_prob = self.policy.distribution.log_prob(parameters, batch.action)
        policy_loss = -batch.weighted_mean(weights * log_prob)

        metrics = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        metrics |= {"mean_q": batch.mean(q), "td_errors": errors, "action_weights": weights}
        loss = self.value_scale.weigh(value_loss) + critic_loss + policy_loss
        return loss, (metrics, errors / 2)

    def trained_parts(self) -> dict[Optimizer, Parts]:
        assert self.critic_optimizer is not None
        return {
            self.optimizer: self.policy,
            self.critic_optimizer: self.online,
            self.value_optimizer: self.value_head,
        }
