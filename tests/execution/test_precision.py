"""bfloat16, against ml_dtypes. The processor is said to have it, so each backend takes its path."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import graphrl
from graphrl import SpecError, ops
from graphrl.execution import choosing, processor
from graphrl.graph import in_precision
from graphrl.graph.precision import to_bfloat16
from graphrl.spaces import Ranked
from graphrl.testing import ComponentTest
from tests.helpers import assert_same_weights, dense, floats, make_agent, on_backends

ml_dtypes = pytest.importorskip("ml_dtypes")

WIDE = {"network": dense(16, 16), "precision": "bfloat16"}
REPLAY = WIDE | {"warmup_steps": 40, "batch_size": 8}


@pytest.fixture(autouse=True)
def _with_the_instructions(monkeypatch):
    monkeypatch.setattr(processor, "has_bfloat16", lambda: True)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1))
@example([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 1])
def test_numpy_rounds_to_the_nearest_with_ties_to_even(bits):
    x = np.array(bits, np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(to_bfloat16(x), rounded(x), strict=True)


@pytest.mark.parametrize(
    ("layer", "shapes", "settings"),
    [
        (ops.linear, [(5, 16), (16, 16), (16,)], ()),
        (ops.stacked_linear, [(2, 5, 16), (2, 16, 16), (2, 1, 16)], ()),
        (ops.conv2d, [(2, 4, 4, 4), (2, 2, 4, 16), (16,)], (2,)),
    ],
)
def test_factors_are_rounded_forwards_and_backwards(backend, layer, shapes, settings):
    """Near whole numbers: once rounded, all their sums are exact, in whichever order."""
    rng = np.random.default_rng(0)

    def near_whole(shape):
        return (rng.choice([-2, -1, 1, 2], shape) * 1.001).astype(np.float32)

    x, kernel, bias = map(near_whole, shapes)
    slope = near_whole(layer(x, kernel, bias, *settings).shape)

    def function(*given):
        outputs = in_precision(layer, *given[:3], *settings)
        return ops.stop_gradient(outputs), ops.sum(outputs * ops.stop_gradient(given[3]))

    inputs = x, kernel, bias, slope
    spaces = [Ranked(floats(*each.shape), batch=False) for each in inputs]
    test = ComponentTest(function, *spaces, backend=backend, precision="bfloat16")
    exact, whole = ComponentTest(function, *spaces), (rounded(x), rounded(kernel), bias)
    np.testing.assert_array_equal(test(*inputs)[0], exact(*whole, slope)[0], strict=True)
    found, expected = test.gradients(*inputs), exact.gradients(*whole, rounded(slope))
    for key in ("inputs/0", "inputs/1"):
        np.testing.assert_array_equal(found[key], expected[key], strict=True)
    np.testing.assert_allclose(found["inputs/2"], exact.gradients(*inputs)["inputs/2"], atol=1e-5)


def test_a_hidden_layer_rounds_its_factors_and_its_sums():
    built = graphrl.build(dense(32)[0], {"__call__": [floats(20)]}, precision="bfloat16")
    x = np.random.default_rng(0).normal(size=(9, 20)).astype(np.float32)
    expected = rounded(rounded(x) @ rounded(built.get_weights()["kernel"])).clip(0)
    for _ in range(2):
        np.testing.assert_array_equal(built(x), expected)


@pytest.mark.parametrize(
    ("layers", "mode", "is_rounded"),
    [
        (dense(16, kind="noisy_dense"), "learn", True),
        ([{"type": "lstm", "units": 4}], "learn", True),
        (
            [{"type": "dense", "units": 16}, {"type": "layer_norm", "activation": "relu"}],
            "learn",
            True,
        ),
        ([{"type": "dense", "units": 200}], "learn", False),
        (dense(15), "learn", False),
        (dense(16), "collect", False),
        (dense(16), "evaluate", False),
    ],
)
def test_outputs_narrow_layers_and_acting_stay_exact(layers, mode, is_rounded):
    spec, x = {"type": "sequential", "layers": layers}, np.linspace(-1, 1, 48).reshape(3, 16)
    exact, low = (
        ComponentTest(spec, floats(16), mode=mode, precision=precision)(x)
        for precision in ("float32", "bfloat16")
    )
    assert np.array_equal(low, exact) != is_rounded
    np.testing.assert_allclose(low, exact, atol=0.03)


def trained(backend, env="CartPole-v1", **fields):
    agent = make_agent(env, backend, **fields)
    assert graphrl.train(agent, steps=64).updates
    return agent


def distance(first, second):
    ours, theirs = first.get_weights(), second.get_weights()
    return sum(np.abs(ours[path] - theirs[path]).sum() for path in ours if "/kernel" in path)


SGD = {"optimizer": {"type": "sgd", "learning_rate": 0.01}}
CASES = {
    "sac": REPLAY | SGD | {"type": "sac", "update_every_steps": 8},
    "replicas": REPLAY | SGD | {"execution": {"replicas": 2}},
    "loop": REPLAY | SGD | {"env": "graphrl/CartPole-v1"},
}


@on_backends("name", torch=["sac", "replicas"], tensorflow=["replicas", "loop"])
def test_backends_learn_as_numpy_does_in_bfloat16(backend, name):
    agent, reference = trained(backend, **CASES[name]), trained("numpy", **CASES[name])
    exact = trained("numpy", **CASES[name] | {"precision": "float32"})
    assert distance(agent, reference) < distance(agent, exact) / 2
    assert all(x.dtype.name != "bfloat16" for x in agent.get_weights().values())


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_a_rollout_is_appraised_as_its_update_sees_it(backend):
    agent = make_agent("CartPole-v1", backend, type="ppo", rollout_steps=32, epochs=1, **WIDE)
    agent.set_weights({path: 20 * x for path, x in agent.get_weights().items() if "kernel" in path})
    for _ in range(2):
        graphrl.train(agent, steps=32)
        assert agent.learner.metrics["approx_kl"] < 1e-7


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_without_the_instructions_it_says_so_once_and_takes_float32(backend, monkeypatch, capsys):
    monkeypatch.setattr(processor, "has_bfloat16", lambda: False)
    choosing._say_once.cache_clear()
    agent, _ = trained(backend, **REPLAY), make_agent("CartPole-v1", backend, **REPLAY)
    assert capsys.readouterr().err.count("no bfloat16 instructions") == 1
    assert_same_weights(agent, trained(backend, **REPLAY | {"precision": "float32"}))
    assert agent.to_spec()["precision"] == "bfloat16"


def test_a_checkpoint_moves_between_precisions(tmp_path):
    agent = trained("numpy", **REPLAY)
    agent.save(tmp_path)
    same = graphrl.Agent.load(tmp_path)
    other = graphrl.Agent.load(tmp_path, spec=agent.to_spec() | {"precision": "float32"})
    np.testing.assert_array_equal(other.q_values(np.ones(4)), agent.q_values(np.ones(4)))
    for each in (agent, same, other):
        graphrl.train(each, steps=8)
    assert_same_weights(agent, same)
    assert 0 < distance(agent, other) < 1


def test_an_unknown_precision_is_refused():
    with pytest.raises(SpecError, match="precision"):
        make_agent("CartPole-v1", precision="float16")
    with pytest.raises(SpecError, match="bfloat16"):
        ComponentTest(ops.relu, floats(), precision="bf16")
