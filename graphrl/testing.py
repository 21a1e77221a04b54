"""Unit tests for components: build one alone, call it on NumPy, and compare the backends."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import Space

from graphrl import ops, seeding, spaces, tree
from graphrl.algorithms import Algorithm, OffPolicy, building
from graphrl.built import Built, add_entry_point, method_of, root_for
from graphrl.components import Memory
from graphrl.errors import NotInstalledError, install_hint
from graphrl.execution.choosing import choose_precision, installed_backends, load_backend
from graphrl.execution.executor import Executor
from graphrl.graph import Builder, Component, EntryPoint, Mode, Precision
from graphrl.graph.gradients import variable_gradients
from graphrl.spaces import Ranked
from graphrl.spaces.codec import Codec
from graphrl.spaces.team_codec import TeamCodec
from graphrl.tree import Tree

_SAMPLE_BATCH, _SAMPLE_TIME = 5, 3


class _Root(Component, type=None):
    """Holds a plain function's place, so that it can be tested like a component."""


def _memory_methods(inputs: Sequence[Tree]) -> dict[str, Sequence[Tree]]:
    slots, priorities = spaces.Discrete(1), spaces.Box(0, 9, ())
    return {"insert": inputs, "sample": [_SAMPLE_BATCH], "update_priorities": [slots, priorities]}


def _loss_of(algorithm: Algorithm, given: Sequence[Tree], seed: int) -> Builder:
    """A builder whose one entry point is the algorithm's loss on a batch of stored steps."""
    if len(given) not in (2, 3):
        raise TypeError("an algorithm is tested with an observation space and an action space")
    state = given[2] if given[2:] else None
    codec = TeamCodec(given[0], given[1], state) if algorithm.for_teams else Codec(*given)
    codec = codec if algorithm.uses_global_state else codec.for_independent_agents()
    builder = building.build(algorithm, codec, seed)
    batch = builder.add("batch", EntryPoint(algorithm.example_batch, (), "learn")).outputs
    mask, actions = codec.branches.mask_space(), codec.branches.encoded_space
    stored = builder.graph.entry_points["collect/start"].outputs.observation  # Never windows.
    batch = batch._replace(
        observation=stored, action=actions, share=spaces.Box(1, 1, ()), mask=mask
    )
    if isinstance(algorithm, OffPolicy):
        outcome = batch.outcome._replace(observation=stored, mask=mask)
        first = batch.first_outcome and outcome
        batch = batch._replace(outcome=outcome, first_outcome=first, weight=spaces.Box(0, 1, ()))
        if batch.demonstrated is not None:
            batch = batch._replace(demonstrated=spaces.Box(0, 1, ()))
    builder.graph.entry_points.clear()

    def loss(batch: Tree) -> tuple[ops.Tensor, Tree]:
        value, (named, _) = algorithm.loss(algorithm.prepared(batch))
        return value, tree.map_leaves(ops.stop_gradient, named | {"loss": value})

    add_entry_point(builder, "__call__", loss, [batch], "learn")
    return builder


