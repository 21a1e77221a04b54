"""What a backend provides, and how one is chosen."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphrl import ops, tree
from graphrl.errors import SpecError, import_extra
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame
from graphrl.ops import Primitives, Tensor
from graphrl.spec import unknown
from graphrl.tree import Tree

_LIBRARIES = ("numpy", "torch", "tensorflow")
BACKENDS = (*_LIBRARIES, "torch_compiled")

Function = Callable[..., Tree]
"""An entry point as its callers see it: NumPy arrays in, NumPy arrays out."""


class Backend:
    """A table of primitives, run define-by-run unless a subclass overrides `bind`."""

    name: str
    primitives: Primitives

    def to_host(self, tensor: Tensor) -> np.ndarray:
        """A tensor as a NumPy array, which may share its memory."""
        return np.asarray(tensor)

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point in the frame."""
        to_device, to_host = self.primitives["constant"], self.to_host

        def call(*arguments: Tree) -> Tree:
            outputs = frame.run(entry.function, *tree.map_leaves(to_device, arguments))
            return tree.map_leaves(to_host, outputs)

        return call

    def bind_repeated(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point along one more leading axis of its arguments."""
        once = self.bind(entry, frame)

        def call(*arguments: Tree) -> Tree:
            outputs = [once(*item) for item in tree.unstack(arguments)]
            return tree.map_leaves(lambda *steps: np.array(steps), *outputs)

        return call


def installed_backends() -> list[str]:
    """The backends that can run here. Nothing is imported to find out."""
    return [name for name in _LIBRARIES if importlib.util.find_spec(name)]


def load_backend(name: str) -> Backend:
    """The backend of that name; "auto" takes the fastest installed one, and says so."""
    name = name.lower().replace("-", "_")
    if name == "auto":
        name = installed_backends()[-1]
        print(f"graphrl: using the {name} backend", file=sys.stderr)
    if name not in BACKENDS:
        raise SpecError(unknown("backend", name, ["auto", *BACKENDS]))
    return import_extra(f"graphrl.execution.{name}_backend", name.partition("_")[0]).BACKEND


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
    planes: Tensor, height: int, width: int, method: Literal["area", "bilinear"]
) -> Tensor:
    """`ops.resize` as two matrix products, for backends that cannot call OpenCV."""
    weights = _resize_weights((planes.shape[1], planes.shape[2]), (height, width), method)
    resized = ops.cast(planes, "float32")
    for matrix in reversed(weights):
        resized = ops.transpose(resized @ ops.constant(matrix), (0, 2, 1))
    return ops.cast(ops.round(resized), "uint8") if "uint8" in str(planes.dtype) else resized
