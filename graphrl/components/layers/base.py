"""What layers and preprocessors have in common."""

import math
from collections.abc import Callable
from typing import Literal

from graphrl import ops, spaces
from graphrl.errors import BuildError
from graphrl.graph import Component
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace
from graphrl.spec import Spec
from graphrl.tree import Tree

Expectation = Literal["anything", "vector", "image"]


class Layer(Component, type=None):
    """One step of a network or of preprocessing: a component that is called with one argument."""

    @classmethod
    def accepts(cls, candidate: type[Spec]) -> bool:
        # A user's plain component serves as a layer too, if it can be called.
        bases = [base for base in candidate.__mro__ if base.__module__.startswith("graphrl.")]
        plain = bases[0].__module__.startswith(
            ("graphrl.graph.", "graphrl.execution.")
        ) and "__call__" in dir(candidate)
        return issubclass(candidate, cls) or (cls is Layer and plain)

    def __call__(self, inputs: Tree) -> Tree:
        raise NotImplementedError

    def expects(self) -> Expectation:
        """The form that a network puts this layer's input in: a float vector, or a float image."""
        return "anything"

    def keeps_episode_state(self) -> bool:
        """Whether the output depends on earlier steps of the episode."""
        return False

    def split_at_memory(self) -> tuple[list["Layer"], list["Layer"]]:
        """As a preprocessor: the parts that run before an observation is stored, and after."""
        return [self], []


def as_layer(component: Component) -> type[Layer]:
    """The class to take a layer's traits from, since a plain component has none."""
    return type(component) if isinstance(component, Layer) else Layer


class LeafLayer(Layer, type=None):
    """A layer that treats each leaf of its input separately."""

    def create_variables(self, inputs: AnySpace) -> None:
        self.spaces = spaces.leaves(inputs)


def leading_shape(x: Tensor, rank: int) -> tuple[int, ...]:
    """The batch and time axes of a tensor whose members have that rank."""
    return tuple(x.shape[: x.ndim - rank])


def fold_leading(function: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """Apply a function that takes one batch axis to a tensor with any leading axes."""
    if x.ndim == rank + 1:
        return function(x)
    leading = leading_shape(x, rank)
    result = function(ops.reshape(x, (math.prod(leading), *x.shape[len(leading) :])))
    return ops.reshape(result, (*leading, *result.shape[1:]))


def array_shape(space: AnySpace, ranks: range, what: str) -> tuple[int, ...]:
    """The shape of a space that must be a single array of one of these ranks."""
    if space.shape is None:
        raise BuildError(f"it needs {what}; use a per_key layer to choose one from the container")
    if len(space.shape) not in ranks:
        raise BuildError(f"it needs {what}")
    return space.shape
