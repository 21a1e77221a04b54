"""The distribution over a whole action space."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from graphrl import ops
from graphrl.components.policies.continuous import Continuous
from graphrl.components.policies.distributions import Bernoulli, Categorical, Distribution
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Branches, MultiBinary
from graphrl.tree import Tree


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum of one tensor or more."""
    return functools.reduce(operator.add, terms)


def joined(tensors: list[Tensor]) -> Tree:
    """Tensors [B, any] side by side; None if there are none."""
    if len(tensors) < 2:
        return tensors[0] if tensors else None
    return ops.concat([ops.cast(x, "float32") for x in tensors])


def by_branch(leaves: list[Tensor]) -> Tensor:
    """A number for each choice [B, K, A], from those of each discrete leaf, padded with zeros."""
    most = max(x.shape[2] for x in leaves)
    return ops.concat(
        [ops.concat([x, ops.zeros((*x.shape[:2], most - x.shape[2]))]) for x in leaves], 1
    )


class Product(Distribution, type=None):
    """An independent distribution for each leaf. Its parameters are a list of theirs."""

    branches: Branches
    parts: list[Distribution]

    @classmethod
    def over(cls, branches: Branches, continuous: Continuous) -> "Product":
        """Categorical for choices, Bernoulli for flags, and `continuous` for each Box."""
        if continuous.needs_bounds:
            branches.check_bounded(f"a {continuous.type_name} distribution")
        parts: list[Distribution] = []
        for space, _, rows in branches.parts:
            kind = Bernoulli if isinstance(space, MultiBinary) else Categorical
            parts.append(kind(sizes=branches.sizes[rows].tolist()) if rows else continuous.clone())
        return cls(branches=branches, parts=parts)

    def _widths(self) -> list[int]:
        pairs = zip(self.parts, self.branches.parts, strict=True)
        return [part.outputs(leaf.columns.stop - leaf.columns.start) for part, leaf in pairs]

    def outputs(self, elements: int = 0) -> int:
        return sum(self._widths())

    def create_variables(self, *spaces: Any) -> None:
        self.widths = self._widths()

    @graph_fn
    def __call__(self, outputs: Tensor, mask: Tensor | None = None) -> list[Tree]:
        if len(self.parts) == 1:
            return [self.parts[0](outputs, mask)]
        parameters, end = [], 0
        for part, leaf, width in zip(self.parts, self.branches.parts, self.widths, strict=True):
            legal = None
            if mask is not None and isinstance(part, Categorical):
                legal = mask[:, leaf.branches, : max(part.sizes)]
            parameters.append(part(outputs[:, end : (end := end + width)], legal))
        return parameters

    def split(self, action: Tensor) -> list[Tensor]:
        """Each leaf's columns."""
        if len(self.parts) == 1:
            return [action]
        return [action[:, leaf.columns] for leaf in self.branches.parts]

    def _each(self, method: str, *arguments: list[Tree]) -> list[Tensor]:
        rows = zip(self.parts, *arguments, strict=True)
        return [getattr(part, method)(*own) for part, *own in rows]

    def _action(self, leaves: list[Tensor]) -> Tensor:
        return ops.concat(leaves) if self.branches.is_discrete and leaves[1:] else joined(leaves)

    @graph_fn
    def sample(self, parameters: list[Tree]) -> Tensor:
        return self._action(self._each("sample", parameters))

    @graph_fn
    def greedy(self, parameters: list[Tree]) -> Tensor:
        return self._action(self._each("greedy", parameters))

    @graph_fn
    def log_prob(self, parameters: list[Tree], action: Tensor) -> Tensor:
        return total(self._each("log_prob", parameters, self.split(action)))

    @graph_fn
    def entropy(self, parameters: list[Tree]) -> Tensor:
        return total(self._each("entropy", parameters))

    @graph_fn
    def kl(self, parameters: list[Tree], other: list[Tree]) -> Tensor:
        return total(self._each("kl", parameters, other))
