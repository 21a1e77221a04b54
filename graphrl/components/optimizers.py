"""Optimizers. Each steps one flat vector of parameters as its `torch.optim` namesake does."""

import math
from collections.abc import Callable, Mapping

from pydantic import PositiveFloat

from graphrl import ops
from graphrl.components.fields import Decay
from graphrl.components.schedules import Constant, NonNegativeSchedule
from graphrl.graph import Component, Counter, Pack, Variable, gradients, graph_fn
from graphrl.ops import Tensor
from graphrl.tree import Tree

Loss = Callable[[], tuple[Tensor, Tree]]


class Optimizer(Component, type=None):
    """Turns gradients into changes of parameters."""

    default_type = "adam"

    learning_rate: NonNegativeSchedule = Constant(value=1e-3)
    """A number or a schedule."""
    max_grad_norm: PositiveFloat | None = None
    """A longer gradient is scaled down to this length, taken over all parameters together."""

    def minimize(self, loss: Loss, component: Component) -> tuple[Tensor, Tree]:
        """Take one step on the component's parameters. Returns `value, extras = loss()`."""
        return minimize(loss, {self: component})

    @graph_fn
    def step(self, parameters: Pack, gradient: Tensor) -> None:
        """Apply one flat gradient."""
        gradient = ops.mean_over_replicas(gradient)
        if self.max_grad_norm is not None:
            gradient = _shortened(gradient, self.max_grad_norm)
        parameters.assign(self.moved(parameters.value, gradient, self.learning_rate.now()))

    def moved(self, parameters: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        """The parameters after one step."""
        raise NotImplementedError


def minimize(loss: Loss, parts: Mapping[Optimizer, Component]) -> tuple[Tensor, Tree]:
    """Step several optimizers, each on its own component, from one forward and backward pass."""
    value, extras, flat_gradients = gradients(loss, list(parts.values()))
    for (optimizer, component), gradient in zip(parts.items(), flat_gradients, strict=True):
        optimizer.step(component.parameters(), gradient)
    return value, extras


def _shortened(vector: Tensor, limit: float) -> Tensor:
    length = ops.norm(vector)
    return ops.cond(length > limit, lambda: vector / (length / limit), lambda: vector)


def _track(average: Variable, value: Tensor, decay: float) -> Tensor:
    """Move an exponential average towards a value, and return it."""
    average.assign(moved := ops.lerp(average.value, value, 1 - decay))
    return moved


def _accelerate(velocity: Variable, direction: Tensor, momentum: float) -> Tensor:
    velocity.assign(moved := momentum * velocity.value + direction)
    return moved


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if asked."""

    momentum: Decay = 0.0
    """How much of the previous step is kept."""
    nesterov: bool = False
    """Look ahead along the velocity."""

    def create_variables(self, parameters: Pack, gradient: object) -> None:
        if self.momentum:
            self.velocity = Variable(parameters.shape, trainable=False)

    def moved(self, parameters: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        if self.momentum:
            velocity = _accelerate(self.velocity, gradient, self.momentum)
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        return parameters - learning_rate * gradient


class RMSProp(Optimizer, type="rmsprop"):
    """Gradients divided by their running root mean square (Tieleman and Hinton 2012)."""

    decay: Decay = 0.99
    """The decay of the running averages."""
    epsilon: PositiveFloat = 1e-8
    """Added to the root."""
    momentum: Decay = 0.0
    """How much of the previous step is kept."""
    centered: bool = False
    """Divide by the standard deviation instead."""

    def create_variables(self, parameters: Pack, gradient: object) -> None:
        self.square = Variable(parameters.shape, trainable=False)
        if self.centered:
            self.mean = Variable(parameters.shape, trainable=False)
        if self.momentum:
            self.velocity = Variable(parameters.shape, trainable=False)

    def moved(self, parameters: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        square = _track(self.square, gradient * gradient, self.decay)
        if self.centered:
            mean = _track(self.mean, gradient, self.decay)
            square = ops.relu(square - mean * mean)  # Rounding can take it below zero.
        direction = gradient / (ops.sqrt(square) + self.epsilon)
        if self.momentum:
            direction = _accelerate(self.velocity, direction, self.momentum)
        return parameters - learning_rate * direction


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    beta1: Decay = 0.9
    """The decay of the gradient's average."""
    beta2: Decay = 0.999
    """The decay of the squared gradient's average."""
    epsilon: PositiveFloat = 1e-8
    """Added to the root."""

    def create_variables(self, parameters: Pack, gradient: object) -> None:
        self.mean = Variable(parameters.shape, trainable=False)
        self.square = Variable(parameters.shape, trainable=False)
        self.steps = Counter()

    def moved(self, parameters: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        mean = _track(self.mean, gradient, self.beta1)
        square = _track(self.square, gradient * gradient, self.beta2)
        root = self.steps.increment(lambda t: math.sqrt(1 - self.beta2**t))
        rate = learning_rate * root * self.steps.read(lambda t: 1 / (1 - self.beta1**t))
        return ops.add_over_root(parameters, mean, square, self.epsilon * root, -rate)
