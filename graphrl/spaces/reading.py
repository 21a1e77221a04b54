"""Checked conversion of values from outside into batches of arrays."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from graphrl.errors import DataError
from graphrl.spaces.structure import AnySpace, categories, graph_dtype
from graphrl.tree import Tree


def flag(value: Any, name: str) -> bool:
    """One truth value, which may stand in an array or list. Python takes any such list for true."""
    if isinstance(value, bool | np.bool_) or value is None:
        return bool(value)
    flags = np.ravel(value)
    if flags.size != 1 or flags.dtype.kind not in "biuf":
        raise DataError(f"{name} must be true or false, got {value!r:.60}")
    return bool(flags[0])


class Reader:
    """Copies a list of members of a space, or a batch of them, into arrays of graph dtypes.

    Wrong shapes, missing keys, categories out of range, NaN and infinity raise `DataError`.
    """

    def __init__(self, space: AnySpace, name: str) -> None:
        self.space, self.name = space, name
        self.children: dict[Any, Reader] | None = None
        if isinstance(space, (Dict, Tuple)):
            pairs = space.items() if isinstance(space, Dict) else enumerate(space.spaces)
            self.children = {key: Reader(child, f"{name}[{key!r}]") for key, child in pairs}
            return
        self.shape, self.dtype = space.shape or (), graph_dtype(space)
        self.is_float = self.dtype.kind == "f"
        self.categories = categories(space)

    def __call__(self, values: Any) -> Tree:
        if self.children is not None:
            parts = {key: read(self._child(values, key)) for key, read in self.children.items()}
            return parts if isinstance(self.space, Dict) else tuple(parts.values())
        try:
            array = np.array(values, self.dtype if self.is_float else None)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name} does not fit {self.space}: {error}") from None
        if array.shape[1:] != self.shape or not array.ndim:
            raise DataError(
                f"{self.name} has shape {array.shape[1:]}, but its space has {self.shape}"
            )
        if not self.is_float:
            return self._exact(array)
        flat = array.ravel()
        # For a few numbers, Python's sum is quicker than any call of NumPy's.
        if not (math.isfinite(sum(flat.tolist())) if flat.size < 64 else np.isfinite(flat).all()):
            raise DataError(f"{self.name} holds NaN or infinity")
        return array

    def _child(self, values: Any, key: Any) -> Any:
        try:
            return [value[key] for value in values] if isinstance(values, list) else values[key]
        except (KeyError, IndexError, TypeError):
            raise DataError(f"{self.name} has no entry {key!r}") from None

    def _exact(self, array: np.ndarray) -> np.ndarray:
        """Integers and flags, whose values a cast must not change."""
        fits = array.dtype.kind in "biuf"
        if fits and array.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                given, array = array, array.astype(self.dtype)
            fits = not np.count_nonzero(given != array)
        if fits and self.categories is not None:
            index = array - self.categories[0]
            fits = not np.count_nonzero((index < 0) | (index >= self.categories[1]))
        if not fits:
            raise DataError(f"{self.name} holds a value outside {self.space}")
        return array
