"""A stochastic policy and a value for each agent of a team.

Output layers and distributions come in *groups*: one for all agents, whose rows are then B * n,
or one for each agent.
"""

import functools
from collections.abc import Sequence

from graphrl import ops
from graphrl.components.actions import restricts
from graphrl.components.batches import Windows, in_order
from graphrl.components.fields import InRewardUnits
from graphrl.components.layers.base import Layer
from graphrl.components.layers.dense import Dense
from graphrl.components.policies.continuous import Continuous
from graphrl.components.policies.distributions import Distribution
from graphrl.components.policies.networks import Policy, value_layer
from graphrl.components.policies.product import Product, by_branch, joined
from graphrl.components.teams.layers import AgentLayers
from graphrl.graph import Component, graph_fn, is_sampling
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Branches
from graphrl.spaces.team_codec import Place, places_of_agents
from graphrl.tree import Tree


def presence(observation: Tree) -> Tensor:
    """1 for each agent that is present [B, n] in observations or a rollout's windows, else 0."""
    steps = observation.observations if isinstance(observation, Windows) else observation
    return ops.cast(ops.reshape(steps["alive"], (-1, steps["alive"].shape[-1])), "float32")


def _by_group(x: Tensor, groups: int) -> list[Tensor]:
    """The rows of each group, from [B, n, ...]."""
    if groups == 1:
        return [ops.reshape(x, (-1, *x.shape[2:]))]
    return [x[:, i] for i in range(groups)]


def _by_agent(groups: Sequence[Tensor], agents: int) -> Tensor:
    """[B, n], from a number for each row of each group."""
    return ops.reshape(groups[0], (-1, agents)) if len(groups) == 1 else ops.stack(groups, 1)


def _own_mask(mask: Tensor | None, place: Place) -> Tensor | None:
    if mask is None or not restricts(mask) or not place.branches.real.size:
        return None
    return mask[:, place.rows, : place.branches.shape[1]]


class TeamDistribution(Distribution, type=None):
    """Agents that draw independently. Log-probabilities and entropies are by agent [B, n].

    Its parameters are a list of those of the groups.
    """

    branches: Branches
    groups: list[Product]

    @functools.cached_property
    def places(self) -> list[Place]:
        """Each agent's part of the actions and masks."""
        return places_of_agents(self.branches)

    def _action(self, groups: list[Tensor]) -> Tensor:
        if len(groups) == 1:
            return ops.reshape(groups[0], (-1, self.branches.width))
        return ops.concat(groups) if self.branches.is_discrete else joined(groups)

    def _each(self, method: str, *arguments: list[Tree]) -> list[Tensor]:
        rows = zip(self.groups, *arguments, strict=True)
        return [getattr(group, method)(*own) for group, *own in rows]

    def sample(self, parameters: list[Tree]) -> Tensor:
        return self._action(self._each("sample", parameters))

    def greedy(self, parameters: list[Tree]) -> Tensor:
        return self._action(self._each("greedy", parameters))

    def log_prob(self, parameters: list[Tree], action: Tensor) -> Tensor:
        if len(self.groups) == 1:
            actions = [ops.reshape(action, (-1, self.groups[0].branches.width))]
        else:
            actions = [action[:, place.columns] for place in self.places]
        return _by_agent(self._each("log_prob", parameters, actions), len(self.places))

    def entropy(self, parameters: list[Tree]) -> Tensor:
        return _by_agent(self._each("entropy", parameters), len(self.places))


