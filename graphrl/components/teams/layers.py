"""Hidden layers for a team's policies and value functions: observations to features [B, n, H]."""

import math

from graphrl import ops
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import Features
from graphrl.components.teams.networks import OneForAll
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, space_tree, unbounded
from graphrl.tree import Tree


class AgentLayers(Layer, type=None):
    """Gives each agent's features, from its own observation."""

    @staticmethod
    def of(layers: list[Layer], count: int, shared: bool) -> "AgentLayers":
        """One copy of the layers for all of so many agents, or one for each."""
        if not shared:
            return SeparateLayers(members=[Features(layers=layers).clone() for _ in range(count)])
        image_layers, network = SharedLayers.halves(layers)
        return SharedLayers(image_layers=image_layers, network=network).clone()

    def of_agent(self, agent: int, observation: Tree) -> Tensor:
        """One agent's features [B, H]."""
        return self(observation)[:, agent]

    def part_of(self, agent: int) -> Component:
        """What holds the weights that an agent uses."""
        return self


class SharedLayers(AgentLayers, OneForAll, type=None):
    """All agents in one batched pass."""

    @graph_fn
    def __call__(self, inputs: Tree) -> Tensor:
        return self.hidden(inputs["agents"])


class SeparateLayers(AgentLayers, type=None):
    """Each agent has its own weights."""

    members: list[Features]

    @graph_fn
    def __call__(self, inputs: Tree) -> Tensor:
        return ops.stack([self.of_agent(i, inputs) for i in range(len(self.members))], 1)

    def of_agent(self, agent: int, observation: Tree) -> Tensor:
        return self.members[agent](observation["agents"][:, agent])

    def part_of(self, agent: int) -> Component:
        return self.members[agent]


class StateLayers(Layer, type=None):
    """Features [B, 1, H] of the global state, or else of all agents' observations together."""

    network: Features

    @staticmethod
    def input_space(observation: AnySpace) -> AnySpace:
        """What the layers get. Vectors are joined; images stay a stack, as frames would."""
        parts = space_tree(observation)
        if "state" in parts:
            return parts["state"]
        stacked = parts["agents"]
        return stacked if stacked.shape[2:] else unbounded((math.prod(stacked.shape),))

    @graph_fn
    def __call__(self, inputs: Tree) -> Tensor:
        state = inputs.get("state", inputs["agents"])
        if "state" not in inputs and state.ndim <= 3:
            state = ops.reshape(state, (state.shape[0], -1))
        return self.network(state)[:, None]

    def keeps_episode_state(self) -> bool:
        return self.network.keeps_episode_state()
