"""PyTorch on a GPU. An update is captured in a CUDA graph, and a round waits for the GPU once."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from graphrl import tree
from graphrl.errors import SpecError
from graphrl.execution.backend import Backend, Function
from graphrl.execution.replicas import ThreadedReplicas, means_in_memory
from graphrl.execution.staging import Compiled, StaticFunction, Trace
from graphrl.execution.torch.backend import TorchBackend
from graphrl.execution.torch.compiled import CompiledTorchBackend, can_trace
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame
from graphrl.tensor import Native
from graphrl.tree import Tree

_WARM_UP_RUNS = 3


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    """Turn TF32 off for a while. With it, a GPU keeps only 10 bits of each factor."""
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    earlier = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, earlier, strict=True):
            setting.fp32_precision = precision


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Keep the garbage collector still: freeing another agent's graph would break a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Captured(Compiled):
    """The graph reads and writes the same buffers each time, so values are copied in and out."""

    def __init__(self, backend: "CudaBackend", owner: StaticFunction, arguments: Tree) -> None:
        super().__init__(owner, arguments)
        self.backend, upload = backend, backend.primitives["constant"]
        constants: dict[Any, Native] = {}

        def constant(array: np.ndarray) -> Native:
            """Nothing may be uploaded during the capture, so it takes those of the runs before."""
            if (key := (array.dtype, array.shape, array.tobytes())) not in constants:
                constants[key] = upload(array)
            return constants[key]

        class CapturedTrace(Trace):
            def __init__(self, *given: Any) -> None:
                super().__init__(*given)
                self.primitives = backend.primitives | {"constant": constant}

        self.trace_class = CapturedTrace
        state = [upload(np.zeros(variable.shape, variable.dtype)) for variable in owner.reads]
        given = [upload(np.array(array)) for array in self.arrays]
        self.pure(state, given, None)
        tapes = [upload(tape.copy()) for tape in self.tapes]
        self.inputs = [*state, *given, *tapes]
        with _without_collecting():
            self.replay, self.outputs = backend.capture(lambda: self.pure(state, given, tapes))

    def run(self, state: list[Native], arrays: list[np.ndarray]) -> list[Native]:
        sources = [*state, *map(self.backend.staged, [*arrays, *self.tapes])]
        for buffer, source in zip(self.inputs, sources, strict=True):
            buffer.copy_(source, non_blocking=True)
        self.replay()
        return [output.clone() for output in self.outputs]


class CudaBackend(TorchBackend):
    is_slowed_by_storages = True

    def __init__(self, device: Any) -> None:
        self.device, on_cpu = device, TorchBackend.primitives["constant"]
        self.primitives = CompiledTorchBackend.primitives | {
            "constant": lambda array: on_cpu(array).to(device)
        }

    def to_host(self, tensor: Native) -> np.ndarray:
        return super().to_host(tensor.cpu() if isinstance(tensor, torch.Tensor) else tensor)

    def has_bfloat16(self) -> bool:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))

    def staged(self, array: np.ndarray) -> Native:
        """A copy from which the GPU can fetch while the host goes on."""
        return TorchBackend.primitives["constant"](array).pin_memory()

    def capture(self, function: Callable[[], Tree]) -> tuple[Callable[[], None], Tree]:
        """A function that repeats the GPU's work in `function`, and the outputs that it fills."""
        side, graph = torch.cuda.Stream(self.device), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_RUNS):
                function()
        torch.cuda.current_stream(self.device).wait_stream(side)
        with torch.cuda.graph(graph):
            outputs = function()
        return graph.replay, outputs

    def _captured(self, entry: EntryPoint, frame: Frame, to_host: Any) -> Function:
        return _in_float32()(
            StaticFunction(entry, frame, functools.partial(_Captured, self), to_host)
        )

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        if entry.mode != "learn" or not can_trace(entry):
            return _in_float32()(self.bind_eagerly(entry, frame))
        return self._captured(entry, frame, self.to_host)

    def bind_repeated(self, entry: EntryPoint, frame: Frame) -> Function:
        once = self._captured(entry, frame, lambda tensor: tensor)

        def call(*arguments: Tree) -> Tree:
            outputs = [once(*item) for item in tree.unstack(arguments)]
            return tree.map_leaves(lambda *steps: self.to_host(torch.stack(steps)), *outputs)

        return call

    def replica_backends(self, count: int) -> list[Backend]:
        """A GPU for each of so many replicas."""
        if count > (present := torch.cuda.device_count()):
            raise SpecError(
                f"needs a GPU for each, but there are {present}", ("execution", "replicas")
            )
        return [CudaBackend(torch.device("cuda", number)) for number in range(count)]

    def bind_replicated(self, entry: EntryPoint, frame: Frame, count: int) -> Function:
        means = means_in_memory(count, lambda value, own: value.to(own.device))
        return _in_float32()(ThreadedReplicas(entry, frame, self.replica_backends(count), means))
