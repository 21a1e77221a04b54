"""Recording NumPy operations as lines of Python."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphrl import tree
from graphrl.tensor import Native
from graphrl.tree import Tree

_COUNTING = operator.add, operator.sub, operator.mod


class Line(NamedTuple):
    """One line of a listing."""

    depth: int
    text: str
    uses: set[str]
    defines: str | None
    """Its result, if it has no other effect; then it is dropped unless that is used."""


class Listing:
    """The body of a function that is being recorded, and the objects that it refers to."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.constants: dict[str, object] = {}
        self.depth, self._count = 1, 0

    def symbol(self, example: object) -> "Symbol":
        """A new local name."""
        self._count += 1
        return Symbol(self, f"x{self._count}", example)

    def text_of(self, value: Tree, uses: set[str]) -> str:
        """An expression for a symbol, a tree that holds some, or any constant."""
        if isinstance(value, Symbol):
            uses.add(value.name)
            return value.name
        if value is None or type(value) is int:
            return f"({value})"
        if not has_symbols(value):
            self.constants[name := f"c{len(self.constants)}"] = value
            return name
        if isinstance(value, dict):
            pairs = (f"{self.text_of(k, uses)}: {self.text_of(x, uses)}" for k, x in value.items())
            return f"{{{', '.join(pairs)}}}"
        items = "".join(f"{self.text_of(child, uses)}, " for child in value)
        if type(value) in (list, tuple):
            return f"[{items}]" if type(value) is list else f"({items})"
        return f"tuple.__new__({self.text_of(type(value), uses)}, ({items}))"

    def add(self, template: str, *values: Tree, defines: "Symbol | None" = None) -> None:
        """Add a line, with the values in the places of `{}`."""
        uses: set[str] = set()
        text = template.format(*(self.text_of(value, uses) for value in values))
        self.lines.append(Line(self.depth, text, uses, None if defines is None else defines.name))

    def compute(
        self, example: object, template: str, *values: Tree, keep: bool = False
    ) -> "Symbol":
        """A symbol for an expression. With `keep`, it is evaluated even if nothing uses it."""
        result = self.symbol(example)
        self.add(f"{result.name} = {template}", *values, defines=None if keep else result)
        return result

    def source(self, header: str) -> str:
        """The function, without the lines that nothing needs."""
        needed: set[str] = set()
        kept = []
        for depth, text, uses, defines in reversed(self.lines):
            if defines is None or defines in needed:
                needed |= uses
                kept.append("    " * depth + text)
        return "\n".join([header, *reversed(kept)])


def has_symbols(value: Tree) -> bool:
    """Whether a tree holds anything that is not known until the function runs."""
    return any(isinstance(leaf, Symbol) for leaf in tree.leaves(value))


def examples(value: Tree) -> Tree:
    """A tree with an example in place of each symbol."""
    return tree.map_leaves(lambda x: x.example if isinstance(x, Symbol) else x, value)


def as_typed(number: Native, result: object) -> Native:
    """A Python number in the dtype of a result, if NumPy would convert it so; else as it is."""
    if type(number) not in (bool, int, float) or not isinstance(result, (np.ndarray, np.generic)):
        return number
    if np.result_type(result, number) != result.dtype:
        return number
    typed = np.array(number).astype(result.dtype)
    if typed != number:  # An integer that does not fit.
        return number
    return typed if result.ndim else typed[()]


def _element(x: Native) -> Native | None:
    """An int64 of any shape with one element as a scalar, if that takes no work."""
    if not isinstance(x, Symbol):
        return np.int64(np.ravel(x)[0])
    return x.element if np.ndim(x.example) else x


def _operator(function: Callable[..., object], template: str, is_reflected: bool = False) -> Any:
    def method(self: "Symbol", *others: Tree) -> "Symbol":
        operands = (*others, self) if is_reflected else (self, *others)
        example = function(*examples(operands))
        if function not in (
            operator.getitem,
            operator.pow,
        ):  # NumPy has quick ways for some powers.
            operands = tuple(as_typed(x, self.example) for x in operands)
        result = self.listing.compute(example, template, *operands)
        if function in _COUNTING and result.is_one_index():
            elements = list(map(_element, operands))
            if all(x is not None for x in elements):
                result.element = self.listing.compute(result.example[0], template, *elements)
        return result

    return method


class Symbol:
    """Stands for an array or number. Its example gives the shape and dtype of what follows."""

    __array_ufunc__ = None  # So that an array's operators defer to the reflected ones here.

    def __init__(self, listing: Listing, name: str, example: Any) -> None:
        self.listing, self.name, self.example = listing, name, example
        self.element: Symbol | None = None
        """The same as a scalar, for one index that was worked out from scalars."""

    shape = property(lambda self: self.example.shape)
    ndim = property(lambda self: self.example.ndim)
    dtype = property(lambda self: self.example.dtype)

    def is_one_index(self) -> bool:
        """Whether it is an int64 array of shape [1]."""
        return isinstance(self.example, np.ndarray) and (self.shape, self.dtype) == ((1,), np.int64)

    def __len__(self) -> int:
        return len(self.example)

    def __iter__(self) -> Iterator["Symbol"]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no value yet")

    def __array__(self, *options: object, **named: object) -> np.ndarray:
        raise TypeError("a symbol has no value yet")

    __getitem__ = _operator(operator.getitem, "{}[{}]")
    __neg__ = _operator(operator.neg, "-{}")
    __invert__ = _operator(operator.invert, "~{}")


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_ARITHMETIC |= {"pow": "**", "matmul": "@", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    _function, _template = getattr(operator, f"__{_name}__"), f"{{}} {_sign} {{}}"
    setattr(Symbol, f"__{_name}__", _operator(_function, _template))
    if _name in _ARITHMETIC:
        setattr(Symbol, f"__r{_name}__", _operator(_function, _template, is_reflected=True))
