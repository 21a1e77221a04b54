"""Keeping NumPy's threads out of a framework's way."""

import functools
from typing import Any

from threadpoolctl import ThreadpoolController

from graphrl.execution.backend import Function
from graphrl.tree import Tree

MIN_THREADED_PRODUCTS = 200_000
"""Below this many multiplications, NumPy's BLAS uses one thread anyway."""


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(internal_api="openblas").lib_controllers


def on_one_thread(function: Function) -> Function:
    """Run a NumPy function without BLAS threads.

    They would spin for a while afterwards, and slow a framework's next update severalfold.
    """
    libraries = _libraries()

    def call(*arguments: Tree) -> Tree:
        earlier = [library.num_threads for library in libraries]
        for library in libraries:
            library.set_num_threads(1)
        try:
            return function(*arguments)
        finally:
            for library, threads in zip(libraries, earlier, strict=True):
                library.set_num_threads(threads)

    return call
