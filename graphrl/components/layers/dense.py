"""Fully connected layers and their relatives."""

import functools
import math

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from graphrl import ops, spaces
from graphrl.components.fields import Size
from graphrl.components.layers.activations import Activation, activate
from graphrl.components.layers.base import Expectation, Layer, leading_shape
from graphrl.components.layers.encoding import is_categorical
from graphrl.components.layers.initializers import InitializerName, initializer
from graphrl.errors import BuildError
from graphrl.graph import Variable, graph_fn, in_precision, mode
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box


class FullyConnected(Layer, type=None):
    """What dense layers with and without noise share."""

    units: Size
    """The number of outputs."""
    activation: Activation = "linear"
    """Applied to the outputs."""

    @functools.cached_property
    def is_hidden(self) -> bool:
        """Else it may be an output layer: bfloat16 would round a value of 100 to the next half."""
        return self.activation != "linear"

    def linear(self, inputs: Tensor, kernel: Variable, bias: Variable) -> Tensor:
        """`ops.linear`, in the precision that suits this layer."""
        if self.is_hidden:
            return in_precision(ops.linear, inputs, kernel.value, bias.value)
        return ops.linear(inputs, kernel.value, bias.value)

    def expects(self) -> Expectation:
        return "vector"


def mark_hidden(layers: list[Layer]) -> None:
    """Tell those of a series of layers that an activation follows, as after a norm."""
    is_followed = False
    for layer in reversed(layers):
        is_followed |= getattr(layer, "activation", "linear") != "linear"
        if is_followed and isinstance(layer, FullyConnected):
            layer.is_hidden = True


class Dense(FullyConnected):
    """A fully connected layer."""

    initializer: InitializerName = "glorot_uniform"
    """How the kernel starts. The bias starts at zero."""
    initial_gain: PositiveFloat = 1.0
    """A factor on the initial kernel."""

    def create_variables(self, inputs: Box) -> None:
        start = initializer(self.initializer, self.initial_gain)
        self.kernel = Variable((inputs.shape[-1], self.units), start)
        self.bias = Variable((self.units,))

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        return activate(self.activation, self.linear(inputs, self.kernel, self.bias))


def factorised_noise(size: int) -> Tensor:
    """sign(x) * sqrt(|x|) of standard normal draws."""
    normal = ops.random_normal((size,))
    return ops.sign(normal) * ops.sqrt(ops.abs(normal))


class NoisyDense(FullyConnected):
    """A dense layer with learned noise, which is off in evaluation (Fortunato et al. 2018)."""

    sigma: NonNegativeFloat = 0.5
    """The initial noise, times the square root of the number of inputs."""

    def create_variables(self, inputs: Box) -> None:
        shape = (inputs.shape[-1], self.units)
        bound = 1 / math.sqrt(shape[0])

        def uniform(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
            return rng.uniform(-bound, bound, shape)

        self.kernel, self.bias = Variable(shape, uniform), Variable(shape[1:], uniform)
        self.kernel_sigma = Variable(shape, self.sigma * bound)
        self.bias_sigma = Variable(shape[1:], self.sigma * bound)

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = self.linear(inputs, self.kernel, self.bias)
        if mode() != "evaluate":
            noise = factorised_noise(sum(self.kernel.shape))
            before, after = noise[: -self.units], noise[-self.units :]
            # The same as noise on the weights, without forming that matrix.
            spread = self.linear(inputs * before, self.kernel_sigma, self.bias_sigma)
            outputs = outputs + spread * after
        return activate(self.activation, outputs)


class Embedding(Layer):
    """A learned vector for each value of a Discrete input, or of each MultiDiscrete element."""

    units: Size
    """The length of each vector."""

    def create_variables(self, inputs: AnySpace) -> None:
        known = spaces.categories(inputs)
        if known is None or not is_categorical(inputs):
            raise BuildError("it needs a Discrete or MultiDiscrete input")
        starts, sizes = known
        self.offsets = np.asarray(sizes.cumsum().reshape(sizes.shape) - sizes - starts)
        self.table = Variable(
            (int(sizes.sum()), self.units), lambda shape, rng: rng.normal(size=shape)
        )

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        rows = ops.cast(inputs, "int64") + ops.constant(self.offsets)
        vectors = ops.take(self.table.value, ops.reshape(rows, (-1,)))
        return ops.reshape(vectors, (*leading_shape(inputs, self.offsets.ndim), -1))


class LayerNorm(Layer):
    """Normalises the last axis, then applies a learned scale and shift (Ba et al. 2016)."""

    epsilon: PositiveFloat = 1e-5
    """Added to the variance."""
    activation: Activation = "linear"
    """Applied to the outputs."""

    def create_variables(self, inputs: Box) -> None:
        self.scale, self.shift = Variable(inputs.shape[-1:], 1.0), Variable(inputs.shape[-1:])

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, "float32")
        centred = inputs - ops.mean(inputs, -1, keepdims=True)
        deviation = ops.sqrt(ops.mean(centred * centred, -1, keepdims=True) + self.epsilon)
        return activate(self.activation, centred / deviation * self.scale.value + self.shift.value)
