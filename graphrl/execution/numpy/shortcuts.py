"""Quicker ways to the same bits, which a trace can take as it knows each shape and dtype.

NumPy needs a microsecond or more to convert a Python number, or to treat a scalar as an array.
That is more than the arithmetic on a small batch.
"""

from collections.abc import Callable

import numpy as np

from graphrl.execution.numpy.symbols import Symbol, as_typed, examples
from graphrl.tensor import Native

Expression = tuple[str, tuple[object, ...]]
"""A template, and the values for its places."""


def _is_scalar(x: Native) -> bool:
    return isinstance(value := examples(x), (np.ndarray, np.generic)) and not value.ndim


def _where(result: np.ndarray, condition: Native, *choices: Native) -> Expression | None:
    x, y = (as_typed(choice, result) for choice in choices)
    if not result.ndim and all(_is_scalar(z) and z.dtype == result.dtype for z in (x, y)):
        return "({} if {} else {})[()]", (x, condition, y)
    return "{}({}, {}, {})", (np.where, condition, x, y)


def _clip(result: np.ndarray, x: Native, *limits: Native) -> Expression | None:
    low, high = (as_typed(limit, result) for limit in limits)
    return "{}({}({}, {}), {})", (np.minimum, np.maximum, x, low, high)


def _take(result: np.ndarray, table: Native, index: Native) -> Expression | None:
    is_element = _is_scalar(index) and not result.ndim
    return "{}[{}]" if is_element else "{}.take({}, 0)", (table, index)


def _reshape(result: np.ndarray, x: Symbol, shape: object) -> Expression | None:
    return ("{}", (x,)) if x.shape == result.shape else ("{}.reshape({})", (x, result.shape))


def _cast(result: np.ndarray, x: Symbol, dtype: str) -> Expression | None:
    if _is_scalar(x):
        return "{}({})", (result.dtype.type, x)
    return "{}.astype({}, 'C', 'unsafe', True, False)", (x, result.dtype)


def _sum(result: np.ndarray, x: Symbol, *_: object) -> Expression | None:
    is_one_term = (x.example.size, x.dtype) == (result.size, result.dtype) and result.ndim
    return ("{}.reshape({}).copy()", (x, result.shape)) if is_one_term else None


SHORTCUTS: dict[str, Callable[..., Expression | None]] = {
    "where": _where,
    "clip": _clip,
    "take": _take,
    "reshape": _reshape,
    "cast": _cast,
    "sum": _sum,
}
"""By primitive: from an example of the result and the arguments, an expression if there is one."""
