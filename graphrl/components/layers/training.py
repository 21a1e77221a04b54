"""Layers that work differently while they are trained."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from graphrl import ops
from graphrl.components.fields import Decay, PositiveFraction
from graphrl.components.layers.activations import Activation, activate
from graphrl.components.layers.base import Layer, array_shape
from graphrl.graph import Variable, graph_fn, mode
from graphrl.graph.frame import is_trained
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace


class Dropout(Layer):
    """In updates, zeroes random elements and scales up the rest (Srivastava et al. 2014)."""

    rate: Decay = 0.1
    """The probability that an element is zeroed."""

    def create_variables(self, inputs: AnySpace) -> None:
        array_shape(inputs, range(1, 5), "a vector or an image")

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, "float32")
        if mode() != "learn" or not self.rate:
            return inputs
        is_kept = ops.random_uniform(inputs.shape) >= self.rate
        return ops.where(is_kept, inputs * (1 / (1 - self.rate)), 0.0)


class BatchNorm(Layer):
    """Normalises each entry of the last axis, then scales and shifts it (Ioffe and Szegedy 2015).

    A pass that trains the layer takes its batch's statistics, and moves the running ones towards
    them. All other passes, as for acting and for targets, take the running ones.
    """

    momentum: PositiveFraction = 0.01
    """The share of the way that the running statistics move."""
    epsilon: PositiveFloat = 1e-5
    """Added to the variance."""
    activation: Activation = "linear"
    """Applied to the outputs."""

    def create_variables(self, inputs: AnySpace) -> None:
        shape = array_shape(inputs, range(1, 5), "a vector or an image")[-1:]
        self.scale, self.shift = Variable(shape, 1.0), Variable(shape)
        self.mean = Variable(shape, trainable=False)
        self.variance = Variable(shape, 1.0, trainable=False)

    def running_deviation(self) -> Tensor:
        """What passes that do not train divide by."""
        return ops.sqrt(self.variance.value + self.epsilon)

    def corrected(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the shift for a batch that has been normalised by these statistics."""
        return self.scale.value, self.shift.value

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, "float32")
        if is_trained(self.scale):
            axes = tuple(range(inputs.ndim - 1))
            mean = ops.mean(inputs, axes)
            centred = inputs - mean
            variance = ops.mean(centred * centred, axes)
            deviation = ops.sqrt(variance + self.epsilon)
            scale, shift = self.corrected(ops.stop_gradient(mean), ops.stop_gradient(deviation))
            for running, seen in ((self.mean, mean), (self.variance, variance)):
                seen = ops.mean_over_replicas(ops.stop_gradient(seen))
                running.assign(ops.lerp(running.value, seen, self.momentum))
        else:
            centred, deviation = inputs - self.mean.value, self.running_deviation()
            scale, shift = self.scale.value, self.shift.value
        return activate(self.activation, centred * (scale / deviation) + shift)


class BatchRenorm(BatchNorm):
    """Batch norm whose outputs in training are corrected to the running statistics (Ioffe 2017)."""

    max_scale: Annotated[float, Field(ge=1)] = 3.0
    """The correction's factor lies between this and its inverse."""
    max_shift: NonNegativeFloat = 5.0
    """The correction's shift lies within plus and minus this."""
    warmup_passes: NonNegativeInt = 100_000
    """For so many training passes, usually one for each update, it is plain batch norm."""

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.passes = Variable((), trainable=False, dtype="int64")

    def corrected(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        is_warm, running = self.passes.value >= self.warmup_passes, self.running_deviation()
        self.passes.assign(self.passes.value + 1)
        r = ops.clip(deviation / running, 1 / self.max_scale, self.max_scale)
        d = ops.clip((mean - self.mean.value) / running, -self.max_shift, self.max_shift)
        scale = self.scale.value
        return scale * ops.where(is_warm, r, 1.0), scale * ops.where(
            is_warm, d, 0.0
        ) + self.shift.value
