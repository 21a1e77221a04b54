"""Each primitive's value and gradient on each backend, against NumPy and finite differences."""

import numpy as np
import pytest

from graphrl import Component, Variable, graph_fn, ops, tree
from graphrl.execution.choosing import load_backend
from graphrl.graph import Counter
from graphrl.spaces import Box, Discrete, MultiDiscrete, Ranked
from graphrl.testing import ComponentTest
from tests.helpers import f32, floats


def unbatched(*shape):
    return Ranked(floats(*shape), batch=False)


MATRIX, POSITIVE, IMAGES = floats(3, 4), Box(0.5, 2, (4,)), floats(5, 6, 2)
CASES = {
    name: (getattr(ops, name), MATRIX)
    for name in [
        "abs",
        "cos",
        "exp",
        "expm1",
        "floor",
        "sin",
        "relu",
        "round",
        "sigmoid",
        "sign",
        "softplus",
        "tanh",
        "cumsum",
        "log_softmax",
        "argmax",
        "argsort",
    ]
} | {
    "atan2": (ops.atan2, MATRIX, MATRIX),
    "scatter": (lambda x, y: ops.scatter(x, ops.constant(np.array([3, 0])), y[:2]), MATRIX, MATRIX),
    "log": (ops.log, POSITIVE),
    "sqrt": (ops.sqrt, POSITIVE),
    "constant": (lambda x: x * ops.constant(f32(1, 2, 3, 4)), MATRIX),
    "cast": (lambda x, n: x * ops.cast(n, "float32"), floats(), Discrete(4)),
    "reshape": (lambda x: ops.reshape(x, (-1, 2, 6)), MATRIX),
    "transpose": (lambda x: ops.transpose(x, (1, 2, 0)), MATRIX),
    "concat": (lambda x, y: ops.concat([x, y], 1), MATRIX, floats(2, 4)),
    "stack": (lambda x, y: ops.stack([x, y], 1), MATRIX, MATRIX),
    "where": (lambda x, y: ops.where(x > 0, x, y) + ops.where(x > y, 2.0, y), MATRIX, floats(1, 4)),
    "clip": (lambda x: ops.clip(x, -0.5, 0.7), MATRIX),
    "lerp": (lambda x, y: ops.lerp(x, y, 0.3), MATRIX, MATRIX),
    "sum": (lambda x: (ops.sum(x), ops.sum(x, (1, 2)), ops.sum(x, 1, keepdims=True)), MATRIX),
    "mean": (lambda x: (ops.mean(x), ops.mean(x, -1), ops.mean(x, 1, keepdims=True)), MATRIX),
    "max": (lambda x: (ops.max(x, 1), ops.max(x, -1, keepdims=True)), MATRIX),
    "pick": (
        lambda x, y, i: (ops.pick(x, i), ops.pick(y, i)),
        MATRIX,
        floats(3, 4, 2),
        MultiDiscrete([4, 4, 4]),
    ),
    "take": (ops.take, unbatched(3, 2), Discrete(3)),
    "count_below": (lambda x, y: ops.count_below(ops.cumsum(x), y * 3), POSITIVE, POSITIVE),
    "linear": (
        lambda x, y, *layer: (ops.linear(x, *layer), ops.linear(y, *layer)),
        floats(4),
        MATRIX,
        unbatched(4, 2),
        unbatched(2),
    ),
    "stacked_linear": (ops.stacked_linear, *(unbatched(2, *s) for s in [(3, 4), (4, 5), (1, 5)])),
    "conv2d": (lambda *given: ops.conv2d(*given, 2), IMAGES, unbatched(3, 3, 2, 4), unbatched(4)),
    "pad": (lambda x: ops.pad(x, (1, 2), (0, 1), 0.0), IMAGES),
    "pool2d": (lambda x: (ops.pool2d(x, 3, 2, "max"), ops.pool2d(x, 2, 1, "mean")), IMAGES),
    "resize": (lambda x: (ops.resize(x, 2, 3, "area"), ops.resize(x, 5, 3, "bilinear")), MATRIX),
    "scan": (lambda x: ops.scan(lambda c, item: (ops.tanh(c + item), c * item), x[0], x), MATRIX),
    "either": (
        lambda x: [ops.either(ops.sum(x) > y, lambda: x * x, lambda: -x) for y in (-99, 99)],
        MATRIX,
    ),
    "cond": (
        lambda x: [ops.cond(ops.sum(x) > limit, lambda: x * x, lambda: -x) for limit in (-99, 99)],
        MATRIX,
    ),
}
# Optimizers use these outside any gradient, and are compared with torch.optim.
WITHOUT_GRADIENT = {"add_over_root", "norm", "pack", "unpack", "stop_gradient", "value_and_grad"}
WITHOUT_GRADIENT |= {"while_loop"}  # See graph/test_build.py.
WITHOUT_GRADIENT |= {"to_bfloat16", "from_bfloat16"}  # See test_precision.py.
WITHOUT_GRADIENT |= {"sum_over", "min_pairs_to_sort"}  # See test_pairs.py.