class TeamPolicy(Component, type=None):
    """Each agent's policy, from its own observation."""

    network: AgentLayers
    heads: list[Policy]
    """The output layer and the distribution of each group."""
    distribution: TeamDistribution

    @classmethod
    def of(
        cls, layers: list[Layer], branches: Branches, continuous: Continuous, shared: bool
    ) -> "TeamPolicy":
        """With `shared` layers, agents also share a head if they all have one action space."""
        own = [place.branches for place in places_of_agents(branches)]
        is_one_group = shared and all(x.space == own[0].space for x in own)
        heads = [Policy.of([], x, continuous) for x in (own[:1] if is_one_group else own)]
        distribution = TeamDistribution(branches=branches, groups=[x.distribution for x in heads])
        network = AgentLayers.of(layers, len(own), shared)
        return cls(network=network, heads=heads, distribution=distribution)

    @property
    def places(self) -> list[Place]:
        """Each agent's part of the actions and masks."""
        return self.distribution.places

    def _masks(self, mask: Tensor | None) -> list[Tensor | None]:
        """That of each group."""
        if len(self.heads) > 1:
            return [_own_mask(mask, place) for place in self.places]
        own = self.places[0].branches
        return [ops.reshape(mask, (-1, *own.shape)) if restricts(mask) and own.real.size else None]

    def parameters(self, features: Tensor, mask: Tensor | None) -> list[Tree]:
        """Of the distributions, from the agents' features [B, n, H]."""
        groups = zip(
            self.heads, _by_group(features, len(self.heads)), self._masks(mask), strict=True
        )
        return [head(x, legal) for head, x, legal in groups]

    def __call__(self, observation: Tree, mask: Tensor | None) -> list[Tree]:
        """The same for observations or windows of them."""
        return self.parameters(in_order(self.network, observation), mask)

    def head_of(self, agent: int) -> Policy:
        """The head that an agent uses."""
        return self.heads[agent % len(self.heads)]

    def of_agent(self, agent: int, observation: Tree, mask: Tensor | None) -> Tree:
        """The parameters of one agent's distribution alone."""
        features = in_order(functools.partial(self.network.of_agent, agent), observation)
        return self.head_of(agent)(features, _own_mask(mask, self.places[agent]))

    def act(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """A draw while sampling, and else the greedy actions."""
        choose = self.distribution.sample if is_sampling() else self.distribution.greedy
        return choose(self(observation, mask))

    def probabilities(self, observation: Tree, mask: Tensor | None) -> Tensor:
        """Of each choice of the discrete actions [B, K, A]."""
        features = self.network(observation)
        return by_branch(
            [
                self.head_of(agent).probabilities(features[:, agent], _own_mask(mask, place))
                for agent, place in enumerate(self.places)
                if place.branches.real.size
            ]
        )

    def value_functions(self) -> dict[str, tuple[AnySpace, ...]]:
        """Its part of an algorithm's `value_functions`."""
        masks = self.distribution.branches.mask_space()
        return {} if masks is None else {"action_probabilities": (masks,)}


class TeamActorCritic(Component, type=None):
    """The agents' policies and values. Without a `value_network`, the policies' features serve."""

    policy: TeamPolicy
    value_network: Layer | None
    """Gives features for each agent [B, n, H], or once for the whole team [B, 1, H]."""
    value_outputs: list[Dense]
    """That of each group."""
    in_reward_units: InRewardUnits

    @classmethod
    def of(
        cls,
        policy: TeamPolicy,
        value_network: Layer | None,
        groups: int,
        in_reward_units: InRewardUnits,
    ) -> "TeamActorCritic":
        """With so many output layers for the values."""
        outputs = [value_layer() for _ in range(groups)]
        return cls(
            policy=policy,
            value_network=value_network,
            value_outputs=outputs,
            in_reward_units=in_reward_units,
        )

    def __call__(self, observation: Tree, mask: Tensor | None) -> tuple[list[Tree], Tensor]:
        """The distributions' parameters, and the values [B, n]."""
        if self.value_network is not None:
            return self.policy(observation, mask), self.value(observation)
        features = in_order(self.policy.network, observation)
        return self.policy.parameters(features, mask), self.values(features)

    def value(self, observation: Tree) -> Tensor:
        """The values [B, n] alone."""
        return self.values(in_order(self.value_network or self.policy.network, observation))

    @graph_fn
    def values(self, features: Tensor) -> Tensor:
        """[B, n], from features."""
        (batch, columns, _), outputs = features.shape, self.value_outputs
        pairs = zip(outputs, _by_group(features, len(outputs)), strict=True)
        values = _by_agent([output(x)[:, 0] for output, x in pairs], columns)
        return self.in_reward_units(values) + ops.zeros((batch, len(self.policy.places)))
