"""The quantile Huber loss (Dabney et al. 2018a), in two forms with the same value and gradient.

Both take predictions [R, N] with their levels [R, N] or [1, N], and targets [R, M] with their
probabilities [R, M] (None if equal). They give the loss [R] and its slope [R, N].
"""

import numpy as np

from graphrl import ops, tree
from graphrl.graph import min_pairs_to_sort, sum_over
from graphrl.ops import Tensor


def quantile_loss(
    predictions: Tensor, levels: Tensor, targets: Tensor, masses: Tensor | None, kappa: float
) -> Tensor:
    """The loss [R]. Its gradient reaches the predictions alone."""
    plain = ops.stop_gradient(predictions)
    pairs = predictions.shape[1] * targets.shape[1]
    form = by_pairs if pairs < min_pairs_to_sort() else by_sorting
    loss, slope = map(ops.stop_gradient, form(plain, levels, targets, masses, kappa))
    # The slope is known, so the backward pass need not go through all that led to it.
    return loss + ops.sum((predictions - plain) * slope, -1)


def by_pairs(
    predictions: Tensor, levels: Tensor, targets: Tensor, masses: Tensor | None, kappa: float
) -> tuple[Tensor, Tensor]:
    """Pair each prediction with each target: O(N M)."""
    tilt = 2 * levels - 1

    def terms(given: tuple[Tensor, Tensor | None]) -> tuple[Tensor, Tensor]:
        target, mass = given
        errors = target - predictions
        pull = ops.clip(errors, -kappa, kappa) if kappa else ops.sign(errors)
        # The weight is the level for a pull upwards, and one minus the level for a pull downwards.
        weighted = pull * levels + ops.relu(-pull) * tilt
        if mass is not None:
            weighted = weighted * mass
        return weighted * (errors - 0.5 * pull if kappa else errors), weighted

    by_target = tree.map_leaves(lambda x: ops.transpose(x, (1, 0))[:, :, None], (targets, masses))
    loss, pull = sum_over(terms, by_target)
    share = (1 / targets.shape[1] if masses is None else 1.0) / (kappa or 1)
    return ops.sum(loss, -1) * share, pull * -share


def by_sorting(
    predictions: Tensor, levels: Tensor, targets: Tensor, masses: Tensor | None, kappa: float
) -> tuple[Tensor, Tensor]:
    """Sort the targets, and sum each piece of the loss from prefix sums: O((N + M) log M)."""
    rows, count = targets.shape

    def along_rows(table: Tensor, index: Tensor) -> Tensor:
        flat = index + ops.constant(np.arange(rows)[:, None] * table.shape[1])
        return ops.take(ops.reshape(table, (-1,)), flat)

    order = ops.argsort(targets)
    # Differences of prefix sums cancel, so they are taken centred and in double precision.
    centre = ops.cast(targets[:, :1], "float64")
    t, z = (ops.cast(x, "float64") - centre for x in (along_rows(targets, order), predictions))
    w = (
        ops.zeros((rows, count), "float64") + 1 / count
        if masses is None
        else ops.cast(along_rows(masses, order), "float64")
    )
    terms = [w, w * t, w * t * t] if kappa else [w, w * t]
    sums = [ops.concat([ops.zeros((rows, 1), "float64"), ops.cumsum(term)]) for term in terms]

    def below(limit: Tensor) -> list[Tensor]:
        """The mass, first moment and second moment of the targets under each limit."""
        index = ops.count_below(t, limit)
        return [along_rows(table, index) for table in sums]

    reach = kappa or ops.abs(z) * 1e-12 + 1e-30  # Without kappa, only exact ties are in between.
    low, high = below(z - reach), below(z + reach)
    high_mass, high_moment = sums[0][:, -1:] - high[0], sums[1][:, -1:] - high[1]
    down_loss, down = low[0] * (z - kappa / 2) - low[1], low[0]
    up_loss, up = high_moment - high_mass * (z + kappa / 2), -high_mass
    if kappa:

        def quadratic(start: list[Tensor], end: list[Tensor]) -> tuple[Tensor, Tensor]:
            mass, moment, square = (b - a for a, b in zip(start, end, strict=True))
            slope = mass * z - moment
            return (z * (slope - moment) + square) * (0.5 / kappa), slope * (1 / kappa)

        middle = below(z)
        (near_down_loss, near_down), (near_up_loss, near_up) = (
            quadratic(low, middle),
            quadratic(middle, high),
        )
        down_loss, down = down_loss + near_down_loss, down + near_down
        up_loss, up = up_loss + near_up_loss, up + near_up
    tau = ops.cast(levels, "float64")
    loss = ops.sum(down_loss + tau * (up_loss - down_loss), -1)
    return ops.cast(loss, "float32"), ops.cast(down + tau * (up - down), "float32")
