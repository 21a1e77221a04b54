"""What a backend provides, and how one is chosen."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from graphrl import ops, tree
from graphrl.errors import BuildError, SpecError, import_extra
from graphrl.execution.replicas import ThreadedReplicas, means_in_memory
from graphrl.graph import EntryPoint, Graph
from graphrl.graph.frame import Frame
from graphrl.ops import Primitives, Tensor
from graphrl.spec import Spec, unknown
from graphrl.tree import Tree

_LIBRARIES = ("numpy", "torch", "tensorflow")
BACKENDS = (*_LIBRARIES, "torch_compiled")

Device = Literal["auto", "cpu", "cuda"]
MIN_GPU_PRODUCTS = 200_000
"""With fewer multiplications for each sample, "auto" stays on the CPU."""

Function = Callable[..., Tree]
"""An entry point as its callers see it: NumPy arrays in, NumPy arrays out."""


class Backend:
    """A table of primitives, run define-by-run unless a subclass overrides `bind`."""

    name: str
    primitives: Primitives

    def to_host(self, tensor: Tensor) -> np.ndarray:
        """A tensor as a NumPy array, which may share its memory."""
        return np.asarray(tensor)

    def has_gpu(self) -> bool:
        """Whether this backend can use a CUDA device here."""
        return False

    def on(self, device: Literal["cpu", "cuda"]) -> "Backend":
        """This backend with its tensors on a device that it has."""
        return self

    def bind_eagerly(self, entry: EntryPoint, frame: Frame) -> Function:
        """A function that runs the entry point in the frame, define-by-run."""
        to_device, to_host = self.primitives["constant"], self.to_host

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


def installed_backends() -> list[str]:
    """The backends that can run here. Nothing is imported to find out."""
    return [name for name in _LIBRARIES if importlib.util.find_spec(name)]


def is_installed(backend: str) -> bool:
    """Whether the backend of that name can run here."""
    return backend.partition("_")[0] in installed_backends()


def _needed_libraries(components: Iterable[Any]) -> dict[str, Any]:
    """The components that wrap a framework's own model, by that framework."""
    wrappers = [part for part in components if getattr(type(part), "library", None) in _LIBRARIES]
    return {part.library: part for part in reversed(wrappers)}


def cheapest_backend(spec: Spec) -> str:
    """NumPy, which loads nothing, unless the spec wraps a framework's model."""
    return next(iter(_needed_libraries(spec.walk())), "numpy")


def check_backend(graph: Graph, backend: str) -> str:
    """Refuse a backend that cannot run a wrapped model; for "auto", choose the one that can."""
    for library, part in _needed_libraries(graph.paths).items():
        backend = library if backend == "auto" else backend
        if backend.lower().partition("_")[0] != library:
            raise BuildError(
                f"{graph.paths[part]} wraps a {library} model, which cannot run on {backend}"
            )
    return backend


def load_backend(name: str) -> Backend:
    """The backend of that name; "auto" takes the fastest installed one, and says so."""
    name = name.lower().replace("-", "_")
    if name == "auto":
        name = installed_backends()[-1]
        print(f"graphrl: using the {name} backend", file=sys.stderr)
    if name not in BACKENDS:
        raise SpecError(unknown("backend", name, ["auto", *BACKENDS]))
    return import_extra(f"graphrl.execution.{name}_backend", name.partition("_")[0]).BACKEND


def place(backend: Backend, device: Device, graph: Graph) -> Backend:
    """The backend on a device. "auto" takes a GPU for a large network, if there is one."""
    if device == "auto":
        products = max(entry.products for entry in graph.entry_points.values())
        device = "cuda" if products >= MIN_GPU_PRODUCTS and backend.has_gpu() else "cpu"
    elif device == "cuda" and not backend.has_gpu():
        raise SpecError(f"the {backend.name} backend finds no CUDA device here", ("device",))
    return backend.on(device)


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
