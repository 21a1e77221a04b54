"""What comes into a graph function from outside: feeds, draws and other replicas."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphrl.host import Distribution, Host, Stream
from graphrl.ops.arrays import cast
from graphrl.ops.dispatch import Shape, active
from graphrl.tensor import Tensor


def feed(function: Callable[[Host], Any], shape: Shape = ()) -> Tensor:
    """A Python number, or a float32 array of this shape, that the host computes afresh each time.

    Feeds are computed in the same order on every backend, and never cause retracing. Inside `cond`
    or `while_loop` that order is open, so there the function must not change anything.
    """
    return active.get().feed(function, shape)


def _draw(distribution: Distribution, shape: Shape) -> Tensor:
    frame, size = active.get(), tuple(shape)
    stream, (number, replicas, _) = Stream(frame.purpose or frame.mode, distribution), frame.replica
    if replicas == 1 or len(size) < 2:
        return frame.draw(stream, size)
    # With several axes, the first is taken to be the batch: each replica gets its own rows.
    draws = frame.draw(stream, (replicas * size[0], *size[1:]))
    return draws[number * size[0] : (number + 1) * size[0]]


def random_uniform(shape: Shape, dtype: Literal["float32", "float64"] = "float32") -> Tensor:
    """Fresh draws from U[0, 1), the same on every backend. float64 tells millions apart."""
    return _draw("uniform" if dtype == "float32" else "double", shape)


def random_normal(shape: Shape) -> Tensor:
    """Fresh draws from N(0, 1), the same on every backend."""
    return _draw("normal", shape)


def random_gumbel(shape: Shape) -> Tensor:
    """Fresh draws from the standard Gumbel distribution, the same on every backend."""
    return _draw("gumbel", shape)


def random_permutations(count: int, size: int) -> Tensor:
    """`count` random orders of the numbers below `size`, as int64 [count, size]."""
    key = active.get().mode, "permutation"

    def shuffled(host: Host) -> np.ndarray:
        ordered = np.broadcast_to(np.arange(size), (count, size))
        return host.generators[key].permuted(ordered, axis=1).astype(np.float32)

    return cast(feed(shuffled, (count, size)), "int64")


def mean_over_replicas(x: Tensor) -> Tensor:
    """The mean of what each replica of a data-parallel update has in this place."""
    return active.get().replica.mean(x)
