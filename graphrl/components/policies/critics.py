"""Critics that value the actions of a policy, several in one batched pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrl import ops
from graphrl.components.batches import in_order
from graphrl.components.fields import InRewardUnits, unscaled
from graphrl.components.layers.activations import activate
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import Features
from graphrl.components.layers.dense import Dense
from graphrl.components.layers.initializers import initializer
from graphrl.components.policies.product import by_branch, joined
from graphrl.graph import Component, Variable, graph_fn, in_precision
from graphrl.graph.frame import stacked
from graphrl.ops import Tensor
from graphrl.spaces import Box, Branches
from graphrl.tree import Tree


class CriticAction(NamedTuple):
    """An action as critics take it. Either half is None if the action space has no such part."""

    continuous: Tensor | None
    """[B, C]"""
    probabilities: Tensor | None
    """[B, D]: of each choice of each branch, leaf after leaf."""


class StackedDense(Component, type=None):
    """Several independent copies of a dense layer, over inputs [copies, B, F]."""

    like: Dense
    copies: int
    is_hidden: bool = False

    def create_variables(self, inputs: Box) -> None:
        like, start = self.like, initializer(self.like.initializer, self.like.initial_gain)
        self.kernel = Variable(
            (self.copies, inputs.shape[-1], like.units),
            lambda shape, rng: np.stack([start(shape[1:], rng) for _ in range(self.copies)]),
        )
        self.bias = Variable((self.copies, 1, like.units))

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        kernel, bias = self.kernel.value, self.bias.value
        if (count := inputs.shape[0]) < self.copies:
            kernel, bias = kernel[:count], bias[:count]
        if self.is_hidden:
            outputs = in_precision(ops.stacked_linear, inputs, kernel, bias)
        else:
            outputs = ops.stacked_linear(inputs, kernel, bias)
        return stacked(activate(self.like.activation, outputs))


class StackedLayer(Component, type=None):
    """The same for any other layer, whose copies run one after another."""

    copies: list[Layer]

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        return stacked(ops.stack([self.copies[i](inputs[i]) for i in range(inputs.shape[0])]))


class Critics(Component, type=None):
    """Action values. Continuous actions join the input, and each choice has an output of its own.

    With several branches, an action's value is the mean of its choices' outputs.
    """

    encoder: Features
    """The copies share this."""
    layers: list[StackedDense | StackedLayer]
    copies: int
    branches: Branches
    quantiles: int | None = None
    """For Box actions: each critic gives so many along one more axis, in place of one value."""
    in_reward_units: InRewardUnits = unscaled

    @classmethod
    def of(
        cls,
        shared: list[Layer],
        hidden: Sequence[Layer],
        branches: Branches,
        copies: int = 2,
        quantiles: int | None = None,
        in_reward_units: InRewardUnits = unscaled,
    ) -> "Critics":
        """So many critics, each with its own `hidden` layers after the `shared` ones."""
        sizes = [branches.sizes[part.branches] for part in branches.parts if part.branches]
        output = Dense(units=quantiles or max(1, sum(int(len(x) * x.max()) for x in sizes)))
        layers = [
            StackedDense(like=layer, copies=copies, is_hidden=layer is not output)
            if type(layer) is Dense
            else StackedLayer(copies=[layer.clone() for _ in range(copies)])
            for layer in [*hidden, output]
        ]
        return cls(
            encoder=Features(layers=shared),
            layers=layers,
            copies=copies,
            branches=branches,
            quantiles=quantiles,
            in_reward_units=in_reward_units,
        )

    def features(self, observation: Tree) -> Tensor:
        """A row for each sample, from observations or windows of them."""
        return in_order(self.encoder, observation)

    def move(self, action: Tensor) -> CriticAction:
        """An encoded action, whose choices are certain."""
        continuous, probabilities = [], []
        for _, columns, rows in self.branches.parts:
            if rows is None:
                continuous.append(action[:, columns])
            else:
                flags = ops.one_hot(action[:, columns], int(self.branches.sizes[rows].max()))
                probabilities.append(ops.reshape(flags, (action.shape[0], -1)))
        return CriticAction(joined(continuous), joined(probabilities))

    @graph_fn
    def __call__(self, features: Tensor, action: CriticAction, copies: int | None = None) -> Tensor:
        """Each critic's expected value [copies, B]; with `copies`, of the first few alone."""
        x = self._outputs(features, action.continuous, copies)
        if action.probabilities is None:
            return x if self.quantiles else stacked(x[..., 0])
        return stacked(ops.sum(x * action.probabilities, 2) / self.branches.shape[0])

    def least_by_choice(self, features: Tensor) -> Tensor:
        """The lowest critic's value of each choice [B, K, A], if all actions are discrete."""
        least, leaves, end = -ops.max(-self._outputs(features, None), 0), [], 0
        for sizes in (self.branches.sizes[part.branches] for part in self.branches.parts):
            count, most = len(sizes), int(sizes.max())
            leaves.append(
                ops.reshape(least[:, end : (end := end + count * most)], (-1, count, most))
            )
        return by_branch(leaves)

    def _outputs(
        self, features: Tensor, continuous: Tensor | None, copies: int | None = None
    ) -> Tensor:
        inputs = features if continuous is None else ops.concat([features, continuous])
        x = stacked(ops.stack([inputs] * (copies or self.copies)))
        for layer in self.layers:
            x = layer(x)
        return stacked(self.in_reward_units(x))
