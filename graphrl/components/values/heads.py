"""Output layers: from features to a value, or several, for each action."""

from typing import Any

import numpy as np

from graphrl import ops
from graphrl.components.batches import in_order
from graphrl.components.fields import InRewardUnits, unscaled
from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import Features, Sequential
from graphrl.components.layers.dense import Dense, NoisyDense
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box
from graphrl.tree import Tree


def dueling(state_value: Tensor, advantage: Tensor, real: Tensor | None) -> Tensor:
    """V + A - mean(A) along the actions, which are axis 2 (Wang et al. 2016).

    `real` gives each action's share of that mean, where some are only padding.
    """
    if real is None:
        return advantage + (state_value - ops.mean(advantage, 2, keepdims=True))
    return advantage + (state_value - ops.sum(advantage * real, 2, keepdims=True))


class ActionHead(Component, type=None):
    """Features [B, F] to [B, K, A], or to [B, K, A, N] if there are `atoms`."""

    sizes: list[int]
    """The number of actions in each branch."""
    hidden: list[Layer] = []
    dueling: bool = False
    noise: float | None = None
    """The initial sigma of the output layers, if they are noisy."""
    atoms: int | None = None
    in_reward_units: InRewardUnits = unscaled

    def create_variables(self, features: Box) -> None:
        self.shape = (len(self.sizes), max(self.sizes), *([self.atoms] if self.atoms else []))
        self.actions = self._stream(len(self.sizes) * max(self.sizes))
        if self.dueling:
            self.state = self._stream(1)
            sizes = np.array(self.sizes)[:, None]
            shares = ((np.arange(sizes.max()) < sizes) / sizes).astype(np.float32)
            self.shares = None if shares.all() else shares[..., None] if self.atoms else shares

    def _stream(self, outputs: int) -> Sequential:
        units = outputs * (self.atoms or 1)
        last = (
            Dense(units=units) if self.noise is None else NoisyDense(units=units, sigma=self.noise)
        )
        return Sequential(layers=[*self.hidden, last]).clone()

    @graph_fn
    def __call__(self, features: Tensor) -> Tensor:
        values = ops.reshape(self.actions(features), (-1, *self.shape))
        if self.dueling:
            state_value = ops.reshape(self.state(features), (-1, 1, 1, *self.shape[2:]))
            shares = None if self.shares is None else ops.constant(self.shares)
            values = dueling(state_value, values, shares)
        return self.in_reward_units(values)


class QNetwork(Component, type=None):
    """The hidden layers that give features, and the head that gives values from them."""

    network: Features
    head: Any

    def features(self, observation: Tree) -> Tensor:
        """A row of features for each sample, from observations or windows of them."""
        return in_order(self.network, observation)


class QuantileHead(Component, type=None):
    """Features [B, F] and levels [B, N] to quantiles [B, K, A, N] (Dabney et al. 2018b)."""

    output: ActionHead
    cosines: int

    def create_variables(self, features: Box, levels: Box) -> None:
        self.embedding = Dense(units=features.shape[-1], activation="relu")
        self.frequencies = (np.pi * np.arange(1, self.cosines + 1)).astype(np.float32)

    @graph_fn
    def __call__(self, features: Tensor, levels: Tensor) -> Tensor:
        batch, count = levels.shape
        cosines = ops.cos(ops.reshape(levels, (-1, 1)) * ops.constant(self.frequencies))
        mixed = features[:, None] * ops.reshape(self.embedding(cosines), (batch, count, -1))
        values = self.output(ops.reshape(mixed, (batch * count, -1)))
        return ops.transpose(ops.reshape(values, (batch, count, *values.shape[1:])), (0, 2, 3, 1))
