"""What the algorithms share that learn from rollouts of their own policy."""

import math
from typing import NamedTuple

from pydantic import NonNegativeFloat, PositiveInt

from graphrl import ops
from graphrl.agents.algorithm import Algorithm
from graphrl.components import GAE, Advantages, Constant, Continuous, Dense, Normal, Standardize
from graphrl.components.fields import SequenceSteps
from graphrl.components.layers.containers import Features
from graphrl.components.layers.defaults import default_network
from graphrl.components.memories.records import Assessment, Batch
from graphrl.components.policies.advantages import Trajectories
from graphrl.components.policies.networks import ActorCritic, Policy
from graphrl.components.schedules import NonNegativeSchedule
from graphrl.components.values.base import Metrics
from graphrl.errors import BuildError
from graphrl.graph import Builder, Component, EntryPoint, graph_fn, with_episode_state
from graphrl.graph.episodes import States
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches, Discrete, unbounded
from graphrl.tree import Tree, map_leaves

_HIDDEN = Dense(units=64, activation="tanh", initializer="orthogonal", initial_gain=math.sqrt(2))


class Passes(NamedTuple):
    """How a rollout is gone through."""

    epochs: int = 1
    batch_size: int | None = None
    """None for all of it at once."""
    target_kl: float | None = None


class OnPolicy(Algorithm, type=None):
    """A stochastic policy and a value function. A subclass defines `policy_loss`."""

    rollout_steps: PositiveInt = 2048
    """Steps that are learned from together, summed over all environments."""
    distribution: Continuous = Normal()
    """For Box actions: "normal", "squashed_normal", "beta" or a component."""
    shared_value: bool = False
    """The value function uses the policy's hidden layers. Else it has its own copy of them."""
    advantages: Advantages = GAE()
    """How advantages and value targets are estimated."""
    normalize_advantages: bool = False
    """Give the advantages of each batch zero mean and unit variance."""
    normalize_rewards: bool = False
    """Divide rewards by the running deviation of the discounted return, and clip them to 10."""
    value_weight: NonNegativeFloat = 0.5
    """The weight of the value function's squared error."""
    entropy_bonus: NonNegativeSchedule = Constant(value=0)
    """The weight of the policy's entropy: a number or a schedule."""
    sequence_steps: SequenceSteps = 16
    """For a recurrent network, how many steps the gradient flows back through."""

    def passes(self) -> Passes:
        """How a rollout is gone through."""
        return Passes()

    def policy_loss(
        self, log_prob: Tensor, batch: Batch, before: Assessment
    ) -> tuple[Tensor, Metrics]:
        """The loss [B] from the actions' log-probabilities, and any metrics."""
        raise NotImplementedError

    def value_loss(self, value: Tensor, before: Assessment) -> Tensor:
        """The loss [B] of the value function."""
        error = value - before.value_target
        return error * error

    @graph_fn
    def loss(self, batch: Batch) -> tuple[Tensor, tuple[Metrics, Tensor]]:
        before, distribution = batch.assessment, self.online.policy.distribution
        assert before is not None
        parameters, value = self.online(batch.observation, batch.mask)
        log_prob = distribution.log_prob(parameters, batch.action)
        policy_losses, metrics = self.policy_loss(log_prob, batch, before)
        policy_loss, value_loss = (
            batch.mean(policy_losses),
            batch.mean(self.value_loss(value, before)),
        )
        loss = policy_loss + self.value_weight * value_loss
        if self.entropy_bonus.is_zero():
            entropy = batch.mean(distribution.entropy(map_leaves(ops.stop_gradient, parameters)))
        else:
            entropy = batch.mean(distribution.entropy(parameters))
            loss = loss - self.entropy_bonus.now() * entropy
        terms = {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss}
        return loss, (
            terms | metrics | {"entropy": entropy, "log_probs": log_prob, "values": value},
            None,
        )

    def assemble(self, space: AnySpace, branches: Branches) -> Component:
        self.return_statistics = Standardize()
        layers = default_network(space, _HIDDEN) if self.network is None else self.network
        own = None if self.shared_value else Features(layers=layers)
        return ActorCritic(policy=Policy.of(layers, branches, self.distribution), value_network=own)

    def choose(self, observation: Tree, mask: Tensor | None) -> Tensor:
        return self.online.policy.act(observation, mask)

    def bystander(self) -> Features | None:
        return self.online.value_network

    def questions(self) -> dict[str, tuple[AnySpace, ...]]:
        return {"state_value": ()}

    def state_value(self, observation: Tree) -> Tensor:
        """The value function's estimates [B]."""
        return self.online.value(observation)

    def assess(
        self, states: States, observation: Tree, mask: Tensor, action: Tensor, following: Tree
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For stored steps: the actions' log-probabilities, and the values before and after."""
        (parameters, value), states = with_episode_state(
            states, self.online, self.after_memory(observation), mask
        )
        next_value, _ = with_episode_state(states, self.state_value, self.after_memory(following))
        return self.online.policy.distribution.log_prob(parameters, action), value, next_value

    def estimate(self, steps: Trajectories, running_returns: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages and value targets of a rollout."""
        if self.normalize_rewards:
            self.return_statistics(running_returns)
            steps = steps._replace(reward=self.return_statistics.scaled("", steps.reward))
        return self.advantages(steps)

    def build_learning(self, builder: Builder, batch: Batch) -> None:
        number, seen = unbounded(()), batch.observation
        _, states = builder.graph.entry_points["collect/act"].outputs
        self.state_spaces = {path: ranked.space for path, ranked in states.items()}
        builder.add("assess", EntryPoint(self.assess, ({}, seen, batch.mask, batch.action, seen)))
        steps = Trajectories(number, number, number, number, Discrete(1), number)
        builder.add("estimate", EntryPoint(self.estimate, (steps, number), "collect"))
        assessment = Assessment(number, number, number, number)
        super().build_learning(builder, batch._replace(assessment=assessment))
        if self.passes().target_kl is not None and "approx_kl" not in self.metric_names:
            raise BuildError('a KL stop needs "approx_kl" among the metrics of policy_loss')
