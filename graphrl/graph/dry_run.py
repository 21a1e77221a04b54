"""The frame of the builder's dry run. It refuses what would differ between backends."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.errors import BuildError
from graphrl.graph.frame import Frame, Loop
from graphrl.graph.graph import EntryPoint
from graphrl.graph.provenance import Origin, origin_of, passing_on, tag
from graphrl.graph.storage import Storage
from graphrl.graph.variable import Counter, Variable
from graphrl.host import Host, Stream
from graphrl.ops import Axis, Primitives
from graphrl.tensor import Native
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.graph.builder import Builder


class _Unkept(dict[Variable, Native]):
    """Values that are read anew each time, so that each read can be noted."""

    def get(self, variable: Variable, default: object = None) -> None:
        return None


class DryRun(Frame):
    """Runs both sides of each branch and each loop's body once, and keeps no changes.

    It notes what the entry point reads, writes and draws.
    """

    builder: "Builder"

    def __init__(self, builder: "Builder", entry: EntryPoint) -> None:
        counted: Primitives = ops.REFERENCE | {"conv2d": self._conv2d, "argsort": self._argsort}
        counted |= dict.fromkeys(("linear", "stacked_linear"), self._linear)
        counted["take"] = lambda table, index: table[index]  # `take` would copy a placeholder.
        primitives = {name: passing_on(function) for name, function in counted.items()}
        primitives |= {name: _reduction(primitives[name]) for name in ("sum", "mean", "max")}
        self._take_rows = primitives["take"]
        primitives.update(
            cond=self._cond,
            either=self._cond,
            scan=self._scan,
            stop_gradient=self._stop_gradient,
            sum_over=ops.REFERENCE["sum_over"],
            take=self._take,
            value_and_grad=self._value_and_grad,
            while_loop=self._while_loop,
        )
        super().__init__(primitives, _Unkept(), entry.mode, Host(0))
        self.builder, self.intercept, self.entry = builder, builder.call, entry
        self._inside: list[Literal["cond", "while_loop"]] = []
        self._placeholders: dict[int, tuple[Native, Storage]] = {}

    def read(self, variable: Variable) -> Native:
        if not variable.path:
            raise BuildError("a variable must be set as an attribute in create_variables")
        self.entry.reads[variable] = None
        if isinstance(variable, Storage):
            return self._placeholder(variable)
        is_tracked = variable.trainable and not self.constant_depth
        origin = Origin(weights=frozenset([variable] if is_tracked else []), batched=False)
        return tag(self.builder.initial_value(variable), origin)

    def _placeholder(self, storage: Storage) -> Native:
        """A table that takes no memory, with a valid member in each row."""
        known = spaces.categories(storage.space)
        row = np.asarray(0 if known is None else known[0], storage.dtype)
        writer = self.builder.writers.get(storage)
        origin = Origin(frozenset([writer] if writer else []))
        table = tag(np.broadcast_to(row, storage.shape), origin)
        self._placeholders[id(table)] = table, storage
        return table

    def _take(self, table: Native, index: Native) -> Native:
        rows = self._take_rows(table, index)
        if id(table) not in self._placeholders:
            return rows
        return self.builder.read_from(self._placeholders[id(table)][1], rows)

    def write(self, variable: Variable, value: Native) -> None:
        if isinstance(variable, Storage):
            raise BuildError(f"{variable.path} is a storage; change it with scatter")
        if self.untracked is not None and variable.trainable:
            advice = "a statistic needs trainable=False"
            raise BuildError(f"{variable.path} is trained, but is assigned inside a loss; {advice}")
        self._note_write(variable, ops.check_shape(value, variable.shape))

    def scatter(self, storage: Storage, index: Native, rows: Native) -> None:
        self._note_write(storage, ops.check_shape(rows, (index.shape[0], *storage.shape[1:])))
        self.builder.wrote(storage)

    def _note_write(self, variable: Variable, value: Native) -> None:
        if value.dtype != variable.dtype:
            raise BuildError(f"{variable.path} is {variable.dtype}, but is assigned {value.dtype}")
        self.entry.reads[variable] = self.entry.writes[variable] = None
        if "cond" in self._inside:
            self.entry.branch_writes[variable] = None

    def draw(self, stream: Stream, shape: tuple[int, ...]) -> Native:
        if self._inside:
            raise BuildError(f"there is a draw inside ops.{self._inside[-1]}; draw before it")
        self.entry.streams[stream] = None
        self.builder.draw_count += 1
        # As for replicas, the first of several axes is a batch.
        return tag(super().draw(stream, shape), Origin(batched=len(shape) > 1 or None))

    def repeat(self, loop: Loop, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        return _same_form(carry, body(carry), "a loop's body changes the shapes or dtypes")

    def unless_spoilt(self, is_sound: Native, body: Callable[[Tree], Tree], carry: Tree) -> Tree:
        return body(carry)

    def variable_of(self, counter: Counter) -> Variable | None:
        if self._inside and counter.variable is None:
            counter.variable = Variable((), trainable=False, dtype="int64")
            self.builder.adopt_variable(counter.variable, counter.path)
        return counter.variable

    def _linear(self, x: Native, kernel: Native, bias: Native) -> Native:
        self.entry.products += x.size * bias.shape[-1]
        return ops.REFERENCE["linear"](x, kernel, bias)

    def _conv2d(self, images: Native, kernel: Native, bias: Native, stride: int) -> Native:
        result = ops.REFERENCE["conv2d"](images, kernel, bias, stride)
        self.entry.products += result.size * kernel[..., 0].size
        self.entry.convolves = True
        return result

    def _argsort(self, x: Native) -> Native:
        self.entry.longest_sort = max(self.entry.longest_sort, x.shape[-1])
        return ops.REFERENCE["argsort"](x)

    def _stop_gradient(self, x: Native) -> Native:
        origin = origin_of(x)
        return tag(x, origin._replace(weights=frozenset())) if origin.weights else x

    @contextlib.contextmanager
    def _within(self, operation: Literal["cond", "while_loop"]) -> Iterator[None]:
        self._inside.append(operation)
        yield
        self._inside.pop()

    def _cond(
        self, condition: Native, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        with self._within("cond"):
            first, second = if_true(), if_false()
        _same_form(first, second, "the two sides of ops.cond return different shapes or dtypes")
        return tree.map_leaves(
            lambda x, y: tag(x if condition else y, origin_of((x, y))), first, second
        )

    def _while_loop(
        self, condition: Callable[[Tree], Native], body: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        self.entry.loops = True
        with self._within("while_loop"):
            ops.check_shape(condition(carry), ())
            return _same_form(carry, body(carry), "a loop's body changes the shapes or dtypes")

    def _scan(
        self, body: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, inputs: Tree
    ) -> Tree:
        length, before = len(tree.leaves(inputs)[0]), self.entry.products
        carry, output = body(carry, tree.map_leaves(lambda x: x[0], inputs))
        self.entry.products += (length - 1) * (self.entry.products - before)
        return carry, tree.map_leaves(lambda x: ops.stack([x] * length), output)

    def _value_and_grad(
        self, function: Callable[[list[Native]], tuple[Native, Tree]], inputs: Sequence[Native]
    ) -> tuple[Native, Tree, Sequence[Native]]:
        loss, extras = function(list(inputs))
        origin = Origin(origin_of(loss).calls, batched=False)
        return ops.check_shape(loss, ()), extras, tag([np.zeros_like(x) for x in inputs], origin)


def _same_form(first: Tree, second: Tree, problem: str) -> Tree:
    if tree.flatten(first, []) != tree.flatten(second, []):
        raise BuildError(problem)
    return second


def _reduction(reduce: Callable[..., Native]) -> Callable[..., Native]:
    """A reduction that knows when it takes the batch axis away."""

    def call(x: Native, axis: Axis = None, keepdims: bool = False) -> Native:
        result = reduce(x, axis, keepdims)
        if keepdims or (axis is not None and not {0, -x.ndim} & set(np.ravel(axis))):
            return result
        return tag(result, origin_of(result)._replace(batched=False))

    return call
