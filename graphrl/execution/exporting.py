"""Writing a graph function, with its variables as constants, in the formats of other runtimes."""

import contextlib
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphrl import storage
from graphrl.errors import DataError, import_extra
from graphrl.execution.choosing import check_backend, load_backend
from graphrl.execution.executor import Executor
from graphrl.graph.frame import Frame
from graphrl.host import Host, Stream
from graphrl.notices import notice
from graphrl.ops import Primitives, Shape
from graphrl.tensor import Native

Policy = Callable[[dict[str, Native]], dict[str, Native]]


def _frozen(executor: Executor, primitives: Primitives, policy: Policy) -> Policy:
    variables = executor.graph.variables
    weights = executor.get(variables.values())

    class Constants(Frame):
        def read(self, variable: Any) -> Native:
            self.values[variable] = primitives["constant"](weights[variable.path])
            return self.values[variable]

        def feed(self, function: Any, shape: Any) -> Native:
            raise DataError(
                "the greedy policy draws, counts or follows a schedule; it has no fixed form"
            )

        def draw(self, stream: Stream, shape: Shape) -> Native:
            return self.feed(None, shape)

    return lambda given: Constants(primitives, {}, "evaluate", Host(0)).run(policy, given)


def _for_any_batch(
    policy: Policy,
    inputs: dict[str, np.ndarray],
    vectorize: Callable[..., Any],
    reshape: Callable[..., Native],
) -> Policy:
    """A policy for one environment, as one for any number of them.

    Graph functions know the size of their batch, so the framework has to vectorise them.
    """

    def batched(given: dict[str, Native]) -> dict[str, Native]:
        each = {name: reshape(given[name], (-1, *x.shape)) for name, x in inputs.items()}
        results = vectorize(policy, each)
        return {name: reshape(x, (-1, *x.shape[2:])) for name, x in results.items()}

    return batched


def _onnx_program(
    executor: Executor, policy: Policy, inputs: dict[str, np.ndarray], is_free: bool
) -> Any:
    torch = import_extra("torch", "export")
    primitives, shapes = load_backend("torch_compiled").primitives, None
    examples = {name: torch.from_numpy(array) for name, array in inputs.items()}
    frozen = _frozen(executor, primitives, policy)
    names = list(frozen(examples))
    if is_free:
        from graphrl.execution.torch.vectorizing import PRIMITIVES

        single = _frozen(executor, primitives | PRIMITIVES, policy)
        frozen = _for_any_batch(single, inputs, lambda f, x: torch.vmap(f)(x), torch.reshape)
        # The exporter would take a batch of one to be fixed. A team's states have more rows.
        examples = {name: torch.cat([x, x]) for name, x in examples.items()}
        batch = torch.export.Dim("batch")
        shapes = (tuple({0: batch if len(x) == 1 else len(x) * batch} for x in inputs.values()),)

    class Module(torch.nn.Module):  # type: ignore[name-defined, misc]
        def forward(self, *given: Native) -> tuple[Native, ...]:
            return tuple(frozen(dict(zip(inputs, given, strict=True))).values())

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the libraries that it lacks.
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": list(inputs), "output_names": names, "dynamic_shapes": shapes}
        return torch.onnx.export(
            Module().eval(), tuple(examples.values()), verbose=False, **options
        )


def _write_onnx(
    executor: Executor, policy: Policy, inputs: dict[str, np.ndarray], path: Path, is_free: bool
) -> None:
    import_extra("onnxscript", "export")
    check_backend(executor.graph, "torch")
    if is_free:
        # A user's own module may have an operation that PyTorch cannot vectorise for any size.
        with contextlib.suppress(import_extra("torch.onnx", "export").OnnxExporterError):
            program = _onnx_program(executor, policy, inputs, True)
            if not any(x.shape.is_static(0) for x in program.model.graph.inputs):
                program.save(path, external_data=False)
                return
        problem = "a layer allows no free batch in ONNX, so it takes one environment at a time"
        notice(f"{problem}; give a batch size for more")
    _onnx_program(executor, policy, inputs, False).save(path, external_data=False)


def _write_saved_model(
    executor: Executor, policy: Policy, inputs: dict[str, np.ndarray], path: Path, is_free: bool
) -> None:
    frozen = _frozen(executor, load_backend("tensorflow").primitives, policy)
    check_backend(executor.graph, "tensorflow")
    tf = import_extra("tensorflow", "export")
    signature = {
        name: tf.TensorSpec((None if is_free else len(x), *x.shape[1:]), x.dtype, name)
        for name, x in inputs.items()
    }
    if is_free:
        frozen = _for_any_batch(frozen, inputs, tf.vectorized_map, tf.reshape)
    module = tf.Module()
    module.act = tf.function(lambda **given: frozen(given), autograph=False)
    tf.saved_model.save(module, str(path), signatures=module.act.get_concrete_function(**signature))


def write_policy(
    format: str,
    executor: Executor,
    policy: Policy,
    inputs: dict[str, np.ndarray],
    path: Path,
    is_free: bool,
) -> None:
    """Write `policy` for inputs of the shapes and dtypes of these examples.

    If the batch `is_free`, they are one environment's.
    """
    writers = {"onnx": _write_onnx, "saved_model": _write_saved_model}
    if format not in writers:
        raise ValueError(f"format must be one of {', '.join(writers)}, got {format!r}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with storage.replacing(path) as draft:
            writers[format](executor, policy, inputs, draft, is_free)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error}") from error
