"""Trees: dicts, tuples, named tuples and lists, nested to any depth. `None` is an empty branch."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

Tree = Any
"""Its structure follows from a space at run time, so no static type could check it."""

ARRAYS = (np.ndarray, np.generic)
_SEQUENCES = (tuple, list)


def _like(sequence: tuple[Any, ...] | list[Any], children: list[Any]) -> Tree:
    kind = type(sequence)
    return children if kind is list else tuple.__new__(kind, children)  # type: ignore[type-var]


def like(branch: Tree, children: list[Any]) -> Tree:
    """A dict, tuple or list like `branch`, with other children."""
    if isinstance(branch, dict):
        return dict(zip(branch, children, strict=True))
    return _like(branch, children)


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and the matching leaves of `others`."""
    if not others:
        return _map(function, tree)
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *[x[key] for x in others]) for key in tree}
    if isinstance(tree, _SEQUENCES):
        return _like(tree, [map_leaves(function, *row) for row in zip(tree, *others, strict=True)])
    return function(tree, *others)


def _map(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """`map_leaves` for a single tree, which every update runs several times."""
    if isinstance(tree, _SEQUENCES):
        return _like(tree, [None if child is None else _map(function, child) for child in tree])
    if isinstance(tree, dict):
        return {key: _map(function, child) for key, child in tree.items()}
    return None if tree is None else function(tree)


def join_keys(parent: str, child: str | int) -> str:
    """The key of a child, such as `camera/0`. The key of the root is empty."""
    return f"{parent}/{child}" if parent and child != "" else f"{parent}{child}"


def hashable(key: Tree) -> Hashable:
    """A dict's key as it came from JSON, which has lists for tuples."""
    return tuple(map(hashable, key)) if isinstance(key, list) else key


def map_with_keys(function: Callable[[str, Any], Any], tree: Tree, key: str = "") -> Tree:
    """Apply `function` to the key and value of each leaf."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {name: map_with_keys(function, tree[name], join_keys(key, name)) for name in tree}
    if isinstance(tree, _SEQUENCES):
        names = getattr(tree, "_fields", range(len(tree)))
        pairs = zip(names, tree, strict=True)
        return _like(tree, [map_with_keys(function, c, join_keys(key, name)) for name, c in pairs])
    return function(key, tree)


def leaves(tree: Tree) -> list[Any]:
    """The leaves, in order."""
    found: list[Any] = []
    _map(found.append, tree)
    return found


def keyed_leaves(tree: Tree) -> dict[str, Any]:
    """The leaves by key, in order."""
    found: dict[str, Any] = {}
    map_with_keys(found.__setitem__, tree)
    return found


def unflatten(template: Tree, values: Iterable[Any]) -> Tree:
    """A tree like `template` with `values` as its leaves."""
    remaining = iter(values)
    return _map(lambda _: next(remaining), template)


def unstack(batch: Tree) -> list[Tree]:
    """A tree for each position along the first axis of the leaves."""
    return [unflatten(batch, row) for row in zip(*leaves(batch), strict=True)]


def stack(trees: Sequence[Tree]) -> Tree:
    """The inverse of `unstack`, for NumPy arrays."""
    return map_leaves(lambda *rows: np.array(rows), *trees)


def flatten(tree: Tree, found: list[Any]) -> Hashable:
    """Append the arrays to `found`, and return an outline with their shapes and all else."""
    if isinstance(tree, dict):
        return tuple([(key, flatten(child, found)) for key, child in tree.items()])
    if isinstance(tree, _SEQUENCES):
        return tuple([flatten(child, found) for child in tree])
    if not isinstance(tree, ARRAYS):
        return tree
    found.append(tree)
    return tree.shape, tree.dtype
