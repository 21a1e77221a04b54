"""Gradients by variables."""

from collections.abc import Callable, Sequence

from graphrl import ops
from graphrl.graph.frame import current_builder
from graphrl.graph.provenance import origin_of
from graphrl.graph.variable import Pack, Variable
from graphrl.ops import Tensor
from graphrl.tree import Tree

Objective = Callable[[], tuple[Tensor, Tree]]
"""Gives a scalar to minimise, and any other values."""


def variable_gradients(
    loss: Objective, variables: Sequence[Variable]
) -> tuple[Tensor, Tree, Sequence[Tensor]]:
    """Call `value, extras = loss()`; return both, and the gradient by each variable."""
    frame = ops.active.get()
    plain = {variable: variable.value for variable in variables}

    def tracked_loss(tracked: list[Tensor]) -> tuple[Tensor, Tree]:
        frame.values.update(zip(plain, tracked, strict=True))
        return loss()

    frame.untracked = plain
    try:
        return ops.value_and_grad(tracked_loss, list(plain.values()))
    finally:
        frame.untracked = None
        frame.values.update(plain)


def gradients(loss: Objective, packs: Sequence[Pack]) -> tuple[Tensor, Tree, list[Tensor]]:
    """Call `value, extras = loss()`; return both, and a flat gradient for each pack."""
    value, extras, by_member = variable_gradients(loss, [v for pack in packs for v in pack.members])
    remaining = iter(by_member)
    return value, extras, [ops.pack([next(remaining) for _ in pack.members]) for pack in packs]


def weights_of(loss: Objective) -> list[Variable]:
    """While building: create the variables that a loss uses, and list those that it can train."""
    builder = current_builder()
    with builder.rehearsal():
        reached = origin_of(variable_gradients(loss, [])[0]).weights
    return [variable for variable in builder.graph.variables.values() if variable in reached]


def draws(loss: Objective) -> bool:
    """While building: whether a loss draws random numbers."""
    builder = current_builder()
    before = builder.draw_count
    weights_of(loss)
    return builder.draw_count > before
