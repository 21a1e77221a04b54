"""Graph functions on the host, as straight NumPy code.

Acting and storing take a few microseconds of arithmetic, and several times that in calls from
component to component. So a function that is called often is traced once into plain Python, with
its constants folded and without what nothing uses. It does the same arithmetic on the same
values, so its results are the same to the bit.
"""

import collections
import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from graphrl import ops, tree
from graphrl.execution.backend import Function
from graphrl.execution.numpy.shortcuts import SHORTCUTS
from graphrl.execution.numpy.symbols import Listing, Symbol, examples, has_symbols
from graphrl.graph import Storage, Variable
from graphrl.graph.frame import Frame
from graphrl.host import SAMPLERS, Host, Stream
from graphrl.ops import Shape
from graphrl.tensor import Native
from graphrl.tree import Tree

CALLS_BEFORE_TRACING = 8
MAX_TRACES = 16
_OTHER_FORM = object()


class _Trace(Frame):
    """Records a call that `outer` would run. It changes no variable, counter or stream."""

    def __init__(self, outer: Frame, listing: Listing) -> None:
        primitives = {name: self._recorded(name, x) for name, x in ops.REFERENCE.items()}
        primitives.update(
            cond=self._cond,
            either=self._cond,
            scan=ops.REFERENCE["scan"],
            stop_gradient=lambda x: x,
            sum_over=ops.REFERENCE["sum_over"],
            while_loop=self._while_loop,
        )
        super().__init__(primitives, {}, outer.mode, copy.deepcopy(outer.host), outer.precision)
        self.outer, self.listing = outer, listing
        self._slices: dict[str, Symbol] = {}

    def _recorded(self, name: str, function: Callable[..., Native]) -> Callable[..., Native]:
        def call(*arguments: Tree, **options: Tree) -> Native:
            plain = functools.partial(function, **options) if options else function
            result = self.outer.run(plain, *examples(arguments))
            if not has_symbols(arguments):
                return result
            if name in SHORTCUTS and not options and (short := SHORTCUTS[name](result, *arguments)):
                return self.listing.compute(result, short[0], *short[1])
            template = "{}(" + ", ".join(["{}"] * len(arguments)) + ")"
            return self.listing.compute(result, template, plain, *arguments)

        return call

    def read(self, variable: Variable) -> Native:
        outer = self.outer
        value = outer.run(lambda: variable.value)
        given = outer.values, variable, functools.partial(outer.run, outer.read)
        self.values[variable] = self.listing.compute(
            value, "{0}[{1}] if {1} in {0} else {2}({1})", *given
        )
        return self.values[variable]

    def write(self, variable: Variable, value: Native) -> None:
        write = self.outer.write
        in_frame = write if variable.pack is None else functools.partial(self.outer.run, write)
        self.listing.add("{}({}, {})", in_frame, variable, value)
        for stale in (variable.pack, *variable.members):
            self.values.pop(stale or variable, None)
        self.values[variable] = value

    def scatter(self, storage: Storage, index: Native, rows: Native) -> None:
        if len(index) == 1 and isinstance(index, Symbol):
            # NumPy sets a row several times faster by a slice than by an array.
            if index.name not in self._slices:
                is_array = index.element is None
                template = f"slice(row := {'{}.item()' if is_array else 'int({})'}, row + 1)"
                row = index if is_array else index.element
                self._slices[index.name] = self.listing.compute(None, template, row)
            index = self._slices[index.name]
        self.listing.add("{}[{}] = {}", storage.value, index, rows)

    def feed(self, function: Callable[[Host], Any], shape: Shape) -> Native:
        example = function(self.host)
        return self.listing.compute(example, "{}({})", function, self.outer.host, keep=True)

    def draw(self, stream: Stream, shape: tuple[int, ...]) -> Native:
        given = SAMPLERS[stream.distribution], self.outer.host.generators[stream], shape
        return self.listing.compute(self.host.draw(stream, shape), "{}({}, {})", *given, keep=True)

    def _block(self, function: Callable[[], Tree], targets: Tree = None) -> Tree:
        """Record a function one level deeper, and leave its results in the `targets`."""
        self.listing.depth += 1
        results = function()
        if targets is None:
            targets = tree.map_leaves(self.listing.symbol, examples(results))
        self._assign(targets, results)
        self.listing.depth -= 1
        self._forget()
        return targets

    def _forget(self) -> None:
        """What a block read or computed need not hold outside it."""
        self.values.clear()
        self._slices.clear()

    def _assign(self, targets: Tree, values: Tree) -> None:
        if names := "".join(f"{symbol.name}, " for symbol in tree.leaves(targets)):
            self.listing.add(f"{names}= {{}}", tuple(tree.leaves(values)))
        else:
            self.listing.add("pass")

    def _cond(
        self, condition: Native, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
    ) -> Tree:
        self.listing.add("if {}:", condition)
        results = self._block(if_true)
        self.listing.add("else:")
        return self._block(if_false, results)

    def _while_loop(
        self, condition: Callable[[Tree], Native], body: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        carried = tree.map_leaves(self.listing.symbol, examples(carry))
        self._assign(carried, carry)
        self._forget()

        def run() -> Tree:
            self.listing.add("if not {}: break", condition(carried))
            return body(carried)

        self.listing.add("while True:")
        return self._block(run, carried)


def _unpacked(listing: Listing, given: Symbol) -> Tree:
    """Symbols for the arrays in an argument, after lines that check its form."""
    value = given.example

    def check(template: str, *expected: object) -> None:
        listing.add(f"if {template}: return {{}}", *expected, _OTHER_FORM)

    if isinstance(value, tree.ARRAYS):
        check(
            "{} is None or {}.shape != {} or {}.dtype != {}",
            given,
            given,
            value.shape,
            given,
            value.dtype,
        )
        return given
    if not isinstance(value, (dict, tuple, list)):
        check("{} is not None", given) if value is None else check("{} != {}", given, value)
        return value
    check("{} is None or len({}) != {}", given, given, len(value))
    keys = value if isinstance(value, dict) else range(len(value))
    children = [_unpacked(listing, given[key]) for key in keys]
    return tree.like(value, children)


def trace(function: Function, frame: Frame, arguments: tuple[Tree, ...]) -> Function:
    """A function of a tuple of arguments. It gives `_OTHER_FORM` for any of other shapes."""
    listing = Listing()
    given = listing.symbol(arguments)
    with np.errstate(all="ignore"):
        results = _Trace(frame, listing).run(function, *_unpacked(listing, given))
    listing.add("return {}", results)
    source = listing.source(f"def traced({given.name}):")
    # The text holds only names, operators and integers. All else, also a user's key, is a constant.
    exec(compile(source, "<traced graph function>", "exec"), listing.constants)
    traced: Any = listing.constants.pop("traced")
    traced.source = source
    return traced


class HostFunction:
    """Runs a graph function on NumPy: define-by-run at first, and traced once that pays."""

    def __init__(self, function: Function, frame: Frame) -> None:
        self.function, self.frame = function, frame
        self.traces: dict[Hashable, Function | None] = {}
        """None where the function does something that only real arrays allow."""
        self._calls: collections.Counter[Hashable] = collections.Counter()
        self._latest: Function = lambda _: _OTHER_FORM

    def __call__(self, *arguments: Tree) -> Tree:
        results = self._latest(arguments)
        if results is not _OTHER_FORM:
            return results
        if (traced := self._traced(arguments)) is None:
            return self.frame.run(self.function, *arguments)
        self._latest = traced
        return traced(arguments)

    def _traced(self, arguments: tuple[Tree, ...]) -> Function | None:
        outline = tree.flatten(arguments, [])
        if outline not in self.traces and len(self.traces) < MAX_TRACES:
            self._calls[outline] += 1
            if self._calls[outline] > CALLS_BEFORE_TRACING:
                try:
                    self.traces[outline] = trace(self.function, self.frame, arguments)
                except Exception:  # If it is a real error, running the function raises it again.
                    self.traces[outline] = None
        return self.traces.get(outline)
