"""Components and their graph functions."""

import functools
from collections.abc import Callable, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    overload,
)

from graphrl import ops, tree
from graphrl.graph.variable import Pack, Variable
from graphrl.spec import Spec
from graphrl.tree import Tree

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Rest = ParamSpec("_Rest")
_Self = TypeVar("_Self")
_Part = TypeVar("_Part")


class Borrowed(Generic[_Part]):
    """Refers to components or variables that belong to another component."""

    def __init__(self, part: _Part) -> None:
        self.part = part


class Component(Spec, type=None):
    """A reusable part of an agent. Its annotated fields are its spec.

    Components and variables in its fields or other attributes, also inside lists and dicts, belong
    to it. A component that stands in two places is shared; a `clone` has its own variables.
    """

    if TYPE_CHECKING:
        is_frozen: bool = False
    else:
        is_frozen: ClassVar[bool] = False  # Not a field; `frozen` sets it on a clone.

    def _create_no_variables(self, *input_spaces: Any) -> None:
        """Create variables and sub-components, from the spaces of the first call's arguments."""

    if TYPE_CHECKING:
        create_variables: ClassVar[Any]  # Each subclass names its own arguments.
    else:
        create_variables = _create_no_variables

    @classmethod
    def refuse_methods(cls, advice: str, *names: str) -> None:
        """Refuse a subclass with methods of an earlier version, which would else be ignored."""
        for name in names:
            if callable(getattr(cls, name, None)):
                raise TypeError(f"{cls.__name__}.{name} is no longer called so; {advice}")

    def attributes(self) -> dict[str, Any]:
        """Everything that this component holds, by key."""
        return tree.keyed_leaves({k: v for k, v in vars(self).items() if not k.startswith("__")})

    def variables(self) -> list[Variable]:
        """The variables of this component and its sub-components, each once."""
        return list(dict.fromkeys(self._variables(set())))

    def _variables(self, visited: set["Component"]) -> Iterator[Variable]:
        visited.add(self)
        for value in self.attributes().values():
            if isinstance(value, Component) and value not in visited:
                yield from value._variables(visited)
            elif isinstance(value, Variable) and not isinstance(value, Pack):
                yield value

    def frozen(self) -> Self:
        """A clone whose weights no optimizer trains, such as a target network."""
        clone = self.clone()
        clone.is_frozen = True
        return clone

    def clone(self) -> Self:
        clone = super().clone()
        for part, copy in zip(self.walk(), clone.walk(), strict=True):
            if isinstance(part, Component) and isinstance(copy, Component):
                copy.is_frozen = part.is_frozen
        return clone


@overload
def graph_fn(method: _Function) -> _Function: ...


@overload
def graph_fn(
    *, per_leaf: Literal[True]
) -> Callable[
    [Callable[Concatenate[_Self, str, Any, _Rest], Any]],
    Callable[Concatenate[_Self, Tree, _Rest], Tree],
]: ...


def graph_fn(method: Any = None, *, per_leaf: bool = False) -> Any:
    """Mark a method as a graph function: tensors in, tensors out, written in `graphrl.ops`.

    With `per_leaf=True` the method is `(self, key, leaf, ...)` and is called as `(container, ...)`.
    It runs once for each leaf, and the results take the container's form.
    """
    if method is None:
        return functools.partial(graph_fn, per_leaf=per_leaf)
    current = ops.active.get

    def each_leaf(self: Component, container: Tree, *arguments: Any, **options: Any) -> Tree:
        return tree.map_with_keys(lambda k, x: method(self, k, x, *arguments, **options), container)

    body = each_leaf if per_leaf else method

    @functools.wraps(method)
    def call(self: Component, *arguments: Any, **options: Any) -> Any:
        intercept = current().intercept
        if intercept is None:
            return body(self, *arguments, **options)
        return intercept(self, method.__name__, body, arguments, options)

    vars(call)["is_graph_fn"] = True
    return call
