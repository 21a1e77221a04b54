"""Unit tests for components: build one alone, call it on NumPy, and compare the backends."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphrl import ops, seeding, spaces, tree
from graphrl.execution.choosing import installed_backends
from graphrl.execution.executor import Executor
from graphrl.graph import Builder, Component, EntryPoint, Mode, with_episode_state
from graphrl.graph.gradients import variable_gradients
from graphrl.spaces import Ranked
from graphrl.tree import Tree

_SAMPLE_BATCH, _SAMPLE_TIME = 5, 3


class _Root(Component, type=None):
    """Holds a plain function's place, so that it can be tested like a component."""


class ComponentTest:
    """One component, built from the spaces of its arguments and run by its own executor.

    Args:
        component: A component, its spec, or a function written in `graphrl.ops`.
        *input_spaces: One for each argument. Values are batches, unless `Ranked` says otherwise.
        method: The graph function's name, or a function of the component and the arguments.
        backend: Where calls run.
        mode: "learn", "collect" or "evaluate". Noise and running statistics depend on it.
        seed: For initial weights, random draws and sample inputs.
    """

    def __init__(
        self,
        component: Component | Mapping[str, Any] | Callable[..., Tree],
        *input_spaces: Tree,
        method: str | Callable[..., Tree] = "__call__",
        backend: str = "numpy",
        mode: Mode = "learn",
        seed: int = 0,
    ) -> None:
        self.component: Any
        if isinstance(component, type):
            raise TypeError(f"pass a component, as in {component.__name__}(), not its class")
        if isinstance(component, (Component, Mapping)):
            self.component = Component.from_spec(component).clone()
            self._function = (
                getattr(self.component, method)
                if isinstance(method, str)
                else method.__get__(self.component)
            )
        else:
            self.component, self._function = _Root(), component
        self.input_spaces, self._mode = input_spaces, mode
        self._rng = seeding.generator(seed, "samples")
        self._builder = Builder(self.component, seed)
        self.graph = self._builder.graph
        entry = EntryPoint(
            lambda state, *a: with_episode_state(state, self._function, *a),
            ({}, *input_spaces),
            mode,
        )
        self.output_space = self._builder.add("call", entry).outputs[0]
        self.executor = Executor(self.graph, backend)
        self._call = self.executor.function("call")
        self.episode_state: Tree = {}
        """Carried from call to call; set it to {} to start an episode."""

    def __call__(self, *inputs: Tree) -> Tree:
        """The outputs for these inputs, as NumPy arrays."""
        outputs, self.episode_state = self._call(self.episode_state, *self._arrays(inputs))
        return outputs

    def sample_inputs(self) -> tuple[Tree, ...]:
        """Random inputs from the spaces."""

        def sample(space: Any) -> Tree:
            ranked = Ranked.of(space)
            leading = (_SAMPLE_BATCH,) * ranked.batch + (_SAMPLE_TIME,) * ranked.time
            return spaces.sample(ranked.space, leading, self._rng)

        return tuple(tree.map_leaves(sample, self.input_spaces))

    def get_weights(self) -> dict[str, np.ndarray]:
        """The values of all variables, by path."""
        return self.executor.get(self.graph.variables.values())

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Set variables by path."""
        self.executor.set(weights)

    def gradients(self, *inputs: Tree) -> dict[str, np.ndarray]:
        """Gradients of the summed float outputs, by variable path and by "inputs/0" and so on."""
        return self._gradients(self.executor.backend.name, self._arrays(inputs), mix=False)

    def assert_backends_agree(
        self, *inputs: Tree, backends: Sequence[str] | None = None, tolerance: float = 1e-4
    ) -> None:
        """Compare outputs, changed variables and gradients with NumPy's, on all installed backends.

        Without inputs, random ones are used. The tolerance is both absolute and relative.
        """
        arrays = self._arrays(inputs or self.sample_inputs())

        def results(backend: str) -> dict[str, Any]:
            executor = self._fork(backend)
            outputs, state = executor.function("call")(self.episode_state, *arrays)
            found = {
                "output": outputs,
                "state": state,
                "variable": executor.get(self.graph.variables.values()),
            }
            if not self.graph.entry_points["call"].writes:
                found["gradient"] = self._gradients(backend, arrays, mix=True)
            return tree.keyed_leaves(found)

        expected = results("numpy")
        for backend in installed_backends()[1:] if backends is None else backends:
            for key, value in results(backend).items():
                np.testing.assert_allclose(
                    value,
                    expected[key],
                    tolerance,
                    tolerance,
                    equal_nan=False,
                    err_msg=f"{key} differs between {backend} and numpy",
                    strict=True,
                )

    def _arrays(self, inputs: Sequence[Tree]) -> tuple[Tree, ...]:
        ranked = tree.map_leaves(lambda x: spaces.space_tree(Ranked.of(x).space), self.input_spaces)
        return tuple(
            tree.map_leaves(lambda s, x: np.array(x, spaces.graph_dtype(s)), ranked, tuple(inputs))
        )

    def _fork(self, backend: str) -> Executor:
        weights = self.get_weights()
        executor = Executor(self.graph, backend)
        executor.set(weights)
        return executor

    def _gradients(
        self, backend: str, arrays: tuple[Tree, ...], mix: bool
    ) -> dict[str, np.ndarray]:
        given = tree.keyed_leaves(arrays)
        floats = [key for key, x in given.items() if x.dtype == np.float32]
        variables = [v for v in self.graph.variables.values() if v.trainable]

        def total(arguments: Tree) -> tuple[ops.Tensor, None]:
            value = ops.zeros(())
            for x in tree.leaves(with_episode_state({}, self._function, *arguments)[0]):
                if "float" in str(getattr(x, "dtype", "")):
                    # Uneven factors show errors that would cancel in a plain sum.
                    factors = np.cos(np.arange(np.prod(tuple(x.shape)), dtype=np.float32)).reshape(
                        tuple(x.shape)
                    )
                    value = value + ops.sum(x * ops.constant(factors) if mix else x)
            return value, None

        def differentiate(*arguments: Tree) -> dict[str, ops.Tensor]:
            leaves = tree.keyed_leaves(arguments)

            def by_inputs(tracked: list[ops.Tensor]) -> tuple[ops.Tensor, None]:
                return total(
                    tree.unflatten(
                        arguments, (leaves | dict(zip(floats, tracked, strict=True))).values()
                    )
                )

            slopes = (
                ops.value_and_grad(by_inputs, [leaves[key] for key in floats])[2] if floats else []
            )
            found = {f"inputs/{key}": slope for key, slope in zip(floats, slopes, strict=True)}
            slopes = variable_gradients(lambda: total(arguments), variables)[2] if variables else []
            return found | {v.path: slope for v, slope in zip(variables, slopes, strict=True)}

        self._builder.add("gradients", EntryPoint(differentiate, self.input_spaces, self._mode))
        return dict(self._fork(backend).function("gradients")(*arrays))
