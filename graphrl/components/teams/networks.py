"""The networks of a team's agents."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphrl import ops
from graphrl.components.batches import in_order
from graphrl.components.layers.base import Layer, as_layer, fold_leading
from graphrl.components.layers.containers import Features, Sequential
from graphrl.components.layers.dense import Dense
from graphrl.components.layers.encoding import is_vector
from graphrl.components.values.heads import ActionHead, QNetwork
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict, space_tree, unbounded
from graphrl.tree import Tree


class AgentValues(NamedTuple):
    """What the agents make of a batch of observations. Those of absent agents are zero."""

    q: Tensor
    """[B, n, A]"""
    hidden: Tensor
    """[B, n, H]"""
    alive: Tensor
    """[B, n], as 1 or 0."""
    state: Tensor
    """The global state, or else the joined observations [B, S]."""


def perceptron(hidden: list[int], outputs: int) -> Sequential:
    """Dense layers with ReLU between them."""
    layers: list[Layer] = [Dense(units=units, activation="relu") for units in hidden]
    return Sequential(layers=[*layers, Dense(units=outputs)])


def own_space(observation: AnySpace) -> AnySpace:
    """The space of one agent's part of a team's observation."""
    stacked = space_tree(observation)["agents"]
    return unbounded(stacked.shape[1:], stacked.dtype)


def each_agent(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of batches to [B, n, ...], all agents in one pass."""
    return fold_leading(function, x, x.ndim - 2)


@functools.lru_cache(8)
def _ids(batch: int, count: int) -> np.ndarray:
    return np.tile(np.eye(count, dtype=np.float32), (batch, 1, 1))


def with_ids(x: Tensor) -> Tensor:
    """[B, n, F] with each agent's one-hot index appended."""
    return ops.concat([x, ops.constant(_ids(*x.shape[:2]))])


class EachAgent(Layer, type=None):
    """Preprocesses each agent's own observation."""

    steps: Sequential

    @graph_fn
    def __call__(self, inputs: Tree) -> Tree:
        return inputs | {"agents": each_agent(self.steps, inputs["agents"])}

    def keeps_episode_state(self) -> bool:
        return self.steps.keeps_episode_state()

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        early, late = (
            [EachAgent(steps=Sequential(layers=half))] if half else []
            for half in self.steps.split_at_memory()
        )
        return [*early], [*late]


class AgentNetworks(Component, type=None):
    """Observations, or windows of them, to the agents' values."""

    def __call__(self, observation: Tree) -> AgentValues:
        return AgentValues(*in_order(self.step, observation))

    @graph_fn
    def step(self, observation: Tree) -> tuple[Tensor, ...]:
        """The fields of a `AgentValues`, for rows of observations."""
        q, hidden = self.values(observation["agents"])
        state, alive = self.context(observation)
        return q * alive[..., None], hidden * alive[..., None], alive, state

    def context(self, observation: Tree) -> tuple[Tensor, Tensor]:
        """The state, and who is present."""
        state = self.encode_state(observation.get("state", observation["agents"]))
        return state, ops.cast(observation["alive"], "float32")

    def create_variables(self, observation: Dict) -> None:
        self.encode_state = Features(layers=[])

    def values(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Action values [B, n, A] and hidden features [B, n, H]."""
        raise NotImplementedError


class OneForAll(Component, type=None):
    """Hidden layers for all agents, which are told each one's index before the first dense one."""

    image_layers: Features
    network: Features

    @staticmethod
    def halves(layers: list[Layer]) -> tuple[Features, Features]:
        """The layers before the index joins, and those after."""
        forms = [as_layer(layer).expects(layer) for layer in layers]
        cut = forms.index("vector") if "vector" in forms else len(layers)
        return Features(layers=layers[:cut]), Features(layers=layers[cut:])

    def create_variables(self, observation: Dict) -> None:
        self.encodes = bool(self.image_layers.layers) or not is_vector(own_space(observation))

    def hidden(self, seen: Tensor) -> Tensor:
        """Each agent's features [B, n, H]."""
        features = each_agent(self.image_layers, seen) if self.encodes else seen
        return each_agent(self.network, with_ids(features))


class SharedNetwork(AgentNetworks, OneForAll, type=None):
    """One network for all agents."""

    head: ActionHead

    @classmethod
    def of(cls, layers: list[Layer], head: ActionHead) -> "SharedNetwork":
        image_layers, network = cls.halves(layers)
        head.sizes = [max(head.sizes)]
        return cls(image_layers=image_layers, network=network, head=head)

    def create_variables(self, observation: Dict) -> None:
        AgentNetworks.create_variables(self, observation)
        OneForAll.create_variables(self, observation)

    def values(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.hidden(seen)
        return each_agent(lambda x: self.head(x)[:, 0], hidden), hidden


class SeparateNetworks(AgentNetworks, type=None):
    """A network for each agent."""

    members: list[QNetwork]

    @classmethod
    def of(cls, layers: list[Layer], head: ActionHead) -> "SeparateNetworks":
        def member(size: int) -> QNetwork:
            own = head.clone()
            own.sizes = [size]
            return QNetwork(network=Features(layers=layers), head=own).clone()

        return cls(members=[member(size) for size in head.sizes])

    def values(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        hidden = [member.network(seen[:, i]) for i, member in enumerate(self.members)]
        values = [member.head(x) for member, x in zip(self.members, hidden, strict=True)]
        most = max(q.shape[-1] for q in values)
        padded = [
            q
            if q.shape[-1] == most
            else ops.concat([q, ops.zeros((*q.shape[:2], most - q.shape[-1]))])
            for q in values
        ]
        return ops.concat(padded, 1), ops.stack(hidden, 1)
