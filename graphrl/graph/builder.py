"""Building: a dry run on NumPy that creates variables and records the dataflow."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphrl import seeding, spaces, tree
from graphrl.errors import BuildError
from graphrl.graph.component import Component
from graphrl.graph.dry_run import DryRun
from graphrl.graph.episodes import EpisodeState
from graphrl.graph.graph import Call, EntryPoint, Graph
from graphrl.graph.provenance import largest_byte, sources_of, tag
from graphrl.graph.variable import Counter, Pack, Variable
from graphrl.spaces import Ranked
from graphrl.tree import Tree

# Example sizes by which the leading axes of any intermediate value are recognised.
BATCH_SIZE, TIME_STEPS = 7, 11

_LIBRARIES = (Path(__file__).parents[1], Path(np.__file__).parent)


class Builder:
    """Builds the components under `root`, one entry point at a time."""

    def __init__(self, root: Component, seed: int) -> None:
        self.graph = Graph(seed)
        self._first_spaces: dict[Component, str] = {}
        self._spaces: dict[int, tuple[Any, Ranked]] = {}
        """By an array's id. The array is held, so that its id is not used again."""
        self._running: list[Call] = []
        self._has_time = False
        self._located: BuildError | None = None
        self._rng = seeding.generator(seed, "examples")
        self.adopt(root, "")

    def add(self, name: str, entry: EntryPoint) -> EntryPoint:
        """Run an entry point on examples, and fill in what it returns, reads and writes."""
        self._spaces, self._has_time, self._entry = {}, False, entry
        examples = tree.map_leaves(self._example, entry.inputs)
        with np.errstate(all="ignore"):
            outputs = DryRun(self, self.graph, entry).run(entry.function, *examples)
        entry.products //= BATCH_SIZE
        entry.outputs = tree.map_leaves(self._ranked, outputs)
        entry.output_sources = sources_of(outputs)
        self.graph.entry_points[name] = entry
        return entry

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Calls inside are left out of the entry point's record."""
        entry = self._entry
        recorded, products = len(entry.calls), entry.products
        yield
        del entry.calls[recorded:]
        entry.products = products

    def generator(self, component: Component) -> np.random.Generator:
        """Random numbers for a component that makes its initial weights by itself."""
        return seeding.generator(self.graph.seed, self.graph.paths[component])

    def pack(self, members: Sequence[Variable]) -> Pack:
        """Store variables as one flat vector from now on."""
        pack, initial = Pack(members), self.graph.initial_values
        initial[pack] = np.concatenate([initial.pop(member).ravel() for member in members])
        return pack

    def call(
        self,
        component: Component,
        name: str,
        body: Callable[..., Tree],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Tree:
        """Run one graph function, creating the component's variables on its first call."""
        if component not in self.graph.paths:
            raise BuildError(
                f"it calls a {type(component).__name__} that no component holds; "
                "make that a field, or set it as an attribute in create_variables"
            )
        path = self.graph.paths[component]
        given = [x for x in tree.leaves([arguments, options]) if _is_array(x)]
        sources = {source: self._ranked(x) for x in given for source in sources_of(x)}
        node = f"{path or type(component).__name__}.{name}"
        inputs = [str(self._ranked(x)) for x in given]
        call, met = Call(node, component, inputs, sources), ", ".join(inputs)
        for caller in self._running:
            caller.is_innermost &= not given
        self._entry.calls.append(call)
        self._running.append(call)
        try:
            if component not in self._first_spaces:
                self._first_spaces[component] = met
                component.create_variables(*map(self.space_of, [*arguments, *options.values()]))
                self.adopt(component, path)
            outputs = body(component, *arguments, **options)
            if call.is_innermost:
                outputs = tree.map_leaves(lambda x: self._made_by(call, x), outputs)
            call.outputs = [str(self._ranked(x)) for x in tree.leaves(outputs) if _is_array(x)]
            return outputs
        except Exception as error:
            if error is self._located:
                raise
            self._located = self._locate(error, component, node, met)
            raise self._located from error
        finally:
            self._running.pop()

    def adopt(self, component: Component, path: str) -> None:
        """Give paths to a component and all that it holds. A shared part keeps its first path."""
        self.graph.paths[component] = path
        for key, part in component.attributes().items():
            part_path = tree.join_keys(path, key)
            if isinstance(part, Component) and part not in self.graph.paths:
                self.adopt(part, part_path)
            elif isinstance(part, (Variable, Counter, EpisodeState)) and not part.path:
                part.path = part_path
                if isinstance(part, Variable) and not isinstance(part, Pack):
                    self.graph.variables[part_path] = part
                    rng = seeding.generator(self.graph.seed, part_path)
                    self.graph.initial_values[part] = part.initial_value(rng)

    def _example(self, space: Any) -> Tree:
        ranked = Ranked.of(space)
        self._has_time |= ranked.time
        leading = (BATCH_SIZE,) * ranked.batch + (TIME_STEPS,) * ranked.time

        def example(leaf: Any) -> np.ndarray:
            largest = (
                int(leaf.high.max()) if hasattr(leaf, "high") and leaf.dtype == np.uint8 else 255
            )
            array = tag(spaces.sample(leaf, leading, self._rng), frozenset([None]), largest)
            self._spaces[id(array)] = array, Ranked(leaf, ranked.batch, ranked.time)
            return array

        return tree.map_leaves(example, spaces.space_tree(ranked.space))

    def _made_by(self, call: Call, value: Any) -> Any:
        if not _is_array(value):
            return value
        tagged = tag(value, frozenset([call]), largest_byte(value))
        self._spaces[id(tagged)] = tagged, self._ranked(value)
        return tagged

    def _ranked(self, array: Any) -> Ranked:
        """The space of a value: an example's own, or else what its shape and dtype tell."""
        if id(array) not in self._spaces:
            shape, dtype = np.shape(array), np.asarray(array).dtype
            if _is_array(array) and dtype == np.float64:
                advice = "cast integers and NumPy constants to float32 before computing with them"
                raise BuildError(
                    f"a float64 tensor arose, which backends treat differently; {advice}"
                )
            batch = bool(shape) and shape[0] % BATCH_SIZE == 0
            time = batch and self._has_time and shape[1:2] == (TIME_STEPS,)
            space = Ranked(
                spaces.unbounded(shape[batch + time :], dtype, largest_byte(array)), batch, time
            )
            self._spaces[id(array)] = array, space
        return self._spaces[id(array)][1]

    def space_of(self, argument: Any) -> Any:
        """The space of an argument without its ranks. What holds no tensors is passed as it is."""
        found = tree.leaves(argument)
        if not found or not all(map(_is_array, found)):
            return argument
        return spaces.tree_space(tree.map_leaves(lambda x: self._ranked(x).space, argument))

    def _locate(self, error: Exception, component: Component, node: str, met: str) -> BuildError:
        problem = f"cannot take {met or 'its input'}: {error}"
        if isinstance(error, NotImplementedError) and not error.args:
            problem = f"needs a method {traceback.extract_tb(error.__traceback__)[-1].name}"
        lines = [f"{node} ({type(component).__name__}) {problem}"]
        if (first := self._first_spaces[component]) != met and component.variables():
            lines.append(f"  It was first called with {first}.")
        frames = [*traceback.extract_stack(), *traceback.extract_tb(error.__traceback__)]
        inside = frames[next(i for i, f in enumerate(frames) if f.filename == __file__) :]
        own = [f for f in inside if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))]
        if own := [frame for frame in own if frame.line]:
            lines.append(f"  At {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}")
        return BuildError("\n".join(lines))


def _is_array(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic))
