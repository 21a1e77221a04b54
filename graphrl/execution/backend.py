"""What a backend provides."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphrl import ops, tree
from graphrl.execution import processor
from graphrl.execution.replicas import ThreadedReplicas, means_in_memory
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame
from graphrl.ops import Primitives
from graphrl.tensor import Native
from graphrl.tree import Tree

Function = Callable[..., Tree]
"""An entry point as its callers see it: NumPy arrays in, NumPy arrays out."""


class Backend:
    """A table of primitives, run define-by-run unless a subclass overrides `bind`."""

    name: str
    primitives: Primitives
    compiles_loops = False
    """Whether a loop of many steps runs without coming back to Python."""
    is_slowed_by_storages = False
    """Whether it compiles or captures only those entry points that use no storage."""

    def store(self, table: np.ndarray) -> Native:
        """A table as a tensor that can be changed in place."""
        return self.primitives["constant"](table)

    def to_host(self, tensor: Native) -> np.ndarray:
        """A tensor as a NumPy array, which may share its memory."""
        return np.asarray(tensor)

    def has_gpu(self) -> bool:
        """Whether this backend can use a CUDA device here."""
        return False

    def has_bfloat16(self) -> bool:
        """Whether its device has instructions that multiply in bfloat16."""
        return processor.has_bfloat16()

    def on(self, device: Literal["cpu", "cuda"]) -> "Backend":
        """This backend with its tensors on a device that it has."""
        return self

    def for_work(self, products: int) -> "Backend":
        """This backend, set up for updates whose forward passes have so many multiplications."""
        return self

    def bind_eagerly(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point in the frame, define-by-run."""
        constant, to_host = self.primitives["constant"], self.to_host

        def to_device(value: object) -> object:
            return constant(value) if isinstance(value, tree.ARRAYS) else value

        def call(*arguments: Tree) -> Tree:
            outputs = frame.run(entry.function, *tree.map_leaves(to_device, arguments))
            return tree.map_leaves(to_host, outputs)

        return call

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point in the frame."""
        return self.bind_eagerly(entry, frame)

    def bind_repeated(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point along one more leading axis of its arguments."""
        return in_turn(self.bind(entry, frame))

    def bind_replicated(self, entry: EntryPoint, frame: Frame, count: int) -> Function:
        """The same, but with `count` replicas that run side by side and average their gradients."""
        return ThreadedReplicas(entry, frame, [self] * count, means_in_memory(count))


def in_turn(function: Function) -> Function:
    """A function that calls `function` along one more leading axis of the arguments."""
    return lambda *arguments: tree.stack([function(*item) for item in tree.unstack(arguments)])


@functools.cache
def _resize_weights(
    source: tuple[int, int], size: tuple[int, int], method: Any
) -> list[np.ndarray]:
    """Resizing is linear and separable, so OpenCV's answers to single lines give its weights."""
    resize = ops.REFERENCE["resize"]
    rows, columns = (np.eye(length, dtype=np.float32) for length in source)
    by_row = [resize(line[None, :, None].repeat(source[1], 2), *size, method) for line in rows]
    by_column = [resize(line[None, None].repeat(source[0], 1), *size, method) for line in columns]
    return [np.array([x[0, :, 0] for x in by_row]), np.array([x[0, 0] for x in by_column])]


def resize_by_products(
    planes: Native, height: int, width: int, method: Literal["area", "bilinear"]
) -> Native:
    """`ops.resize` as two matrix products, for backends that cannot call OpenCV."""
    weights = _resize_weights((planes.shape[1], planes.shape[2]), (height, width), method)
    resized = ops.cast(planes, "float32")
    for matrix in reversed(weights):
        resized = ops.transpose(resized @ ops.constant(matrix), (0, 2, 1))
    return ops.cast(ops.round(resized), "uint8") if "uint8" in str(planes.dtype) else resized
