"""How an operation finds the version of the backend that is running."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from graphrl.tensor import Tensor

if TYPE_CHECKING:
    from graphrl.graph.frame import Frame

Shape = Sequence[int]
Axis = int | tuple[int, ...] | None
Primitives = dict[str, Callable[..., Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

REFERENCE: Primitives = {}


class Replica(NamedTuple):
    """One of several runs of a graph function, side by side, each on its part of a batch."""

    number: int = 0
    of: int = 1
    mean: Callable[[Tensor], Tensor] = lambda x: x


class _NoExecutor:
    """Outside an executor, operations run on NumPy, and there are no variables or draws."""

    primitives, intercept, all_true, precision = REFERENCE, None, None, "float32"

    def __getattr__(self, name: str) -> None:
        raise RuntimeError(
            "draws and variables need an executor; use graphrl.build or ComponentTest"
        )


_OUTSIDE = cast("Frame", _NoExecutor())
active: ContextVar["Frame"] = ContextVar("active", default=_OUTSIDE)


def primitive(reference: _Function) -> _Function:
    """Declare an operation that every backend provides."""
    name, current = reference.__name__, active.get
    REFERENCE[name] = reference

    @functools.wraps(reference)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        return current().primitives[name](*arguments, **options)

    return cast(_Function, dispatch)


def elementwise(name: str, reference: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    """Declare a primitive of one tensor that keeps its shape."""
    REFERENCE[name], current = reference, active.get

    def dispatch(x: Tensor) -> Tensor:
        return current().primitives[name](x)

    dispatch.__name__, dispatch.__doc__ = name, f"`{name}` of each element."
    return dispatch
