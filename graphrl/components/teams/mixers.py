"""Mixers: the team's value from the values that its agents chose."""

from typing import Literal

from graphrl import ops
from graphrl.components.layers.activations import activate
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
        self.second_bias = perceptron([self.units], 1)

    @graph_fn
    def __call__(self, chosen: Tensor, state: Tensor) -> Tensor:
        first = self.positive(ops.reshape(self.first_weights(state), (*chosen.shape, self.units)))
        hidden = activate("elu", ops.sum(chosen[..., None] * first, 1) + self.first_bias(state))
        second = self.positive(self.second_weights(state))
        return ops.sum(hidden * second, 1) + self.second_bias(state)[:, 0]

    def positive(self, raw: Tensor) -> Tensor:
        """Non-negative weights for a layer's inputs, which lie along axis 1.

        With softmax they sum to 1, so the mixer cannot amplify its agents' overestimates.
        """
        if self.weights == "abs":
            return ops.abs(raw)
        powers = ops.exp(raw - ops.max(ops.stop_gradient(raw), 1, True))
        return powers / ops.sum(powers, 1, True)
