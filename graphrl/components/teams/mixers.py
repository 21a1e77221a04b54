"""Mixers: the team's value from the values that its agents chose."""

from typing import Literal

import numpy as np

from graphrl import ops
from graphrl.components.layers.activations import activate
from graphrl.components.layers.containers import Sequential
from graphrl.components.layers.defaults import with_layer_norm
from graphrl.components.layers.dense import Dense
from graphrl.components.teams.networks import perceptron
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box


class SumMixer(Component, type=None):
    """VDN's sum (Sunehag et al. 2018)."""

    @graph_fn
    def __call__(self, chosen: Tensor, state: Tensor) -> Tensor:
        return ops.sum(chosen, 1)


class MonotonicMixer(Component, type=None):
    """QMIX's network, whose non-negative weights come from the state (Rashid et al. 2018)."""

    units: int
    hypernetwork_units: list[int]
    weights: Literal["softmax", "abs"] = "softmax"

    def create_variables(self, chosen: Box, state: Box) -> None:
        self.first_weights = perceptron(self.hypernetwork_units, chosen.shape[0] * self.units)
        self.first_bias = perceptron([], self.units)
        self.second_weights = perceptron(self.hypernetwork_units, self.units)
        if self.weights == "abs":
            self.second_bias = perceptron([self.units], 1)
            return
        # It carries most of the value. Layer norm bounds it in states beyond a time limit, which
        # are bootstrapped from but never trained on.
        hidden = [Dense(units=2 * self.units, activation="relu") for _ in range(2)]
        self.second_bias = Sequential(layers=[*with_layer_norm([*hidden]), Dense(units=1)])

    @graph_fn
    def __call__(self, chosen: Tensor, state: Tensor) -> Tensor:
        first = ops.reshape(self.first_weights(state), (*chosen.shape, self.units))
        second, bias = self.second_weights(state), self.first_bias(state)
        if self.weights == "abs":
            hidden = activate("elu", ops.sum(chosen[..., None] * ops.abs(first), 1) + bias)
            return ops.sum(hidden * ops.abs(second), 1) + self.second_bias(state)[:, 0]
        # The weights sum to those of VDN, so the mixer cannot amplify its agents' overestimates.
        mixed = ops.sum(chosen[..., None] * ops.softmax(first, 1), 1) * chosen.shape[1] + bias
        # Negative values flatten an ELU, and the agents then learn little. So half are linear.
        is_linear = ops.constant(np.arange(self.units) % 2 == 1)
        hidden = ops.where(is_linear, mixed, activate("elu", mixed))
        return ops.sum(hidden * ops.softmax(second, 1), 1) + self.second_bias(state)[:, 0]
