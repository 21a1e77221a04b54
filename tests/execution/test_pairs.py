"""What TensorFlow writes in other forms on a CPU: sums over pairs, short sorts and products."""

import numpy as np

from graphrl import ops
from graphrl.components.values.quantile_loss import quantile_loss
from graphrl.graph import sum_over
from graphrl.spaces import Box, Ranked
from graphrl.testing import ComponentTest
from tests.helpers import f32, floats


def test_a_sum_over_items_has_no_gradient(backend):
    def function(items, x):
        total, count = sum_over(lambda item: (item[:, None] * x, ops.abs(ops.sign(item))), items)
        return total + x, count

    test = ComponentTest(function, floats(), Ranked(floats(2), batch=False), backend=backend)
    total, count = test([1, 0, 3], [10, 20])
    assert (total.tolist(), count) == ([50, 100], 2)
    slopes = test.gradients([1, 0, 3], [10, 20])
    assert (slopes["inputs/0"].tolist(), slopes["inputs/1"].tolist()) == ([0, 0, 0], [1, 1])


def test_a_sort_is_a_permutation_also_with_ties_and_nan(backend):
    x = np.random.default_rng(0).choice(f32(-np.inf, -1, -0.0, 0, 2, 3, np.inf), (40, 9))
    x[:20] = np.where(x[:20] == np.inf, np.nan, x[:20])
    order = ComponentTest(ops.argsort, floats(9), backend=backend)(x)
    np.testing.assert_array_equal(np.sort(order), np.tile(np.arange(9), (40, 1)), strict=True)
    np.testing.assert_array_equal(np.take_along_axis(x, order, 1), np.sort(x))


def test_backends_agree_where_each_takes_its_own_form_of_the_quantile_loss():
    spaces = floats(64), Box(0, 1, (64,)), floats(64), Box(0, 1 / 32, (64,))
    ComponentTest(lambda *x: quantile_loss(*x, 0.5), *spaces).assert_backends_agree()


def test_a_wide_layer_with_few_inputs_agrees_too():
    shapes = (2, 256, 4), (2, 4, 256), (2, 1, 256)
    inputs = [Ranked(Box(-0.1, 0.1, shape), batch=False) for shape in shapes]
    ComponentTest(ops.stacked_linear, *inputs).assert_backends_agree()
