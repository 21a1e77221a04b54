"""Preprocessors that remember."""

from pydantic import PositiveFloat

from graphrl import ops, spaces
from graphrl.components.fields import Size
from graphrl.components.layers.base import LeafLayer
from graphrl.components.layers.encoding import Indicators, is_categorical
from graphrl.components.preprocessors.values import Elementwise
from graphrl.graph import EpisodeState, Variable, graph_fn, mode
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace

LARGEST_COUNTED = 1e16  # Sums of larger values' squares can overflow float32.


def merge_moments(
    mean: Variable, variance: Variable, share: Tensor, shift: Tensor, new_variance: Tensor
) -> None:
    """Take in new values, which are a `share` of all and lie `shift` higher (Chan et al. 1979)."""
    spread = new_variance + (1 - share) * shift * shift
    variance.assign(variance.value + share * (spread - variance.value))
    mean.assign(mean.value + share * shift)


def _push(stack: Tensor, newest: Tensor) -> tuple[Tensor, Tensor]:
    stack = ops.concat([stack[:, 1:], newest[:, None]], 1)
    return stack, stack


class FrameStack(LeafLayer):
    """The last few values of each leaf along a new first axis, oldest first.

    Before an episode's start there are zeros. Categorical leaves are stacked as indicators.
    """

    frames: Size = 4
    """How many to stack."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.indicators = {k: Indicators(s) for k, s in self.spaces.items() if is_categorical(s)}
        self.stacks = {
            key: EpisodeState((self.frames, len(self.indicators[key].values)), "bool")
            if key in self.indicators
            else EpisodeState((self.frames, *(space.shape or ())), spaces.graph_dtype(space).name)
            for key, space in self.spaces.items()
        }

    @graph_fn(per_leaf=True)
    def __call__(self, key: str, x: Tensor) -> Tensor:
        newest = self.indicators[key](x) if key in self.indicators else x
        return self.stacks[key].run(_push, newest)

    def keeps_episode_state(self) -> bool:
        return True


class Standardize(Elementwise):
    """Zero mean and unit variance, by the statistics of all that was seen while collecting.

    A value of 1e16 or more is too large for them, and counts as the mean.
    """

    limit: PositiveFloat = 10.0
    """Results are clipped to plus and minus this."""
    epsilon: PositiveFloat = 1e-8
    """Added to the variance."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        shapes = {k: s.shape or () for k, s in self.spaces.items() if not is_categorical(s)}
        self.count = {key: Variable((), trainable=False) for key in shapes}
        self.mean = {key: Variable(shape, trainable=False) for key, shape in shapes.items()}
        self.variance = {
            key: Variable(shape, 1.0, trainable=False) for key, shape in shapes.items()
        }

    def transform(self, key: str, x: Tensor) -> Tensor:
        count, mean, variance = self.count[key], self.mean[key], self.variance[key]
        if mode() == "collect":
            rows = ops.reshape(x, (-1, *mean.shape))
            rows = ops.where(ops.abs(rows) < LARGEST_COUNTED, rows, mean.value)
            count.assign(count.value + rows.shape[0])
            share, rows_mean = rows.shape[0] / count.value, ops.mean(rows, 0)
            shift, centred = rows_mean - mean.value, rows - rows_mean
            merge_moments(mean, variance, share, shift, ops.mean(centred * centred, 0))
        return self.scaled(key, x - mean.value)

    def scaled(self, key: str, x: Tensor) -> Tensor:
        """`x` over the deviation of a leaf, and clipped."""
        standard = x / ops.sqrt(self.variance[key].value + self.epsilon)
        return ops.clip(standard, -self.limit, self.limit)
