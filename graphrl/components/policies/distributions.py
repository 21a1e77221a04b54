"""Distributions over one leaf of an action space, and the two for discrete leaves."""

from typing import Any

import numpy as np

from graphrl import ops
from graphrl.components.actions import restricts
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.tree import Tree

RULED_OUT = -1e9
"""The logit of an illegal action. Unlike minus infinity, it leaves no NaN in an entropy."""


class Distribution(Component, type=None):
    """Independent elements [B, n], encoded as `Branches` does. Sums over them are [B].

    Calling it turns a network's outputs into the `parameters` that its other methods take.
    """

    def outputs(self, elements: int) -> int:
        """How many numbers it needs from the network."""
        raise NotImplementedError

    def __call__(self, outputs: Tensor, mask: Tensor | None = None) -> Tree:
        raise NotImplementedError

    def sample(self, parameters: Tree) -> Tensor:
        """A fresh draw."""
        raise NotImplementedError

    def greedy(self, parameters: Tree) -> Tensor:
        """The action that evaluation takes."""
        raise NotImplementedError

    def log_prob(self, parameters: Tree, action: Tensor) -> Tensor:
        """The log-probability, or log-density, of an action."""
        raise NotImplementedError

    def entropy(self, parameters: Tree) -> Tensor:
        """The entropy, in nats."""
        raise NotImplementedError

    def kl(self, parameters: Tree, other: Tree) -> Tensor:
        """The Kullback-Leibler divergence KL(parameters || other)."""
        raise NotImplementedError


class Categorical(Distribution, type=None):
    """A choice in each branch, among those that the mask allows. Parameters: logits [B, K, A]."""

    sizes: list[int]

    def create_variables(self, *spaces: Any) -> None:
        real = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        self.shape, self.real = real.shape, None if real.all() else real

    def outputs(self, elements: int) -> int:
        return elements * max(self.sizes)

    def logits(self, outputs: Tensor) -> Tensor:
        """The logits before masking."""
        return ops.reshape(outputs, (-1, *self.shape))

    @graph_fn
    def __call__(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None and self.real is not None:
            mask = ops.constant(self.real)
        logits = self.logits(outputs)
        return ops.where(mask, logits, RULED_OUT) if restricts(mask) else logits

    def sample(self, parameters: Tensor) -> Tensor:
        return ops.argmax(parameters + ops.random_gumbel(parameters.shape))

    def greedy(self, parameters: Tensor) -> Tensor:
        return ops.argmax(parameters)

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        return ops.sum(ops.pick(ops.log_softmax(parameters), ops.cast(action, "int64")), 1)

    def entropy(self, parameters: Tensor) -> Tensor:
        log_probs = ops.log_softmax(parameters)
        return -ops.sum(ops.exp(log_probs) * log_probs, (1, 2))

    def kl(self, parameters: Tensor, other: Tensor) -> Tensor:
        log_probs = ops.log_softmax(parameters)
        return ops.sum(ops.exp(log_probs) * (log_probs - ops.log_softmax(other)), (1, 2))

    def largest_entropy(self, parameters: Tensor) -> Tensor:
        """That of a uniform choice among the legal actions."""
        return ops.sum(ops.log(ops.sum(ops.cast(parameters > RULED_OUT, "float32"), 2)), 1)


class Bernoulli(Categorical, type=None):
    """A flag for each element, from one logit each."""

    def outputs(self, elements: int) -> int:
        return elements

    def logits(self, outputs: Tensor) -> Tensor:
        return ops.stack([ops.zeros(outputs.shape), outputs], 2)
