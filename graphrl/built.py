"""Any component as the root of a graph, with no agent."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import Space

from graphrl import spaces, tree
from graphrl.errors import BuildError, DataError
from graphrl.execution.choosing import Device
from graphrl.execution.executor import Executor
from graphrl.graph import Builder, Component, EntryPoint, Mode, Precision, with_episode_state
from graphrl.spaces import Ranked
from graphrl.spec import unknown
from graphrl.spec_files import SpecSource
from graphrl.tree import Tree


class Built:
    """A component's entry points as methods on NumPy arrays, which share its state."""

    def __init__(
        self,
        builder: Builder,
        backend: str,
        device: Device = "cpu",
        precision: Precision = "float32",
    ) -> None:
        self._builder, self.graph = builder, builder.graph
        self.component: Tree = next(iter(self.graph.paths))
        """The clone that was built."""
        self.executor = Executor(self.graph, backend, device, precision)
        self.episode_state: Tree = {}
        """Carried from call to call; set it to {} to start an episode."""

    def __getattr__(self, name: str) -> Callable[..., Tree]:
        if name.startswith("_") or name == "graph":
            raise AttributeError(name)
        if name not in self.graph.entry_points:
            raise AttributeError(unknown("entry point", name, self.graph.entry_points))
        return functools.partial(self._call, name)

    def __call__(self, *inputs: Tree) -> Tree:
        """The entry point `__call__`."""
        return self._call("__call__", *inputs)

    def _call(self, name: str, *inputs: Tree) -> Tree:
        function = self.executor.function(name)
        outputs, state = function(self.episode_state, *self._arrays(name, inputs))
        self.episode_state = self.episode_state | state
        return outputs

    def _arrays(self, name: str, inputs: Sequence[Tree]) -> tuple[Tree, ...]:
        """The inputs in the dtypes of their spaces, if they have those spaces' shapes."""
        declared = self.graph.entry_points[name].inputs[1:]
        if len(inputs) != len(declared):
            raise TypeError(f"{name} was built for {len(declared)} arguments, got {len(inputs)}")

        def convert(space: object, value: Tree) -> Tree:
            if value is None or not isinstance(space, (Space, Ranked)):
                return value
            ranked = Ranked.of(space)

            def array(leaf: spaces.AnySpace, given: Tree) -> np.ndarray:
                found = np.array(given, spaces.graph_dtype(leaf))
                leading, shape = ranked.batch + ranked.time, leaf.shape or ()
                if found.ndim != leading + len(shape) or found.shape[leading:] != shape:
                    expected = Ranked(leaf, ranked.batch, ranked.time)
                    raise DataError(f"{name} takes {expected}, got the shape {found.shape}")
                return found

            return tree.map_leaves(array, spaces.space_tree(ranked.space), value)

        return tuple(tree.map_leaves(convert, declared, tuple(inputs)))

    def get_weights(self) -> dict[str, np.ndarray]:
        """The values of all variables, by path."""
        return self.executor.get(self.graph.variables.values())

    def set_weights(self, weights: Mapping[str, Tree]) -> None:
        """Set variables by path."""
        self.executor.set(weights)


def add_entry_point(
    builder: Builder, name: str, function: Callable[..., Tree], inputs: Sequence[Tree], mode: Mode
) -> EntryPoint:
    """Add an entry point whose first argument and last result is the episode state."""

    def with_state(state: Tree, *arguments: Tree) -> Tree:
        return with_episode_state(state, function, *arguments)

    return builder.add(name, EntryPoint(with_state, ({}, *inputs), mode))


def method_of(component: Component, name: str) -> Callable[..., Tree]:
    """A component's method, or an error that says which it has."""
    if not callable(method := getattr(component, name, None)):
        functions = inspect.getmembers_static(type(component), inspect.isfunction)
        marked = [key for key, function in functions if hasattr(function, "is_graph_fn")]
        raise BuildError(f"{type(component).__name__}: {unknown('graph function', name, marked)}")
    return method


def root_for(component: Component | SpecSource | type) -> Component:
    """The clone to build, so that the user's own component stays as it is."""
    if isinstance(component, type):
        raise TypeError(f"pass a component, as in {component.__name__}(), not its class")
    return Component.from_spec(component).clone()


def build(
    component: Component | SpecSource,
    entry_points: Mapping[str, Sequence[Tree]],
    *,
    backend: str = "numpy",
    seed: int = 0,
    modes: Mapping[str, Mode] | None = None,
    device: Device = "cpu",
    precision: Precision = "float32",
) -> Built:
    """Build a clone of a component, and return it with its entry points as methods.

    Args:
        component: A component, or its spec.
        entry_points: By the name of each graph function, a space for each of its arguments. Values
            are batches, unless `Ranked` says otherwise. An argument that is a Python number, such
            as a count, is declared by an example. They are built in this order.
        backend: Where calls run.
        seed: For initial weights and random draws.
        modes: By name, "collect" or "evaluate" for the entry points that are not to run in "learn".
        device: "cpu", "cuda" or "auto".
        precision: Of the products of hidden layers, in the mode "learn".
    """
    root, modes = root_for(component), modes or {}
    for name in modes.keys() - entry_points.keys():
        raise BuildError(f"modes: {unknown('entry point', name, entry_points)}")
    builder = Builder(root, seed)
    for name, inputs in entry_points.items():
        if not isinstance(inputs, (list, tuple)):
            raise BuildError(f"{name} needs a list, with a space for each argument")
        add_entry_point(builder, name, method_of(root, name), inputs, modes.get(name, "learn"))
    builder.release_examples()
    return Built(builder, backend, device, precision)
