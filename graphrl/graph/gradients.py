"""Gradients by the parameters of components."""

from collections.abc import Callable, Sequence

from graphrl import ops
from graphrl.graph.component import Component
from graphrl.graph.frame import building
from graphrl.graph.variable import Variable
from graphrl.ops import Tensor
from graphrl.tree import Tree


def variable_gradients(
    loss: Callable[[], tuple[Tensor, Tree]], variables: Sequence[Variable]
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


def gradients(
    loss: Callable[[], tuple[Tensor, Tree]], components: Sequence[Component]
) -> tuple[Tensor, Tree, list[Tensor]]:
    """Call `value, extras = loss()`; return both, and a flat gradient for each component."""
    if building():
        with ops.active.get().builder.rehearsal():  # Variables are made on a first call.
            variable_gradients(loss, [])
    packs = [component.parameters() for component in components]
    value, extras, by_member = variable_gradients(loss, [v for pack in packs for v in pack.members])
    remaining = iter(by_member)
    return value, extras, [ops.pack([next(remaining) for _ in pack.members]) for pack in packs]
