import numpy as np
import pytest

from graphrl import BuildError, ops
from graphrl.components import Activation, activate, initializer
from graphrl.components.layers.dense import factorised_noise
from graphrl.components.values.heads import ActionHead
from graphrl.spaces import Box, Dict, Discrete, MultiDiscrete
from graphrl.testing import ComponentTest
from tests.helpers import dense, floats, make_agent


@pytest.mark.parametrize("name", Activation.__args__[1:])
def test_activations_match_torch(name):
    torch = pytest.importorskip("torch")
    x = torch.tensor([-50, -4, -1, -0.1, 0.1, 1, 4, 100], requires_grad=True)
    options = {"approximate": "tanh"} if name == "gelu" else {}
    expected = getattr(torch.nn.functional, name.replace("hard_", "hard"))(x, **options)
    expected.sum().backward()
    test = ComponentTest(lambda x: activate(name, x), floats())
    np.testing.assert_allclose(test(x.tolist()), expected.detach(), atol=1e-6)
    np.testing.assert_allclose(test.gradients(x.tolist())["inputs/0"], x.grad, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("glorot_uniform", 2 / 500),
        ("glorot_normal", 2 / 500),
        ("he_uniform", 2 / 200),
        ("he_normal", 2 / 200),
        ("lecun_uniform", 1 / 200),
        ("lecun_normal", 1 / 200),
        ("fan_in_uniform", 1 / 600),
        ("zeros", 0),
    ],
)
def test_initializers_have_their_variance(name, variance):
    assert initializer(name)((200, 300), np.random.default_rng(0)).var() == pytest.approx(
        variance, rel=0.03
    )


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_initializer(shape):
    kernel = initializer("orthogonal", 2)(shape, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.svd(kernel).S, 2)


def test_convolution_pooling_and_norm_match_torch():
    functional = pytest.importorskip("torch.nn.functional")
    import torch

    layers = [
        {"type": "image", "channels": "last"},
        {"type": "conv2d", "filters": 4, "padding": "same"},
        {"type": "pool2d"},
        {"type": "layer_norm"},
    ]
    test = ComponentTest({"type": "sequential", "layers": layers}, floats(6, 5, 3))
    (images,) = test.sample_inputs()
    kernel = torch.tensor(test.get_weights()["1/kernel"]).permute(3, 2, 0, 1)
    pooled = functional.max_pool2d(
        functional.conv2d(torch.tensor(images).permute(0, 3, 1, 2), kernel, padding="same"), 2
    )
    np.testing.assert_allclose(
        test(images), functional.layer_norm(pooled.permute(0, 2, 3, 1), (4,)), atol=1e-4
    )


def test_residual_and_embedding(backend):
    layers = [
        {"type": "embedding", "units": 1},
        {"type": "residual", "layers": [{"type": "scale", "factor": 2}]},
    ]
    test = ComponentTest(
        {"type": "sequential", "layers": layers},
        MultiDiscrete([2, 3], start=[-1, 1]),
        backend=backend,
    )
    test.set_weights({"0/table": np.arange(5)[:, None]})
    assert test([[-1, 3], [0, 1]]).tolist() == [[0, 12], [3, 6]]


def test_noise_has_its_moments(backend):
    noise = ComponentTest(lambda: factorised_noise(200_000), backend=backend)()
    assert (noise.mean(), (noise**2).mean()) == pytest.approx((0, 0.7979), abs=0.006)


def test_a_noisy_layer_follows_its_formula(backend):
    test = ComponentTest({"type": "noisy_dense", "units": 3}, floats(4), backend=backend)
    draws = ComponentTest(lambda: ops.random_normal((7,)))
    weights, (x,) = test.get_weights(), test.sample_inputs()
    assert np.abs(weights["kernel"]).max() <= 0.5
    assert (weights["kernel_sigma"] == 0.25).all()
    assert (weights["bias_sigma"] == 0.25).all()
    for _ in range(2):
        normal = draws()
        before, after = np.split(np.sign(normal) * np.sqrt(np.abs(normal)), [4])
        expected = (
            x @ (weights["kernel"] + 0.25 * np.outer(before, after))
            + weights["bias"]
            + 0.25 * after
        )
        np.testing.assert_allclose(test(x), expected, atol=1e-5)


@pytest.mark.parametrize("atoms", [None, 2])
def test_dueling_centres_each_branch_over_its_own_actions(backend, atoms):
    test = ComponentTest(
        ActionHead(sizes=[2, 3], dueling=True, atoms=atoms), floats(1), backend=backend
    )
    scale = np.array([1, -2][: atoms or 1])
    test.set_weights(
        {"actions/0/bias": np.outer([1, 3, 99, 0, 3, 6], scale).ravel(), "state/0/bias": 10 * scale}
    )
    values = test([[0]]).reshape(6, -1)[[0, 1, 3, 4, 5]]
    np.testing.assert_allclose(values, np.outer([9, 11, 7, 10, 13], scale), atol=1e-5)


def test_channel_order_does_not_matter(backend):
    image = np.random.default_rng(0).integers(256, size=(3, 12, 10), dtype=np.uint8)
    first, last = (
        make_agent(
            (Box(0, 255, x.shape, np.uint8), Discrete(3)), backend, act_on="backend"
        ).q_values(x)
        for x in (image, image.transpose(1, 2, 0))
    )
    np.testing.assert_allclose(first, last, atol=1e-6)


def test_an_ambiguous_image_gets_a_message_with_the_way_out():
    pair, conv = (floats(10, 10, 10), Discrete(2)), {"type": "conv2d", "filters": 2}
    with pytest.raises(BuildError, match=r'first or last; put \{"type": "image"'):
        make_agent(pair)
    agent = make_agent(pair, network=[{"type": "image", "channels": "last"}, conv, conv])
    assert agent.q_values(np.zeros((10, 10, 10))).shape == (2,)


def test_default_networks():
    def size(space):
        return make_agent((space, Discrete(6)), memory={"capacity": 9}).parameter_count

    assert size(Box(0, 255, (4, 84, 84), np.uint8)) == 1_687_206  # The network of Mnih et al. 2015.
    assert size(floats(4)) == 5 * 64 + 65 * 64 + 65 * 6
    assert (
        size(Dict(a=floats(10, 10, 4), b=floats(4)))
        == 37 * 16 + 1025 * 128 + 133 * 64 + 65 * 64 + 65 * 6
    )


def test_a_wrong_stream_key_is_named():
    with pytest.raises(BuildError, match="did you mean 'camera'"):
        ComponentTest({"type": "per_key", "streams": {"camra": dense(2)}}, Dict(camera=floats(2)))
