"""Automatic scales, with which learning does not depend on the units of a task.

They stand at the two ends of a network. So memories, rewards, losses and whatever a user sets or
reads stay in the task's own units.
"""

import math
from collections.abc import Callable, Iterator

from graphrl import ops, spaces, tree
from graphrl.components.layers.base import Layer, as_layer
from graphrl.components.layers.containers import PerKey, Sequential
from graphrl.components.layers.defaults import is_image
from graphrl.components.layers.dense import Embedding
from graphrl.components.losses import only_gradient
from graphrl.components.preprocessors.stateful import LARGEST_COUNTED, Standardize, merge_moments
from graphrl.components.preprocessors.values import Elementwise, Scale
from graphrl.graph import Component, Variable, graph_fn, mode
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box
from graphrl.spaces.images import guess_channels
from graphrl.spaces.structure import is_bytes
from graphrl.tree import Tree

_LIMIT, _NO_LIMIT = 10, 3e38
_ROUNDING = 1e-6
"""A deviation below this share of the mean is what float32 makes of a constant."""
_LARGEST_DISCOUNT = 0.99
"""Beyond this, the ends of episodes bound a return more than the discount does."""


class Moments(Component, type=None):
    """A running mean and variance. Values are pooled along the axes in which `shape` has a 1."""

    shape: list[int]

    def model_post_init(self, context: object) -> None:
        self.count, self.mean, self.variance = (
            Variable(self.shape, trainable=False) for _ in range(3)
        )

    def add(self, rows: Tensor, counted: Tensor | None = None) -> None:
        """Take in values, or only those that `counted` flags."""
        axes = tuple(axis for axis, size in enumerate(self.shape) if size == 1)
        is_small = ops.abs(rows) < LARGEST_COUNTED
        counted = is_small if counted is None else is_small & counted
        added = ops.sum(ops.cast(counted, "float32"), axes, keepdims=True)

        def mean(x: Tensor) -> Tensor:
            total = ops.sum(ops.where(counted, x, 0.0), axes, keepdims=True)
            return total / ops.maximum(added, 1.0)

        shift = mean(offsets := rows - self.mean.value)
        centred = ops.where(counted, offsets - shift, 0.0)
        self.count.assign(self.count.value + added)
        share = added / ops.maximum(self.count.value, 1.0)
        merge_moments(self.mean, self.variance, share, shift, mean(centred * centred))


class ObservationScale(Component, type=None):
    """Standardises each number of an observation, and an image by channel.

    Until it has statistics, it changes only bytes, as a network would.
    """

    is_scaled: Callable[[str], bool]
    """Of the key of a leaf."""
    for_teams: bool = False

    def create_variables(self, observation: AnySpace) -> None:
        self.spaces = {
            key: leaf
            for key, leaf in spaces.leaves(observation).items()
            if isinstance(leaf, Box) and leaf.dtype != bool and self.is_scaled(key)
        }
        self.moments = {key: Moments(shape=self._shape(key)) for key in self.spaces}
        self.factor = {
            key: Variable(self.moments[key].shape, 1 / 255 if is_bytes(x) else 1, trainable=False)
            for key, x in self.spaces.items()
        }
        if self.spaces:
            self.limit = Variable((), _NO_LIMIT, trainable=False)

    def _is_by_agent(self, key: str) -> bool:
        return self.for_teams and key == "agents"

    def _shape(self, key: str) -> list[int]:
        shape = list(self.spaces[key].shape)
        if is_image(own := shape[self._is_by_agent(key) :]):  # Convolutions treat pixels alike.
            channels = guess_channels(tuple(own[-3:])) if own[2:] else "first"
            for axis in {"first": (-2, -1), "last": (-3, -2), "auto": (-3, -2, -1)}[channels]:
                shape[axis] = 1
        return [1, *shape]

    @graph_fn(per_leaf=True)
    def __call__(self, key: str, x: Tensor) -> Tensor:
        if key not in self.spaces:
            return x
        centred = ops.cast(x, "float32") - self.moments[key].mean.value
        # The first rollout comes before any statistics, and large inputs must not drive it.
        limit = _LIMIT if mode() == "collect" else self.limit.value
        return ops.clip(centred * self.factor[key].value, -limit, limit)

    def track(self, observation: Tree) -> None:
        """Add a batch to the statistics. A team's absent agents do not count."""
        leaves = tree.keyed_leaves(observation)
        for key, moments in self.moments.items():
            rows, counted = ops.cast(leaves[key], "float32"), None
            if self._is_by_agent(key):
                counted = ops.reshape(leaves["alive"], rows.shape[:2] + (1,) * (rows.ndim - 2))
            moments.add(rows, counted)
            deviation, factor = ops.sqrt(moments.variance.value), self.factor[key]
            varies = deviation > _ROUNDING * ops.abs(moments.mean.value)
            factor.assign(ops.where(varies, 1 / ops.where(varies, deviation, 1.0), factor.value))
            self.limit.assign(ops.zeros(()) + _LIMIT)


def _met_by(key: str, layers: list[Layer]) -> Iterator[Layer]:
    """The layers that a leaf goes through, in order."""
    for layer in layers:
        if isinstance(layer, PerKey):
            name, _, rest = key.partition("/")
            yield from _met_by(rest, layer.streams.get(name, []))
        elif isinstance(layer, Sequential):
            yield from _met_by(key, layer.layers)
        else:
            yield layer


def has_own_units(key: str, preprocessors: list[Layer], networks: list[list[Layer]]) -> bool:
    """Whether a spec scales a leaf by itself, or has a layer that may need its plain values."""
    if any(isinstance(layer, Scale | Standardize) for layer in _met_by(key, preprocessors)):
        return True
    for network in networks:
        for layer in _met_by(key, network):
            is_built_in = type(layer).__module__.startswith("graphrl.components.")
            if not is_built_in or isinstance(layer, Elementwise | Embedding):
                return True
            if as_layer(layer).expects(layer) != "anything":
                break
    return False


class ValueScale(Component, type=None):
    """The unit in which networks give values. Unless it is on, that is the reward's own."""

    is_on: bool
    discount: float

    def model_post_init(self, context: object) -> None:
        if self.is_on:
            self.rewards, self.unit = Moments(shape=[1]), Variable((), 1.0, trainable=False)

    def in_reward_units(self, outputs: Tensor) -> Tensor:
        """Values, from a network's outputs."""
        return outputs * self.unit.value if self.is_on else outputs

    def relative(self, values: Tensor) -> Tensor:
        """The inverse of `in_reward_units`."""
        return values / self.unit.value if self.is_on else values

    def weigh(self, loss: Tensor, power: int = 2) -> Tensor:
        """A loss in that power of the reward's units, with the gradient of one without units."""
        if not self.is_on:
            return loss
        unit = math.prod([self.unit.value] * (power - 1), start=self.unit.value)
        return ops.stop_gradient(loss) + only_gradient(loss / unit)

    def track(self, rewards: Tensor, steps: int = 1) -> None:
        """Add rewards that are each summed over so many steps.

        The unit is the size of a return, if they were independent and of random sign.
        """
        if self.is_on:
            self.rewards.add(ops.reshape(rewards, (-1,)))
            square = self.mean_square() / (1 - min(self.discount, _LARGEST_DISCOUNT) ** (2 * steps))
            self.unit.assign(ops.where(square > 0, ops.sqrt(square), 1.0))

    def mean_square(self) -> Tensor:
        """Of the rewards so far."""
        mean = self.rewards.mean.value[0]
        return self.rewards.variance.value[0] + mean * mean
