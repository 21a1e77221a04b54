"""Soft actor-critic (Haarnoja et al. 2018), for Box, discrete and mixed actions."""

import math
from typing import Any

from pydantic import PositiveFloat

from graphrl import ops
from graphrl.algorithms.base import LossResult
from graphrl.algorithms.q_actor_critic import QActorCritic
from graphrl.components import Categorical, Optimizer, SquashedNormal
from graphrl.components.batches import Batch, Outcome
from graphrl.components.fields import Fraction
from graphrl.components.losses import bellman, only_gradient
from graphrl.components.optimizers import Parts
from graphrl.components.policies.critics import CriticAction
from graphrl.components.policies.networks import Policy
from graphrl.components.policies.product import joined, total
from graphrl.graph import Component, Variable, graph_fn, without_gradients
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree

_RELATIVE_TEMPERATURE = 0.02


class Temperature(Component, type=None):
    """The weight of entropy, learned as its logarithm."""

    initial: float

    def create_variables(self) -> None:
        self.log = Variable((), math.log(self.initial))

    @graph_fn
    def __call__(self) -> Tensor:
        return self.log.value


class SAC(QActorCritic):
    """Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al. 2018)."""

    distribution: SquashedNormal = SquashedNormal()
    """For Box actions."""
    temperature: PositiveFloat | None = None
    """The weight of entropy at the start. By default it follows the scale of values, or is 1."""
    learn_temperature: bool = True
    """Move the temperature until the entropy meets its target."""
    entropy_per_amount: float = -1.0
    """The target entropy of each element of a Box, whose range counts as 2."""
    entropy_share: Fraction = 0.5
    """The target entropy of each discrete choice, as a share of a uniform one among the legal."""

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.policy = Policy.of(self.policy_layers(space), branches, self.distribution)
        default = _RELATIVE_TEMPERATURE if self.value_scale.is_on else 1
        temperature = Temperature(initial=self.temperature or default)
        self.log_temperature = temperature if self.learn_temperature else temperature.frozen()
        self.temperature_optimizer = self.optimizer.clone()
        return self.make_critics(space, branches)

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.policy.act(observation, mask)

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        functions = self.policy.value_functions() | super().value_functions()
        return functions | {"q_values": ()} if self.branches.is_discrete else functions

    def action_probabilities(self, observation: Tree, mask: Tensor) -> Tensor:
        """Of each choice [B, K, A]."""
        return self.policy.probabilities(observation, mask)

    def q_values(self, observation: Tree) -> Tensor:
        """The lower critic's value of each choice [B, K, A]."""
        return self.online.least_by_choice(self.online.features(observation))

    def soft_action(
        self, observation: Tree, mask: Tensor | None, normal: Tensor | None = None
    ) -> tuple[CriticAction, Tensor, Tensor]:
        """An action whose Box parts are drawn and whose choices stay open.

        With it come its entropy and the target entropy [B]. `normal` [B, width] can give the draws.
        """
        continuous, choices, entropies, targets = [], [], [], []
        parts: list[Any] = self.policy.distribution.parts
        leaves = zip(parts, self.branches.parts, self.policy(observation, mask), strict=True)
        for part, leaf, parameters in leaves:
            if isinstance(part, Categorical):
                probabilities = ops.exp(ops.log_softmax(parameters))
                choices.append(ops.reshape(probabilities, (parameters.shape[0], -1)))
                entropies.append(part.entropy(parameters))
                targets.append(self.entropy_share * part.largest_entropy(parameters))
            else:
                draw, log_prob = (
                    part.sample_with_log_prob(parameters)
                    if normal is None
                    else part.transform(parameters, normal[:, leaf.columns])
                )
                continuous.append(draw)
                entropies.append(-log_prob)
                targets.append(self.entropy_per_amount * draw.shape[1])
        return CriticAction(joined(continuous), joined(choices)), total(entropies), total(targets)

    def fixed_temperature(self) -> Tensor:
        """The weight of entropy, without a gradient."""
        temperature = ops.exp(ops.stop_gradient(self.log_temperature()))
        return temperature if self.temperature else self.value_scale.in_reward_units(temperature)

    def soft_value(self, values: Tensor, bonus: Tensor) -> Tensor:
        """What a target bootstraps from, given the critics' values and the entropy's bonus [B]."""
        return self.pessimistic(values) + bonus

    def td_target(self, outcome: Outcome, temperature: Tensor) -> Tensor:
        """The soft target for all critics."""
        with without_gradients():
            action, entropy, _ = self.soft_action(outcome.observation, outcome.mask)
            values = self.target(self.target.features(outcome.observation), action)
        following = self.soft_value(values, temperature * entropy)
        return bellman(outcome.reward, outcome.discount, following)

    def policy_losses(
        self, batch: Batch, features: Tensor, temperature: Tensor, normal: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's loss; the temperature's, whose value is zero; and the entropy [B]."""
        action, entropy, target_entropy = self.soft_action(batch.observation, batch.mask, normal)
        with without_gradients():  # The gradient passes through the critics, to the policy alone.
            promised = self.online(ops.stop_gradient(features), action)
        policy_loss = -batch.mean(self.pessimistic(promised) + temperature * entropy)
        surplus = batch.mean(ops.stop_gradient(entropy) - target_entropy)
        temperature_loss = only_gradient(self.log_temperature() * surplus)
        return self.value_scale.weigh(policy_loss, 1), temperature_loss, entropy

    @graph_fn
    def loss(self, batch: Batch) -> LossResult:
        critics, temperature = self.online, self.fixed_temperature()
        features = critics.features(batch.observation)
        values = critics(features, critics.move(batch.action))
        target = self.td_target(batch.outcome, temperature)
        critic_loss, errors = self.critic_loss(batch, values, target)
        policy_loss, temperature_loss, entropy = self.policy_losses(batch, features, temperature)
        metrics = {
            "critic_loss": critic_loss,
            "policy_loss": policy_loss,
            "temperature": temperature,
        }
        metrics |= {"loss": critic_loss + policy_loss, "entropy": batch.mean(entropy)}
        metrics |= {"mean_q": batch.mean(values[0]), "td_errors": errors}
        return metrics["loss"] + temperature_loss, (metrics, errors / errors.shape[1])

    def policy_parts(self) -> dict[Optimizer, Parts]:
        """The policy and, if it is learned, the temperature, by their optimizers."""
        parts: dict[Optimizer, Parts] = {self.optimizer: self.policy}
        if self.learn_temperature:
            parts[self.temperature_optimizer] = self.log_temperature
        return parts

    def trained_parts(self) -> dict[Optimizer, Parts]:
        return {self.optimizer: self.policy, **self.critic_parts(), **self.policy_parts()}
