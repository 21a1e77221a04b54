"""NumPy: the reference primitives themselves, with gradients from autograd."""

import functools
from typing import Any

from graphrl import ops
from graphrl.execution.backend import Backend, Function
from graphrl.graph import EntryPoint
from graphrl.graph.frame import Frame


def _value_and_grad(*arguments: Any) -> Any:
    # An agent that only acts on NumPy never loads autograd.
    from graphrl.execution.numpy.gradients import value_and_grad

    return value_and_grad(*arguments)


class NumpyBackend(Backend):
    name = "numpy"
    primitives = ops.REFERENCE | {"value_and_grad": _value_and_grad}

    def has_bfloat16(self) -> bool:
        return True  # As the reference, it rounds on any processor.

    def bind(self, entry: EntryPoint, frame: Frame) -> Function:
        return functools.partial(frame.run, entry.function)


BACKEND = NumpyBackend()
