"""Preprocessors that rearrange values. Shapes and axes leave out the batch and time ranks."""

from graphrl import ops
from graphrl.components.layers.base import Layer, LeafLayer, leading_shape
from graphrl.components.layers.encoding import Indicators, is_categorical
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace


class _Rearrangement(LeafLayer, type=None):
    """Categorical leaves pass unchanged, so that they are still known as such afterwards."""

    @graph_fn(per_leaf=True)
    def __call__(self, key: str, x: Tensor) -> Tensor:
        space = self.spaces[key]
        return (
            x
            if is_categorical(space)
            else self.arrange(x, leading_shape(x, len(space.shape or ())))
        )

    def arrange(self, x: Tensor, leading: tuple[int, ...]) -> Tensor:
        raise NotImplementedError


class Reshape(_Rearrangement):
    """Each leaf in another shape."""

    shape: list[int]
    """The new shape. One size may be -1."""

    def arrange(self, x: Tensor, leading: tuple[int, ...]) -> Tensor:
        return ops.reshape(x, (*leading, *self.shape))


class Flatten(_Rearrangement):
    """Each leaf as a vector of its own dtype."""

    def arrange(self, x: Tensor, leading: tuple[int, ...]) -> Tensor:
        return ops.reshape(x, (*leading, -1))


class Transpose(_Rearrangement):
    """Each leaf with its axes in another order."""

    axes: list[int]
    """For each axis of the result, the axis of the input."""

    def arrange(self, x: Tensor, leading: tuple[int, ...]) -> Tensor:
        count = len(leading)
        return ops.transpose(
            x, (*range(count), *(range(count, x.ndim)[axis] for axis in self.axes))
        )


class OneHot(LeafLayer):
    """Discrete and MultiDiscrete leaves as float vectors of indicators. Others pass unchanged."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.indicators = {k: Indicators(s) for k, s in self.spaces.items() if is_categorical(s)}

    @graph_fn(per_leaf=True)
    def __call__(self, key: str, x: Tensor) -> Tensor:
        return ops.cast(self.indicators[key](x), "float32") if key in self.indicators else x

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [], [self]