class ComponentTest(Built):
    """One component, built from the spaces of its arguments and run by its own executor.

    Args:
        component: A component, its spec, or a function written in `graphrl.ops`.
        *input_spaces: One for each argument. Values are batches, unless `Ranked` says otherwise.
            A memory takes the space of its records, and has `insert`, `sample` and
            `update_priorities`. An algorithm takes an observation space and an action space, and
            calling it with a batch gives the loss and its named values.
        method: The graph function's name, or a function of the component and the arguments.
        methods: In place of those two, the spaces of several graph functions by name, as for
            `graphrl.build`.
        backend: Where calls run.
        mode: "learn", "collect" or "evaluate". Noise and running statistics depend on it.
        seed: For initial weights, random draws and sample inputs.
        precision: Of the products of hidden layers. By default "float32", or an algorithm's own.
    """

    def __init__(
        self,
        component: Component | Mapping[str, Tree] | Callable[..., Tree],
        *input_spaces: Tree,
        method: str | Callable[..., Tree] | None = None,
        methods: Mapping[str, Sequence[Tree]] | None = None,
        backend: str = "numpy",
        mode: Mode = "learn",
        seed: int = 0,
        precision: Precision | None = None,
    ) -> None:
        if isinstance(component, (Component, Mapping, type)):
            root = root_for(component)
        else:
            root, method = _Root(), lambda _, *inputs: component(*inputs)
        if isinstance(root, Memory) and method is None and methods is None:
            methods = _memory_methods(input_spaces or [spaces.unbounded(())])
        if isinstance(root, Algorithm):
            builder = _loss_of(root, input_spaces, seed)
        else:
            builder = Builder(root, seed)
            for name, inputs in (methods or {}).items():
                add_entry_point(builder, name, method_of(root, name), inputs, mode)
            if methods is None:
                function = _bound(root, method or "__call__")
                add_entry_point(builder, "__call__", function, input_spaces, mode)
        self._precision = precision or (
            root.precision if isinstance(root, Algorithm) else "float32"
        )
        super().__init__(builder, backend, precision=self._precision)
        if isinstance(root, OffPolicy):
            self.executor.call_on_host(root.reset_target)
        self._methods, self._rng = dict(self.graph.entry_points), seeding.generator(seed, "samples")
        self._first = next(iter(self._methods))
        self.output_space = self._methods[self._first].outputs[0]

    def sample_inputs(self, method: str | None = None) -> tuple[Tree, ...]:
        """Random inputs from the spaces of a method; by default of the first."""

        def sample(space: object) -> Tree:
            if not isinstance(space, (Space, Ranked)):
                return space
            ranked = Ranked.of(space)
            leading = (_SAMPLE_BATCH,) * ranked.batch + (_SAMPLE_TIME,) * ranked.time
            return spaces.sample(ranked.space, leading, self._rng)

        return tuple(tree.map_leaves(sample, self._methods[method or self._first].inputs[1:]))

    def gradients(self, *inputs: Tree, method: str | None = None) -> dict[str, np.ndarray]:
        """Gradients of the summed float outputs, by variable path and by "inputs/0" and so on."""
        name = method or self._first
        executor = self._fork(self.executor.backend.name, self._precision)
        return self._gradients(executor, name, self._arrays(name, inputs), mix=False)

    def assert_backends_agree(
        self, *inputs: Tree, backends: Sequence[str] | None = None, tolerance: float = 1e-4
    ) -> None:
        """Compare outputs, changed variables and gradients with NumPy's, on all installed backends.

        Each method is called once, in order. The inputs are the first one's; all others are random.
        The tolerance is both absolute and relative. bfloat16 needs about 0.02.
        """
        others = [name for name in backends or installed_backends() if name != "numpy"]
        if not others or backends == []:
            problem = "there is no backend to compare NumPy with, so nothing was compared"
            raise NotInstalledError(f"{problem}; {install_hint('torch')}")
        given = {name: self.sample_inputs(name) for name in self._methods}
        given |= {self._first: self._arrays(self._first, inputs)} if inputs else {}

        @functools.cache
        def results(backend: str, precision: Precision) -> dict[str, np.ndarray]:
            executor, found = self._fork(backend, precision), {}
            for name, arrays in given.items():
                outputs, state = executor.function(name)(self.episode_state, *arrays)
                own = {"output": outputs, "state": state}
                if not self._methods[name].writes:
                    fresh = self._fork(backend, precision)
                    own["gradient"] = self._gradients(fresh, name, arrays, mix=True)
                found["" if name == "__call__" else name] = own
            return tree.keyed_leaves(
                found | {"variable": executor.get(self.graph.variables.values())}
            )

        for backend in others:
            precision = choose_precision(load_backend(backend), self._precision)
            expected = results("numpy", precision)
            for key, value in results(backend, precision).items():
                np.testing.assert_allclose(
                    value,
                    expected[key],
                    tolerance,
                    tolerance,
                    equal_nan=False,
                    err_msg=f"{key} differs between {backend} and numpy",
                    strict=True,
                )

    def _fork(self, backend: str, precision: Precision) -> Executor:
        executor = Executor(self.graph, backend, precision=precision)
        executor.set_state(self.executor.get_state() | {"streams": {}})
        return executor

    def _gradients(
        self, executor: Executor, name: str, arrays: tuple[Tree, ...], mix: bool
    ) -> dict[str, np.ndarray]:
        entry, given = self._methods[name], tree.keyed_leaves(arrays)
        floats = [key for key, x in given.items() if getattr(x, "dtype", None) == np.float32]
        variables = [v for v in self.graph.variables.values() if v.trainable]

        def total(arguments: Tree) -> tuple[ops.Tensor, None]:
            value = ops.zeros(())
            for x in tree.leaves(entry.function({}, *arguments)[0]):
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

            gradients = (
                ops.value_and_grad(by_inputs, [leaves[key] for key in floats])[2] if floats else []
            )
            found = {
                f"inputs/{key}": gradient for key, gradient in zip(floats, gradients, strict=True)
            }
            gradients = (
                variable_gradients(lambda: total(arguments), variables)[2] if variables else []
            )
            return found | {
                v.path: gradient for v, gradient in zip(variables, gradients, strict=True)
            }

        inputs = tree.map_leaves(
            lambda space, x: None if x is None else space, entry.inputs[1:], arrays
        )
        self._builder.add("gradients", EntryPoint(differentiate, inputs, entry.mode))
        return dict(executor.function("gradients")(*arrays))


def _bound(component: Component, method: str | Callable[..., Tree]) -> Callable[..., Tree]:
    return method_of(component, method) if isinstance(method, str) else method.__get__(component)
