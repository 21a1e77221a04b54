"""A trace on the host takes shortcuts, and still gives what plain NumPy gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from graphrl import ops
from graphrl.execution.numpy.tracing import trace
from graphrl.graph.frame import Frame
from graphrl.host import Host


def mixture(x, number):
    index = ops.cast(ops.sum(ops.cast(x > 0, "int64")), "int64") % 2
    table = ops.constant(np.array([5, 7]))
    return [
        x + number,
        number * x,
        x / 4,
        x <= number,
        x < 1000,
        ops.where(x > 1, x, number),
        ops.where(index == 0, x, number),
        ops.cast(x, "float32"),
        ops.sum(ops.reshape(x, (-1, 1)), -1),
        ops.take(table, index),
        (index + ops.arange(1)) % 3,
    ]


@given(
    st.sampled_from(["uint8", "int64", "float32", "float64"]),
    st.sampled_from([(), (1,), (2, 3)]),
    st.sampled_from([True, 3, 0.1]),
    st.data(),
)
def test_values_shapes_and_dtypes_are_those_of_numpy(dtype, shape, number, data):
    first, second = (data.draw(arrays(dtype, shape, elements=st.integers(0, 9))) for _ in range(2))
    traced = trace(mixture, Frame(ops.REFERENCE, {}, "evaluate", Host(0)), (first, number))
    for got, expected in zip(traced((second, number)), mixture(second, number), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
        assert not np.shares_memory(got, second) or np.shares_memory(expected, second)
