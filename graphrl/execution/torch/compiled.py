"""PyTorch with each entry point traced, backward pass included, and given to `torch.compile`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from graphrl import ops, tree
from graphrl.execution.backend import Function
from graphrl.execution.staging import Compiled, StaticFunction, Trace
from graphrl.execution.torch.backend import TorchBackend
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame
from graphrl.ops import Tensor
from graphrl.tree import Tree


class TorchTrace(Trace):
    """Without a fed vector it is a trial, which shows how much is fed."""

    def fed_part(self, start: Any, size: int) -> Tensor:
        if self.fed is None:
            return ops.constant(np.full(size, 0.5, np.float32))
        return self.fed[start : start + size]


def _cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    if not isinstance(condition, torch.Tensor):  # Outside a trace, a counter is a plain number.
        return if_true() if condition else if_false()
    return tree.map_leaves(lambda x, y: torch.where(condition, x, y), if_true(), if_false())


class _Compiled(Compiled):
    trace_class = TorchTrace

    def __init__(self, owner: StaticFunction, arguments: Tree) -> None:
        super().__init__(owner, arguments)
        state = [torch.from_numpy(np.zeros(v.shape, v.dtype)) for v in owner.reads]
        given = [torch.tensor(np.ascontiguousarray(array)) for array in tree.leaves(arguments)]
        self.pure(state, given, None)  # A first run shows how much is fed.
        traced = make_fx(lambda *inputs: self.pure(*inputs))(state, given, torch.tensor(self.fed))
        self.function = torch.compile(traced, dynamic=False, fullgraph=True)

    def run(self, state: list[Tensor], arrays: list[np.ndarray]) -> list[Tensor]:
        *given, fed = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
        return self.function(state, given, fed)


class CompiledTorchBackend(TorchBackend):
    name = "torch_compiled"
    primitives = TorchBackend.primitives | {
        "add_over_root": lambda x, y, square, epsilon, factor: (
            x + factor * y / (square.sqrt() + epsilon)
        ),
        "linear": ops.REFERENCE["stacked_linear"],
        "stacked_linear": ops.REFERENCE["stacked_linear"],
        "cond": _cond,
        "argsort": lambda x: x.argsort(-1),
    }

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        return StaticFunction(entry, frame, _Compiled, self.to_host)


BACKEND = CompiledTorchBackend()
