"""Spaces to and from JSON."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from graphrl.errors import BuildError, SpecError
from graphrl.spaces.structure import AnySpace, space_tree
from graphrl.spec import normalise, unknown
from graphrl.tree import hashable

_KINDS = ("box", "discrete", "multi_discrete", "multi_binary", "dict", "tuple")


def _bounds_to_json(bounds: np.ndarray) -> Any:
    """One number if all are equal. Infinity, which JSON lacks, becomes a string."""
    if bounds.size and (bounds == bounds.flat[0]).all():
        bounds = np.asarray(bounds.flat[0])
    return np.where(np.isinf(bounds), bounds.astype(str), bounds.astype(object)).tolist()


def keyed_to_json(entries: dict[Any, Any]) -> dict[str, Any] | list[list[Any]]:
    """An object if all keys are strings, which JSON demands, and else a list of pairs."""

    def plain(key: Any) -> Any:
        if isinstance(key, tuple):
            return list(map(plain, key))
        key = key.item() if isinstance(key, np.generic) else key
        if not isinstance(key, str | int | float):
            raise BuildError(f"a key must be a string, a number or a tuple of those, got {key!r}")
        return key

    if all(isinstance(key, str) for key in entries):
        return entries
    return [[plain(key), value] for key, value in entries.items()]


def keyed_from_json(data: dict[str, Any] | list[list[Any]]) -> dict[Any, Any]:
    """The inverse of `keyed_to_json`."""
    return {hashable(key): value for key, value in data} if isinstance(data, list) else data


def to_json(space: AnySpace) -> dict[str, Any]:
    """The JSON form of a space."""
    leaf = space_tree(space)
    if isinstance(space, Dict):
        return {"type": "dict", "spaces": keyed_to_json({k: to_json(x) for k, x in space.items()})}
    if isinstance(space, Tuple):
        return {"type": "tuple", "spaces": [to_json(child) for child in space.spaces]}
    if isinstance(space, MultiBinary):
        return {"type": "multi_binary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Box):
        bounds = {"low": _bounds_to_json(space.low), "high": _bounds_to_json(space.high)}
        return {"type": "box", **bounds, "shape": list(space.shape), "dtype": leaf.dtype.name}
    common = {"start": leaf.start.tolist(), "dtype": leaf.dtype.name}
    if isinstance(space, Discrete):
        return {"type": "discrete", "n": int(space.n), **common}
    return {"type": "multi_discrete", "nvec": leaf.nvec.tolist(), **common}


def _box(low: Any, high: Any, shape: list[int], dtype: Any = "float32") -> Box:
    low, high = (np.full(shape, np.array(b, object).astype(dtype)) for b in (low, high))
    return Box(low, high, shape, dtype)


def from_json(data: dict[str, Any], path: tuple[str | int, ...] = ()) -> AnySpace:
    """The space that a JSON form describes."""
    try:
        fields = dict(data)
        name = str(fields.pop("type"))
        match normalise(name):
            case "dict":
                pairs = keyed_from_json(fields["spaces"]).items()
                return Dict([(k, from_json(v, (*path, "spaces", k))) for k, v in pairs])
            case "tuple":
                items = enumerate(fields["spaces"])
                return Tuple([from_json(v, (*path, "spaces", i)) for i, v in items])
            case "box":
                return _box(**fields)
            case "discrete":
                return Discrete(**fields)
            case "multidiscrete":
                return MultiDiscrete(**fields)
            case "multibinary":
                return MultiBinary(**fields)
    except SpecError:
        raise
    except KeyError as error:
        raise SpecError("this key is required", (*path, error.args[0])) from error
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise SpecError(f"not a valid space: {error}", path) from error
    raise SpecError(unknown("space", name, _KINDS), (*path, "type"))
