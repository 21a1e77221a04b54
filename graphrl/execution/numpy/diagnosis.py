"""Finding the operation at which an update first gave NaN or infinity, by running it on NumPy."""

import copy
import functools
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import autograd
import numpy as np
from autograd.extend import VJPNode

from graphrl import tree
from graphrl.execution.executor import Executor
from graphrl.execution.numpy.gradients import value_and_grad
from graphrl.graph import Component, Storage, Variable
from graphrl.graph.builder import LIBRARIES
from graphrl.graph.frame import Frame
from graphrl.tensor import Native
from graphrl.tree import Tree

_HUGE = 1e15
"""Values beyond this have run away already, so the operation that overflows is not to blame."""
_LIBRARIES = (*LIBRARIES, Path(autograd.__file__).parent)


class _FoundError(Exception):
    """Ends the search, with the cause if there is one to name."""


def _is_finite(values: Tree) -> bool:
    return all(np.isfinite(x).all() for x in tree.leaves(values) if isinstance(x, tree.ARRAYS))


def _is_huge(values: Tree) -> bool:
    arrays = (x for x in tree.leaves(values) if isinstance(x, tree.ARRAYS) and x.dtype.kind == "f")
    return any((np.abs(x[np.isfinite(x)]) > _HUGE).any() for x in map(np.asarray, arrays))


class _Scratch(Frame):
    """Has an executor's current values, and changes none of them."""

    def __init__(self, executor: Executor) -> None:
        primitives, host = dict(executor.numpy.primitives), copy.deepcopy(executor.host)
        super().__init__(primitives, {}, "learn", host, executor.precision)
        self.executor, self.intercept = executor, self._call
        self.running: list[Component] = []

    def load(self, variable: Variable) -> Native:
        return self.executor.call_on_host(lambda: variable.value)

    def scatter(self, storage: Storage, index: Native, rows: Native) -> None:
        pass

    def _call(
        self,
        component: Component,
        name: str,
        body: Callable[..., Tree],
        arguments: tuple[Tree, ...],
        options: dict[str, Tree],
    ) -> Tree:
        self.running.append(component)
        results = body(component, *arguments, **options)
        self.running.pop()
        return results

    def place(self) -> str:
        """The running component and the user's line in it, if there is one."""
        component = self.running[-1]
        path = self.executor.graph.paths[component] or "the algorithm"
        stack = traceback.extract_stack()
        inside = stack[next(i for i, frame in enumerate(stack) if frame.filename == __file__) :]
        own = [x for x in inside if not any(map(Path(x.filename).is_relative_to, _LIBRARIES))]
        line = f"\n  At {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        return f"{path} ({type(component).__name__}){line}"


def find_cause(executor: Executor, function: Callable[[], None]) -> str | None:
    """Where a function's loss or gradient stops being finite, unless values merely ran away."""
    frame = _Scratch(executor)

    class Node(VJPNode):  # type: ignore[misc]
        vjp: Callable[[Tree], Tree]

        def __init__(self, value: Tree, operation: Any, arguments: Tree, *more: Tree) -> None:
            super().__init__(value, operation, arguments, *more)
            name, place, backward = operation.__name__, frame.place(), self.vjp

            def check(given: Tree, results: Tree, what: str) -> None:
                if not _is_finite(results) and _is_finite(given):
                    cause = f"{what} is not finite in {place}"
                    raise _FoundError(None if _is_huge((given, arguments)) else cause)

            def checked(slope: Tree) -> list[Tree]:
                check(slope, slopes := list(backward(slope)), f"the gradient of {name}")
                return slopes

            check(arguments, value, f"the result of {name}")
            self.vjp = checked

    frame.primitives["value_and_grad"] = functools.partial(value_and_grad, node=Node)
    try:
        with np.errstate(all="ignore"):
            frame.run(function)
    except _FoundError as found:
        return found.args[0]
    except Exception:  # A wrapped model has no gradient on NumPy.
        return None
    return None
