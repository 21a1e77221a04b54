"""Building: a dry run on NumPy that creates variables and records the dataflow."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from gymnasium import Space

from graphrl import seeding, spaces, tree
from graphrl.errors import BuildError
from graphrl.graph.component import Component
from graphrl.graph.dry_run import DryRun
from graphrl.graph.episodes import EpisodeState
from graphrl.graph.graph import Call, EntryPoint, Graph
from graphrl.graph.provenance import Float64Error, Origin, origin_of, tag
from graphrl.graph.storage import Storage
from graphrl.graph.variable import Counter, Pack, Variable
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Ranked
from graphrl.tensor import Native
from graphrl.tree import Tree

BATCH_SIZE, TIME_STEPS = 7, 11
"""The sizes of the examples' leading axes."""

LIBRARIES = (Path(__file__).parents[1], Path(np.__file__).parent)


class Builder:
    """Builds the components under `root`, one entry point at a time."""

    def __init__(self, root: Component, seed: int) -> None:
        self.graph = Graph(seed)
        self.writers: dict[Storage, Call] = {}
        self.results: Tree = None
        """What the latest entry point returned. It can serve as the next one's inputs."""
        self.draw_count = 0
        self._first_calls: dict[Component, tuple[list[object], str]] = {}
        """What each component's variables were created from: the spaces, and those as text."""
        self._frozen: set[Component] = set()
        self._spaces: dict[int, tuple[Tensor, Ranked]] = {}
        """By an array's id. The array is held, so that its id is not used again."""
        self._made: set[int] = set()
        """The ids of those arrays that a call is known to have computed."""
        self._running: list[Call] = []
        self._has_time = False
        self._located: BuildError | None = None
        self._rng = seeding.generator(seed, "examples")
        self.adopt(root, "")

    def add(self, name: str, entry: EntryPoint) -> EntryPoint:
        """Run an entry point on examples, and fill in what it returns, reads and writes."""
        self._has_time, self._entry = False, entry
        examples = tree.map_leaves(self._example, entry.inputs)
        with np.errstate(all="ignore"):
            outputs = DryRun(self, entry).run(entry.function, *examples)
        entry.products //= BATCH_SIZE
        entry.outputs = None if entry.has_float64 else tree.map_leaves(self._ranked, outputs)
        entry.output_sources = origin_of(outputs).calls
        self.graph.entry_points[name] = entry
        self.results = outputs
        return entry

    def release_examples(self) -> None:
        """Let go of the arrays of the dry runs so far."""
        self._spaces, self._made, self.results = {}, set(), None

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
        pack.path = f"{members[0].path} and others"
        return pack

    def initial_value(self, variable: Variable) -> np.ndarray:
        """The value that a variable starts with, also if it lies in a pack."""
        if (pack := variable.pack) is None:
            return self.graph.initial_values[variable]
        start = sum(pack.sizes[: pack.members.index(variable)])
        return self.graph.initial_values[pack][start:][: variable.size].reshape(variable.shape)

    def call(
        self,
        component: Component,
        name: str,
        body: Callable[..., Tree],
        arguments: tuple[Tree, ...],
        options: dict[str, Tree],
    ) -> Tree:
        """Run one graph function, creating the component's variables on its first call."""
        if component not in self.graph.paths:
            raise BuildError(
                f"it calls a {type(component).__name__} that no component holds; "
                "make that a field, or set it as an attribute in create_variables"
            )
        given = _arrays([arguments, options])
        sources = {source: self._ranked(x) for x in given for source in origin_of(x).calls}
        node = f"{self.graph.paths[component] or type(component).__name__}.{name}"
        inputs = [str(self._ranked(x)) for x in given]
        call, met = Call(node, component, inputs, sources), ", ".join(inputs)
        call.caller = self._running[-1] if self._running else None
        self._entry.calls.append(call)
        self._running.append(call)
        try:
            if component not in self._first_calls:
                self._create(component, [*map(self.space_of, [*arguments, *options.values()])], met)
            outputs = body(component, *arguments, **options)
            outputs = self._credit(call, given, outputs)
            call.outputs = [str(self._ranked(x)) for x in _arrays(outputs)]
            return outputs
        except Exception as error:
            if error is self._located:
                raise
            self._located = self._locate(error, component, node, met)
            raise self._located from error
        finally:
            self._running.pop()

    def _create(self, component: Component, input_spaces: list[object], met: str) -> None:
        self._first_calls[component] = input_spaces, met
        component.create_variables(*input_spaces)
        self.adopt(component, self.graph.paths[component])

    def build_like(self, clone: Component, original: Component) -> None:
        """Give a clone all the variables of its original, also for parts that it never calls."""
        if original in self._first_calls and clone not in self._first_calls:
            self._create(clone, *self._first_calls[original])
        parts = clone.attributes()
        for key, part in original.attributes().items():
            if isinstance(part, Component) and key in parts:
                self.build_like(parts[key], part)

    def adopt(self, component: Component, path: str) -> None:
        """Give paths to a component and all that it holds. A shared part keeps its first path."""
        self.graph.paths[component] = path
        is_frozen = component.is_frozen or component in self._frozen
        for key, part in component.attributes().items():
            part_path = tree.join_keys(path, key)
            if isinstance(part, Component) and part not in self.graph.paths:
                # JSON does not say that a part is frozen, so its field's default does.
                field = type(component).model_fields.get(key)
                if is_frozen or getattr(field and field.default, "is_frozen", False):
                    self._frozen.add(part)
                self.adopt(part, part_path)
            elif isinstance(part, Variable) and not part.path:
                part.trainable &= not is_frozen
                self.adopt_variable(part, part_path)
            elif isinstance(part, (Counter, EpisodeState)) and not part.path:
                part.path = part_path

    def adopt_variable(self, variable: Variable, path: str) -> None:
        """Give a variable its path and its initial value."""
        variable.path = path
        if isinstance(variable, Storage):
            self.graph.storages[path] = variable
        else:
            self.graph.variables[path] = variable
            rng = seeding.generator(self.graph.seed, path)
            self.graph.initial_values[variable] = variable.initial_value(rng)

    def wrote(self, storage: Storage) -> None:
        """Note that the running call wrote to a storage."""
        if self._running:
            self.writers.setdefault(storage, self._running[-1])

    def read_from(self, storage: Storage, rows: Tensor) -> Tensor:
        """Rows of a storage, which have its space and come from the call that wrote them."""
        if storage.dtype == "float64":
            return rows
        origin = origin_of(rows)._replace(batched=True, largest_byte=_largest_byte(storage.space))
        rows = self._known(tag(rows, origin), Ranked(storage.space))
        writer = self.writers.get(storage)
        if self._running and writer is not None and writer.node != self._running[-1].node:
            self._running[-1].sources.setdefault(writer, self._ranked(rows))
        return rows

    def rearranged(self, result: Tensor, source: Tensor) -> Tensor:
        """A result with other leading axes than its source, whose members are of the same space."""
        return self._known(tag(result, origin_of(result)), Ranked(self._ranked(source).space))

    def stacked(self, values: Tensor) -> Tensor:
        """Values whose batch axis comes after one of copies."""
        member = spaces.unbounded(values.shape[2:], np.asarray(values).dtype)
        space = Ranked(member, copies=values.shape[0])
        return self._known(tag(values, origin_of(values)), space)

    def _known(self, array: Tensor, space: Ranked) -> Tensor:
        self._spaces[id(array)] = array, space
        return array

    def _example(self, space: object) -> Tree:
        if not isinstance(space, (Space, Ranked)):
            return space
        ranked = Ranked.of(space)
        self._has_time |= ranked.time
        leading = (BATCH_SIZE,) * ranked.batch + (TIME_STEPS,) * ranked.time

        def example(leaf: AnySpace) -> Tensor:
            origin = Origin(frozenset([None]), frozenset(), ranked.batch, _largest_byte(leaf))
            array = tag(spaces.sample(leaf, leading, self._rng), origin)
            return self._known(array, Ranked(leaf, ranked.batch, ranked.time))

        return tree.map_leaves(example, spaces.space_tree(ranked.space))

    def _credit(self, call: Call, given: list[Tensor], outputs: Tree) -> Tree:
        """Mark the results that a call computed itself, and did not just hand on, as its own."""
        results, handed_on = _arrays(outputs), self._made.union(map(id, given))
        own = {id(x): x for x in results if id(x) not in handed_on and origin_of(x).calls}
        call.is_identity = bool(results) and not own and call not in self.writers.values()
        if not call.is_innermost:
            call.sources = {
                source: (source and source.space) or call.sources.get(source, self._ranked(x))
                for x in own.values()
                for source in origin_of(x).calls
            }
        if not call.is_step:
            return outputs
        call.space = next(map(self._ranked, own.values()), None)
        for caller in self._running[:-1]:
            caller.is_innermost = False
        return tree.map_leaves(lambda x: self._made_by(call, x) if id(x) in own else x, outputs)

    def _made_by(self, call: Call, value: Tensor) -> Tensor:
        tagged = tag(value, origin_of(value)._replace(calls=frozenset([call])))
        self._made.add(id(tagged))
        return self._known(tagged, self._ranked(value))

    def _ranked(self, array: Tensor) -> Ranked:
        """The space of a value: an example's own, or else that of its shape and dtype.

        Its first axis is a batch, unless it comes only from variables, from inputs that were
        declared to have none, or from reductions over the batch.
        """
        if id(array) not in self._spaces:
            shape, dtype, origin = np.shape(array), np.asarray(array).dtype, origin_of(array)
            if isinstance(array, tree.ARRAYS) and dtype == np.float64:
                raise Float64Error.at(origin)
            batch = bool(shape) and origin.batched is not False
            time = batch and self._has_time and shape[:2] == (BATCH_SIZE, TIME_STEPS)
            space = spaces.unbounded(shape[batch + time :], dtype, origin.largest_byte)
            self._known(array, Ranked(space, batch, time))
        return self._spaces[id(array)][1]

    def space_of(self, argument: Tree) -> Tree:
        """The space of an argument without its ranks. What holds no tensors is passed as it is."""
        found = tree.leaves(argument)
        if not found or len(_arrays(found)) < len(found):
            return argument
        return spaces.tree_space(tree.map_leaves(lambda x: self._ranked(x).space, argument))

    def _locate(self, error: Exception, component: Component, node: str, met: str) -> BuildError:
        problem = f"cannot take {met or 'its input'}: {error}"
        if isinstance(error, NotImplementedError) and not error.args:
            problem = f"needs a method {traceback.extract_tb(error.__traceback__)[-1].name}"
        first = self._first_calls.get(component, (None, met))[1]
        frames = [*traceback.extract_stack(), *traceback.extract_tb(error.__traceback__)]
        if isinstance(error, Float64Error):  # The arguments are not to blame.
            problem, first, frames = str(error), met, error.frames or frames
        lines = [f"{node} ({type(component).__name__}) {problem}"]
        if first != met and any(variable.trainable for variable in component.variables()):
            lines.append(f"  It was first called with {first}.")
        inside = frames[next(i for i, f in enumerate(frames) if f.filename == __file__) :]
        own = [f for f in inside if not any(map(Path(f.filename).is_relative_to, LIBRARIES))]
        if own := [frame for frame in own if frame.line and "contextlib" not in frame.filename]:
            lines.append(f"  At {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}")
        return BuildError("\n".join(lines))


def _arrays(values: Tree) -> list[Native]:
    return [x for x in tree.leaves(values) if isinstance(x, tree.ARRAYS)]


def _largest_byte(leaf: AnySpace) -> int:
    return int(leaf.high.max()) if isinstance(leaf, Box) and leaf.dtype == np.uint8 else 255
