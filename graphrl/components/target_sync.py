"""Keeping a target network behind the online one."""

from pydantic import PositiveInt

from graphrl import ops
from graphrl.components.fields import PositiveFraction
from graphrl.graph import Borrowed, Component, Counter, Variable, graph_fn
from graphrl.graph.frame import current_builder
from graphrl.graph.variable import pack_of


def _pairs(online: Component, target: Component) -> list[tuple[Variable, Variable]]:
    """Each unit of storage with its counterpart. Statistics are among them, beside the weights."""
    twins = dict(zip(online.variables(), target.variables(), strict=True))
    stored = dict.fromkeys(variable.pack or variable for variable in twins)
    return [(v, pack_of([twins[m] for m in v.members]) if v.members else twins[v]) for v in stored]


def copy_variables(online: Component, target: Component) -> None:
    """Give a clone the values of its original."""
    for source, copy in _pairs(online, target):
        copy.assign(source.value)


class TargetSync(Component):
    """Moves a clone towards its original: a hard copy at rate 1, else a Polyak average."""

    every_updates: PositiveInt = 1
    """Sync on every such call."""
    rate: PositiveFraction = 1.0
    """The share of the way that the target moves."""

    def create_variables(self, online: Component, target: Component) -> None:
        self.updates = Counter()
        current_builder().build_like(target, online)
        self.pairs = Borrowed(_pairs(online, target))

    @graph_fn
    def __call__(self, online: Component, target: Component) -> None:
        pairs = self.pairs.part
        sources, copies = (
            [variable.value for variable in side] for side in zip(*pairs, strict=True)
        )

        def moved() -> list[ops.Tensor]:
            # Counts and flags cannot be averaged.
            return [
                ops.lerp(old, new, self.rate) if self.rate < 1 and "float" in copy.dtype else new
                for old, new, (_, copy) in zip(copies, sources, pairs, strict=True)
            ]

        if self.every_updates == 1:
            values = moved()
        else:
            remainder = self.updates.increment(lambda count: count % self.every_updates)
            values = ops.cond(remainder == 0, moved, lambda: copies)
        for (_, copy), value in zip(pairs, values, strict=True):
            copy.assign(value)
