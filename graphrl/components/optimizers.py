"""Optimizers. Each steps one flat vector of parameters as its `torch.optim` namesake does."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import NonNegativeFloat, PositiveFloat

from graphrl import ops
from graphrl.components.fields import Decay
from graphrl.components.schedules import Constant, NonNegativeSchedule
from graphrl.errors import BuildError
from graphrl.graph import Borrowed, Component, Counter, Pack, Variable, graph_fn
from graphrl.graph.gradients import Objective, draws, gradients, weights_of
from graphrl.graph.variable import pack_of
from graphrl.ops import Tensor
from graphrl.tree import Tree

Parts = Component | Sequence[Component] | None
"""What an optimizer trains. None is all that the loss uses and no other optimizer trains."""

_LONGEST = 1e18


class Optimizer(Component, type=None):
    """Turns gradients into changes of parameters."""

    default_type = "adam"

    learning_rate: NonNegativeSchedule = Constant(value=1e-3)
    """A number or a schedule."""
    max_grad_norm: PositiveFloat | None = None
    """A longer gradient is scaled down to this length, taken over all parameters together."""
    weight_decay: NonNegativeFloat = 0.0
    """Each step first shrinks the parameters by this times the learning rate, as AdamW does."""

    def model_post_init(self, context: object) -> None:
        self.parameters: Borrowed[Pack | None] = Borrowed(None)
        """What it steps. That is settled while building."""

    def minimize(self, loss: Objective, *parts: Component) -> tuple[Tensor, Tree]:
        """Take one step on some components, or on all that the loss uses. Returns `loss()`."""
        return minimize(loss, {self: parts or None})

    @graph_fn
    def step(self, parameters: Pack, gradient: Tensor) -> Tensor:
        """Apply one flat gradient, and return the length that it had."""
        gradient = ops.mean_over_replicas(gradient)
        length = ops.norm(gradient)
        if self.max_grad_norm is not None:
            gradient, length = _shortened(gradient, length, self.max_grad_norm)
        values, learning_rate = parameters.value, self.learning_rate.now()
        if self.weight_decay:
            values = values * (1 - learning_rate * self.weight_decay)
        parameters.assign(self.moved(values, gradient, learning_rate))
        return length

    def moved(self, parameters: Tensor, gradient: Tensor, learning_rate: Tensor) -> Tensor:
        """The parameters after one step."""
        raise NotImplementedError


def minimize(loss: Objective, parts: Mapping[Optimizer, Parts]) -> tuple[Tensor, Tree]:
    """Step several optimizers, each on its own parts, from one forward and backward pass."""
    return descend(loss, parts)[:2]


def descend(loss: Objective, parts: Mapping[Optimizer, Parts]) -> tuple[Tensor, Tree, Tensor]:
    """`minimize`, which also returns the length of the whole gradient, before any clipping."""
    value, extras, step = _prepare_step(loss, parts)
    return value, extras, step()


def _prepare_step(
    loss: Objective, parts: Mapping[Optimizer, Parts]
) -> tuple[Tensor, Tree, Callable[[], Tensor]]:
    """Call the loss and take its gradient. The function applies that, and gives its length."""
    if ops.active.get().builder is not None:
        _share_out(weights_of(loss), parts)
    packs = {
        optimizer: pack for optimizer in parts if (pack := optimizer.parameters.part) is not None
    }
    value, extras, flat_gradients = gradients(loss, list(packs.values()))

    def step() -> Tensor:
        pairs = zip(packs.items(), flat_gradients, strict=True)
        return joint_norm([optimizer.step(pack, slope) for (optimizer, pack), slope in pairs])

    return value, extras, step


class Delay(Component, type=None):
    """Lets optimizers step on every so many updates only. Their own counts stand still between."""

    every_updates: int

    def model_post_init(self, context: object) -> None:
        self.updates = Counter()
        self.latest_loss = Variable((), trainable=False)
        self.loss_draws = False

    def minimize(self, loss: Objective, parts: Mapping[Optimizer, Parts]) -> Tensor:
        """Take a step if one is due. Returns the loss at the latest step, or zero before any."""
        if ops.active.get().builder is not None:
            self.loss_draws = draws(loss)
        # A branch cannot draw. So a loss that does, as with dropout, is taken on every update.
        ahead = _prepare_step(loss, parts) if self.loss_draws else None

        def step() -> Tensor:
            value, _, apply = ahead or _prepare_step(loss, parts)
            apply()
            return ops.mean_over_replicas(value)

        if self.every_updates == 1:
            value = step()
        else:
            remainder = self.updates.increment(lambda count: count % self.every_updates)
            latest = self.latest_loss.value
            value = ops.cond(remainder == 0, step, lambda: latest)
        self.latest_loss.assign(value)
        return value


def joint_norm(lengths: list[Tensor]) -> Tensor:
    """The length of several vectors together, from that of each."""
    return lengths[0] if len(lengths) == 1 else ops.norm(ops.stack(lengths))


def _share_out(used: list[Variable], parts: Mapping[Optimizer, Parts]) -> None:
    """While building, give each optimizer its parameters as one flat vector."""
    for optimizer, own in sorted(parts.items(), key=lambda pair: pair[1] is None):
        if own is None:
            members = [v for v in used if v.pack in (None, optimizer.parameters.part)]
        else:
            components = [own] if isinstance(own, Component) else own
            held = dict.fromkeys(v for part in components for v in part.variables())
            members = [variable for variable in held if variable.trainable]
        if not members and (own is not None or len(parts) == 1):
            raise BuildError(f"{type(optimizer).__name__} is given no trainable variables")
        pack = pack_of(members) if members else None
        if optimizer.parameters.part not in (None, pack):
            raise BuildError("one optimizer steps two sets of parameters; give each its own clone")
        optimizer.parameters = Borrowed(pack)


def _shortened(vector: Tensor, length: Tensor, limit: float) -> tuple[Tensor, Tensor]:
    def shorten() -> tuple[Tensor, Tensor]:
        # A length that has overflowed must not pass for divergence, as the step is still sound.
        return vector * (limit / length), ops.minimum(length, _LONGEST)

    return ops.either(length > limit, shorten, lambda: (vector, length))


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
        root = self.steps.increment(lambda t: (1 - self.beta2**t) ** 0.5)
        rate = learning_rate * root * self.steps.read(lambda t: 1 / (1 - self.beta1**t))
        return ops.add_over_root(parameters, mean, square, self.epsilon * root, -rate)
