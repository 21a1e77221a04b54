"""Fully connected layers and their relatives."""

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
from graphrl.graph import Variable, graph_fn, mode
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box


class Dense(Layer):
    """A fully connected layer."""

    units: Size
    """The number of outputs."""
    activation: Activation = "linear"
    """Applied to the outputs."""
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
        return activate(self.activation, ops.linear(inputs, self.kernel.value, self.bias.value))

    def expects(self) -> Expectation:
        return "vector"


def factorised_noise(size: int) -> Tensor:
    """sign(x) * sqrt(|x|) of standard normal draws."""
    normal = ops.random_normal((size,))
    return ops.sign(normal) * ops.sqrt(ops.abs(normal))


class NoisyDense(Layer):
    """A dense layer with learned noise, which is off in evaluation (Fortunato et al. 2018)."""

    units: Size
    """The number of outputs."""
    activation: Activation = "linear"
    """Applied to the outputs."""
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
        outputs = ops.linear(inputs, self.kernel.value, self.bias.value)
        if mode() != "evaluate":
            noise = factorised_noise(sum(self.kernel.shape))
            before, after = noise[: -self.units], noise[-self.units :]
            # The same as noise on the weights, without forming that matrix.
            spread = ops.linear(inputs * before, self.kernel_sigma.value, self.bias_sigma.value)
            outputs = outputs + spread * after
        return activate(self.activation, outputs)

    def expects(self) -> Expectation:
        return "vector"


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