def test_every_primitive_has_a_case():
    assert CASES.keys() | WITHOUT_GRADIENT == ops.REFERENCE.keys()


def test_every_backend_has_every_primitive(backend):
    assert load_backend(backend).primitives.keys() == ops.REFERENCE.keys()


@pytest.mark.parametrize("name", CASES)
def test_backends_agree(name):
    ComponentTest(*CASES[name]).assert_backends_agree()


@pytest.mark.parametrize(
    "name",
    sorted(
        CASES.keys() - {"floor", "round", "sign", "argmax", "argsort", "count_below", "scatter"}
    ),
)
def test_gradients_match_finite_differences(name):
    function, *input_spaces = CASES[name]

    def squared(*inputs):
        return sum(ops.sum(x * x) for x in tree.leaves(function(*inputs)))

    test = ComponentTest(squared, *input_spaces)
    inputs, rng = test.sample_inputs(), np.random.default_rng(0)
    directions = {
        i: rng.normal(size=x.shape) for i, x in enumerate(inputs) if x.dtype == np.float32
    }

    def moved(distance):
        return squared(
            *(x + distance * directions[i] if i in directions else x for i, x in enumerate(inputs))
        )

    slopes = test.gradients(*inputs)
    along = sum((slopes[f"inputs/{i}"] * direction).sum() for i, direction in directions.items())
    assert along == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-3, abs=1e-3)


def test_stop_gradient(backend):
    test = ComponentTest(lambda x: x * ops.stop_gradient(x), floats(), backend=backend)
    np.testing.assert_array_equal(test.gradients([3])["inputs/0"], [3])


def test_composed_operations(backend):
    def composed(x):
        return ops.min(x, 1), ops.any(x > 0.5, 1), ops.softmax(x)

    least, found, probabilities = ComponentTest(composed, floats(2), backend=backend)(
        [[0, np.log(3)], [-1, -1]]
    )
    assert (least.tolist(), found.tolist()) == ([0, -1], [True, False])
    np.testing.assert_allclose(probabilities, [[0.25, 0.75], [0.5, 0.5]], 1e-6)


def test_a_large_dense_layer_agrees_too():
    test = ComponentTest({"type": "dense", "units": 512}, floats(1024))
    test.assert_backends_agree(np.random.default_rng(0).normal(size=(32, 1024)))


class Walk(Component, type=None):
    """Draws, counts and assigns inside a loop."""

    def create_variables(self, x):
        self.position, self.steps = Variable((2,), trainable=False), Counter()

    @graph_fn
    def __call__(self, x):
        def step(carry, item):
            self.position.assign(
                self.position.value + ops.random_normal((2,)) * self.steps.increment(float)
            )
            return carry + item * ops.random_uniform((1,)), self.position.value

        return ops.random_uniform((3,)), ops.scan(step, x[0], x), ops.random_normal((2,))


def test_loops_thread_variables_draws_and_counters(backend):
    reference, test = (
        ComponentTest(Walk(), floats(1), backend=name) for name in ("numpy", backend)
    )
    for _ in range(2):
        expected, found = (tree.leaves(each(np.ones((4, 1)))) for each in (reference, test))
        np.testing.assert_allclose(
            np.concatenate(found, None), np.concatenate(expected, None), atol=1e-5
        )
    assert test.executor.host.counts == {"steps": 8}
    np.testing.assert_array_equal(test.get_weights()["position"], found[2][-1])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (ops.linear, [(32, 1024), (1024, 512), (512,)]),
        (ops.linear, [(512, 128), (128, 256), (256,)]),
        (ops.stacked_linear, [(2, 256, 256), (2, 256, 256), (2, 1, 256)]),
    ],
)
def test_large_products_agree_too(function, shapes):
    """PyTorch has other kernels for these."""
    inputs = [Ranked(Box(-0.1, 0.1, shape), batch=False) for shape in shapes]
    ComponentTest(function, *inputs).assert_backends_agree()


def test_the_cosine_and_its_slope_are_exact_far_from_zero(backend):
    x = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32) * f32(1, 10, 1e3, 1e6)
    test = ComponentTest(ops.cos, floats(4), backend=backend)
    np.testing.assert_allclose(test(x), np.cos(x.astype(float)), atol=3e-7, rtol=0)
    np.testing.assert_allclose(test.gradients(x)["inputs/0"], -np.sin(x.astype(float)), atol=1e-6)
