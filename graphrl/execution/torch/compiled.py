"""PyTorch with each entry point traced, backward pass included, and given to `torch.compile`."""

from collections.abc import Callable

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from graphrl import ops, tree
from graphrl.execution.backend import Function
from graphrl.execution.staging import Compiled, StaticFunction, Trace
from graphrl.execution.torch.backend import TorchBackend
from graphrl.graph import EntryPoint, Storage
from graphrl.graph.frame import Frame
from graphrl.tensor import Native
from graphrl.tree import Tree


def _cond(condition: Native, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    trace = ops.active.get()
    if not isinstance(trace, Trace):
        return ops.REFERENCE["cond"](condition, if_true, if_false)
    both = trace.branch(if_true), trace.branch(if_false)
    return trace.after_branch(*tree.map_leaves(lambda x, y: torch.where(condition, x, y), *both))


def can_trace(entry: EntryPoint) -> bool:
    """Whether an entry point is a fixed series of operations that changes nothing in place."""
    return not entry.loops and not any(isinstance(v, Storage) for v in entry.reads)


class _Compiled(Compiled):
    def __init__(self, owner: StaticFunction, arguments: Tree) -> None:
        super().__init__(owner, arguments)
        state = [torch.from_numpy(np.zeros(v.shape, v.dtype)) for v in owner.reads]
        given = [torch.tensor(np.array(array, order="C")) for array in self.arrays]
        self.pure(state, given, None)
        tapes = list(map(torch.tensor, self.tapes))
        traced = make_fx(lambda *inputs: self.pure(*inputs))(state, given, tapes)
        self.function = torch.compile(traced, dynamic=False, fullgraph=True)

    def run(self, state: list[Native], arrays: list[np.ndarray]) -> list[Native]:
        given = [torch.from_numpy(np.asarray(array, order="C")) for array in arrays]
        return self.function(state, given, list(map(torch.from_numpy, self.tapes)))


class CompiledTorchBackend(TorchBackend):
    name = "torch_compiled"
    is_slowed_by_storages = True
    primitives = TorchBackend.primitives | {
        "add_over_root": lambda x, y, square, epsilon, factor: (
            x + factor * y / (square.sqrt() + epsilon)
        ),
        "linear": ops.REFERENCE["stacked_linear"],
        "stacked_linear": ops.REFERENCE["stacked_linear"],
        "cond": _cond,
        "either": _cond,
        "argsort": lambda x: x.argsort(-1),
    }

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        if not can_trace(entry):
            return self.bind_eagerly(entry, frame)
        return StaticFunction(entry, frame, _Compiled, self.to_host)


BACKEND = CompiledTorchBackend()
