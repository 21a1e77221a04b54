"""Penalties on temporal-difference errors, and the maths that value-based losses share."""

from pydantic import PositiveFloat

from graphrl import ops
from graphrl.components.actions import only_legal
from graphrl.errors import BuildError
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor


def per_sample(x: Tensor, like: Tensor) -> Tensor:
    """`x` [B] with axes of size 1 added, to broadcast against `like` [B, ...]."""
    return ops.reshape(ops.check_shape(x, like.shape[:1]), (-1,) + (1,) * (like.ndim - 1))


def bellman(reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
    """reward + discount * following. After a terminal step even a NaN in `following` is ignored."""
    reward, discount = per_sample(reward, following), per_sample(discount, following)
    return ops.where(discount > 0, reward + discount * following, reward)


def huber(error: Tensor, kappa: float) -> Tensor:
    """error**2 / 2 up to kappa, and linear beyond."""
    slope = ops.clip(ops.stop_gradient(error), -kappa, kappa)
    return slope * (error - 0.5 * slope)


def expectile(error: Tensor, tau: float) -> Tensor:
    """error**2, weighted by tau where the error is positive and else by 1 - tau."""
    return ops.abs(tau - ops.cast(error < 0, "float32")) * error * error


def large_margin(q_values: Tensor, action: Tensor, margin: Tensor, mask: Tensor | None) -> Tensor:
    """The supervised loss [B, K] of Hester et al. 2018, for values [B, K, A] and margins [B].

    It is zero once the action beats every other legal one by the margin or, for a negative margin,
    lies that far below them all.
    """
    margin = per_sample(margin, q_values)
    lead = q_values - ops.pick(q_values, action)[..., None]
    others = 1 - ops.one_hot(action, q_values.shape[-1])
    hinge = ops.where(margin < 0, -lead, lead) + ops.abs(margin) * others
    return ops.max(only_legal(hinge, mask), -1)


class Loss(Component, type=None):
    """A penalty for each element of a tensor of errors."""

    @classmethod
    def expand_shorthand(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else value

    def __call__(self, error: Tensor) -> Tensor:
        raise BuildError(f"{type(self).__name__} needs a method __call__(self, error)")


class Huber(Loss):
    """Squared near zero and linear beyond `kappa`, so that outliers have a bounded pull."""

    kappa: PositiveFloat = 1.0
    """Where the loss turns linear."""

    @graph_fn
    def __call__(self, error: Tensor) -> Tensor:
        return huber(error, self.kappa)


class Squared(Loss):
    """Half the squared error."""

    @graph_fn
    def __call__(self, error: Tensor) -> Tensor:
        return 0.5 * error * error


def only_gradient(term: Tensor) -> Tensor:
    """Zero, with the term's gradient: for a surrogate, whose value would blur the logged loss."""
    return term - ops.stop_gradient(term)
