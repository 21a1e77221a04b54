"""The frame of the builder's dry run. It refuses what would differ between backends."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError
from graphrl.graph.frame import Frame, new_host
from graphrl.graph.graph import EntryPoint, Graph
from graphrl.graph.provenance import passing_on, sources_of, tag
from graphrl.graph.variable import Variable
from graphrl.ops import Host, Primitives, Shape, Tensor
from graphrl.tree import Tree


class DryRun(Frame):
    """Runs both sides of each branch, notes which variables are used, and keeps no changes."""

    def __init__(self, builder: Any, graph: Graph, entry: EntryPoint) -> None:
        counted: Primitives = ops.REFERENCE | {"conv2d": self._conv2d, "argsort": self._argsort}
        counted |= dict.fromkeys(("linear", "stacked_linear"), self._linear)
        primitives = {name: passing_on(function) for name, function in counted.items()}
        primitives.update(
            cond=self._cond, scan=ops.REFERENCE["scan"], value_and_grad=self._value_and_grad
        )
        super().__init__(primitives, {}, entry.mode, new_host(0))
        self.builder, self.graph, self.entry = builder, graph, entry
        self._in_branch = False

    def load(self, variable: Variable) -> Tensor:
        if variable not in self.graph.initial_values:
            raise BuildError("a variable must be set as an attribute in create_variables")
        self.entry.reads[variable] = None
        return self.graph.initial_values[variable]

    def write(self, variable: Variable, value: Tensor) -> None:
        if self._in_branch or self.untracked is not None:
            raise BuildError(f"{variable.path} is assigned inside ops.cond or inside a loss")
        ops.check_shape(value, variable.shape)
        if value.dtype != variable.dtype:
            raise BuildError(f"{variable.path} is {variable.dtype}, but is assigned {value.dtype}")
        self.entry.reads[variable] = self.entry.writes[variable] = None
        super().write(variable, np.asarray(value))

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Tensor:
        if self._in_branch:
            raise BuildError("a draw, schedule or counter is used inside ops.cond; use it before")
        return super().feed(function, shape)

    def _linear(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        self.entry.products += x.size * bias.shape[-1]
        return ops.REFERENCE["linear"](x, kernel, bias)

    def _conv2d(self, images: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor:
        result = ops.REFERENCE["conv2d"](images, kernel, bias, stride)
        self.entry.products += result.size * kernel[..., 0].size
        self.entry.convolves = True
        return result

    def _argsort(self, x: Tensor) -> Tensor:
        self.entry.sorts = True
        return ops.REFERENCE["argsort"](x)

    def _cond(
        self, condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        outer, self._in_branch = self._in_branch, True
        results = if_true(), if_false()
        self._in_branch = outer
        if tree.flatten(results[0], []) != tree.flatten(results[1], []):
            raise BuildError("the two sides of ops.cond return different shapes or dtypes")
        return results[0] if condition else results[1]

    def _value_and_grad(
        self, function: Callable[[list[Tensor]], tuple[Tensor, Tree]], inputs: Sequence[Tensor]
    ) -> tuple[Tensor, Tree, Sequence[Tensor]]:
        loss, extras = function(list(inputs))
        return (
            ops.check_shape(loss, ()),
            extras,
            tag([np.zeros_like(x) for x in inputs], sources_of(loss)),
        )
