"""Networks that give a distribution over actions, and a state's value."""

from graphrl import ops
from graphrl.components.batches import in_order
from graphrl.components.fields import InRewardUnits, unscaled
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import Features
from graphrl.components.layers.dense import Dense
from graphrl.components.policies.continuous import Continuous
from graphrl.components.policies.distributions import Categorical
from graphrl.components.policies.product import Product, by_branch
from graphrl.graph import Component, is_sampling
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.tree import Tree

_FIRST_GAIN = 0.01
"""So that a policy starts out alike in all states (Andrychowicz et al. 2021)."""


def value_layer() -> Dense:
    """The output layer of a value function."""
    return Dense(units=1, initializer="orthogonal")


class Policy(Component, type=None):
    """Hidden layers, an output layer, and the distribution that its outputs describe."""

    network: Features
    output: Dense
    distribution: Product

    @classmethod
    def of(cls, layers: list[Layer], branches: Branches, continuous: Continuous) -> "Policy":
        """A policy for an action space, with its own copy of the layers."""
        distribution = Product.over(branches, continuous)
        output = Dense(
            units=distribution.outputs(), initializer="orthogonal", initial_gain=_FIRST_GAIN
        )
        return cls(
            network=Features(layers=layers).clone(), output=output, distribution=distribution
        )

    def __call__(self, observation: Tree, mask: Tensor | None) -> Tree:
        """The distribution's parameters, for observations or windows of them."""
        return self.distribution(self.output(in_order(self.network, observation)), mask)

    def act(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """A draw while sampling, and else the greedy action."""
        distribution = self.distribution
        choose = distribution.sample if is_sampling() else distribution.greedy
        return choose(self(observation, mask))

    def probabilities(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """Of each choice of the discrete actions [B, K, A]."""
        pairs = zip(self.distribution.parts, self(observation, mask), strict=True)
        logits = [parameters for part, parameters in pairs if isinstance(part, Categorical)]
        return by_branch([ops.exp(ops.log_softmax(x)) for x in logits])

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        """Its part of an algorithm's `value_functions`."""
        masks = self.distribution.branches.mask_space()
        return {} if masks is None else {"action_probabilities": (masks,)}


class DeterministicPolicy(Component, type=None):
    """Hidden layers and an output layer, whose tanh is the action. All actions are bounded."""

    network: Features
    output: Dense

    @classmethod
    def of(cls, layers: list[Layer], branches: Branches) -> "DeterministicPolicy":
        """A policy for an action space, with its own copy of the layers."""
        output = Dense(
            units=branches.width,
            activation="tanh",
            initializer="orthogonal",
            initial_gain=_FIRST_GAIN,
        )
        return cls(network=Features(layers=layers).clone(), output=output)

    def __call__(self, observation: Tree) -> Tensor:
        """Encoded actions, for observations or windows of them."""
        return self.output(in_order(self.network, observation))


class ActorCritic(Component, type=None):
    """A policy and a value function, whose hidden layers are the policy's unless it has its own."""

    policy: Policy
    value_network: Features | None
    value_output: Dense = value_layer()
    in_reward_units: InRewardUnits = unscaled

    def __call__(self, observation: Tree, mask: Tensor | None) -> tuple[Tree, Tensor]:
        """The distribution's parameters, and the values [B]."""
        policy = self.policy
        if self.value_network is not None:
            return policy(observation, mask), self.value(observation)
        features = in_order(policy.network, observation)
        return policy.distribution(policy.output(features), mask), self._value(features)

    def value(self, observation: Tree) -> Tensor:
        """The values [B] alone."""
        network = self.policy.network if self.value_network is None else self.value_network
        return self._value(in_order(network, observation))

    def _value(self, features: Tensor) -> Tensor:
        return self.in_reward_units(self.value_output(features)[:, 0])
