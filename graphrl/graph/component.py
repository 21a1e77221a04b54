"""Components and their graph functions."""

import functools
from collections.abc import Callable, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Literal,
    ParamSpec,
    TypeVar,
    cast,
    overload,
)

from graphrl import ops, tree
from graphrl.errors import BuildError
from graphrl.graph.variable import Pack, Variable, pack_of
from graphrl.spec import Spec
from graphrl.tree import Tree

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Rest = ParamSpec("_Rest")
_Self = TypeVar("_Self")


class Component(Spec, type=None):
    """A reusable part of an agent. Its annotated fields are its spec.

    Components and variables in its fields or other attributes, also inside lists and dicts, belong
    to it. A component that stands in two places is shared; a `clone` has its own variables.
    """

    def _create_no_variables(self, *input_spaces: Any) -> None:
        """Create variables and sub-components, from the spaces of the first call's arguments."""

    if TYPE_CHECKING:
        create_variables: ClassVar[Any]  # Each subclass names its own arguments.
    else:
        create_variables = _create_no_variables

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

    def parameters(self) -> Pack:
        """The trainable variables as one flat vector. The component must have been called."""
        if "__pack" not in vars(self):
            members = [variable for variable in self.variables() if variable.trainable]
            if not members:
                raise BuildError(f"{type(self).__name__} has no trainable variables")
            vars(self)["__pack"] = pack_of(members)
        return cast(Pack, vars(self)["__pack"])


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
        builder = current().builder
        if builder is None:
            return body(self, *arguments, **options)
        return builder.call(self, method.__name__, body, arguments, options)

    return call
