"""Finding, loading and choosing backends and devices."""

import functools
import gc
import importlib.util
import shutil
import sys
from collections.abc import Iterable
from typing import Any, Literal, get_args

from graphrl.errors import BuildError, SpecError, import_extra
from graphrl.execution.backend import Backend
from graphrl.graph import EntryPoint, EpisodeState, Graph, Precision, Storage
from graphrl.notices import notice
from graphrl.spec import Spec, unknown

_LIBRARIES = ("numpy", "torch", "tensorflow")
BACKENDS = (*_LIBRARIES, "torch_compiled")

Device = Literal["auto", "cpu", "cuda"]
MIN_GPU_PRODUCTS = 200_000
"""With fewer multiplications for each sample of an update, "auto" stays on the CPU."""
MIN_TORCH_PRODUCTS = 100_000
"""With fewer, NumPy learns faster than define-by-run PyTorch."""
MIN_TORCH_CONVOLUTION = 5_000_000
"""With so many, PyTorch's faster convolutions make up for its overhead."""
MIN_TORCH_SORT = 600
"""With so many quantiles, sorting them elsewhere is faster than pairing them in XLA."""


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
    """The backend of that name."""
    name = name.lower().replace("-", "_")
    if name not in BACKENDS:
        raise SpecError(unknown("backend", name, ["auto", *BACKENDS]))
    library, _, variant = name.partition("_")
    module = f"graphrl.execution.{library}.{variant or 'backend'}"
    if library == "numpy" or module in sys.modules or not gc.isenabled():
        return import_extra(module, library).BACKEND
    gc.disable()  # Going through a framework's new objects again and again takes about a second.
    try:
        return import_extra(module, library).BACKEND
    finally:
        gc.enable()
        gc.collect()


def _entries(graph: Graph) -> list[EntryPoint]:
    """The entry points that do arithmetic, and not the bookkeeping of memories."""
    entries = graph.entry_points.values()
    return [x for x in entries if not any(isinstance(v, Storage) for v in x.reads)]


def _products(graph: Graph) -> int:
    return max((entry.products for entry in _entries(graph)), default=0)


def _wants_gpu(graph: Graph, device: Device) -> bool:
    return device == "cuda" or (device == "auto" and _products(graph) >= MIN_GPU_PRODUCTS)


def _fastest(graph: Graph, device: Device) -> str:
    """The installed backend that the benchmarks show to be fastest for such a graph."""
    entries, installed = _entries(graph), installed_backends()
    held = (x for part in graph.paths for x in part.attributes().values())
    remembers = any(isinstance(x, EpisodeState) for x in held)
    is_small = not remembers and device != "cuda" and _products(graph) < MIN_TORCH_PRODUCTS
    if any(x.convolves and x.products >= MIN_TORCH_CONVOLUTION for x in entries):
        order = ["torch", "tensorflow", "numpy"]
    elif any(entry.longest_sort >= MIN_TORCH_SORT for entry in entries):
        order = ["torch", "numpy", "tensorflow"]
    else:
        order = ["tensorflow", "numpy"] if is_small else ["tensorflow", "torch", "numpy"]
    order = [name for name in order if name in installed]
    # Only one of two frameworks may be built for the GPU, and asking both takes seconds.
    if _wants_gpu(graph, device) and shutil.which("nvidia-smi"):
        return next((name for name in order if load_backend(name).has_gpu()), order[0])
    return order[0]


def choose_backend(graph: Graph, name: str, device: Device) -> Backend:
    """A backend on a device. Either may be "auto"."""
    if (name := check_backend(graph, name.lower())) == "auto":
        name = _fastest(graph, device)
        notice(f"using the {name} backend")
    backend = load_backend(name)
    if device == "cuda" and not backend.has_gpu():
        raise SpecError(f"the {backend.name} backend finds no CUDA device here", ("device",))
    backend = backend.on("cuda" if _wants_gpu(graph, device) and backend.has_gpu() else "cpu")
    return backend.for_work(_products(graph) * graph.batch_rows)


@functools.cache
def _say_once(message: str) -> None:
    notice(message)


def choose_precision(backend: Backend, wanted: Precision) -> Precision:
    """The wanted precision, unless the backend's device would only be slowed by it."""
    if wanted not in get_args(Precision):
        raise SpecError(unknown("precision", wanted, get_args(Precision)))
    if wanted == "float32" or backend.has_bfloat16():
        return wanted
    _say_once(f"found no bfloat16 instructions, so the {backend.name} backend computes in float32")
    return "float32"
