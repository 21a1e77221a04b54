"""The check values of the distributional losses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrl import ops
from graphrl.components import FQF, QR, Adam
from graphrl.components.batches import Batch
from graphrl.components.values.base import Estimate
from graphrl.components.values.categorical import project
from graphrl.components.values.fqf import fraction_slopes
from graphrl.components.values.heads import ActionHead
from graphrl.components.values.quantile_loss import by_pairs, by_sorting, quantile_loss
from graphrl.spaces import Box
from graphrl.testing import ComponentTest
from tests.helpers import batch, f32, floats, tabular_agent, update_on

SUPPORT, NEXT = f32(-2, -1, 0, 1, 2), [0.1, 0.2, 0.4, 0.2, 0.1]
PROJECTED = [[0, 0.05, 0.45, 0.45, 0.05], [0, 0.1, 0.2, 0.4, 0.3], [0, 0, 0.75, 0.25, 0]]


def test_c51_projection(backend):
    test = ComponentTest(
        lambda *given: project(*given, SUPPORT), floats(1, 5), floats(), floats(), backend=backend
    )
    found = test([[NEXT], [NEXT], [[np.nan] * 5]], [0.5, 1, 0.25], [0.5, 1, 0])
    np.testing.assert_allclose(found[:, 0], PROJECTED, atol=1e-6)


def test_c51_loss_through_the_agent(backend):
    predicted = np.log([0.3, 0.1, 0.2, 0.15, 0.25])
    worse = np.log([0.9, 0.025, 0.025, 0.025, 0.025])
    online, target = [[worse, predicted], [worse, worse]], [[worse, worse], [worse, np.log(NEXT)]]
    agent = tabular_agent(
        online,
        target,
        backend,
        double=False,
        value={"type": "c51", "atoms": 5, "v_min": -2, "v_max": 2},
    )
    metrics, priorities = update_on(
        agent, batch([0] * 3, [1] * 3, [0.5, 1, 0.25], [0.5, 1, 0], [1] * 3, weight=f32(1, 0.5, 2))
    )
    expected = -np.array(PROJECTED) @ predicted
    np.testing.assert_allclose(priorities, expected, rtol=1e-5)
    assert metrics["loss"] == pytest.approx(expected @ [1, 0.5, 2] / 3, rel=1e-5)


@pytest.mark.parametrize("form", [by_pairs, by_sorting])
@pytest.mark.parametrize(("kappa", "loss"), [(1, 0.90625), (2, 0.640625), (0, 1.25)])
def test_quantile_loss_check_values(backend, form, kappa, loss):
    test = ComponentTest(
        lambda z, tau, t: form(z, tau, t, None, kappa),
        floats(2),
        floats(2),
        floats(4),
        backend=backend,
    )
    # Each target twice, so that B, N and N' all differ.
    losses, slopes = test([[0, 1]] * 3, [[0.25, 0.75]] * 3, [[0.5, 3, 3, 0.5]] * 3)
    np.testing.assert_allclose(losses, [loss] * 3, rtol=1e-6)
    if kappa == 1:
        np.testing.assert_allclose(slopes, [[-0.1875, -0.3125]] * 3, rtol=1e-6)


def test_the_gradient_reaches_only_the_predictions(backend):
    test = ComponentTest(
        lambda z, tau, t: quantile_loss(z, tau, t, None, 1.0), *[floats(2)] * 3, backend=backend
    )
    slopes = test.gradients([[0, 1]], [[0.25, 0.75]], [[0.5, 3]])
    np.testing.assert_allclose(slopes["inputs/0"], [[-0.1875, -0.3125]])
    assert not slopes["inputs/1"].any()
    assert not slopes["inputs/2"].any()


def by_definition(predictions, levels, targets, masses, kappa):
    torch = pytest.importorskip("torch")
    z = torch.tensor(predictions, dtype=torch.float64, requires_grad=True)
    u = torch.tensor(targets).double()[:, None] - z[..., None]
    size = (
        torch.nn.functional.huber_loss(u, torch.zeros_like(u), "none", kappa) / kappa
        if kappa
        else u.abs()
    )
    loss = (
        (torch.tensor(levels)[..., None] - (u < 0).double()).abs()
        * size
        * torch.tensor(masses)[:, None]
    ).sum((1, 2))
    loss.sum().backward()
    return loss.detach(), z.grad


def random_case(seed, offset, spread, ties):
    rng = np.random.default_rng(seed)
    values = (
        offset + spread * (x.round() if ties else x)
        for x in (rng.normal(size=(3, 9)), rng.normal(size=(3, 12)))
    )
    predictions, targets = (x.astype(np.float32) for x in values)
    return (
        predictions,
        rng.random((3, 9), np.float32),
        targets,
        rng.dirichlet(np.ones(12), 3).astype(np.float32),
    )


@given(
    st.integers(0, 999),
    st.sampled_from([0, 1e3, -1e6]),
    st.sampled_from([1e-2, 1, 1e4]),
    st.booleans(),
    st.sampled_from([0, 0.1, 1, 5]),
    st.sampled_from([by_pairs, by_sorting]),
)
def test_both_forms_equal_the_definition(seed, offset, spread, ties, kappa, form):
    case = random_case(seed, offset, spread, ties)
    for found, expected in zip(form(*case, kappa), by_definition(*case, kappa), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kappa", [0, 1])
def test_sorting_with_large_returns_and_ties_on_each_backend(backend, kappa):
    case = random_case(0, 1e5, 1, ties=True)
    test = ComponentTest(
        lambda *x: by_sorting(*x, kappa),
        floats(9),
        floats(9),
        floats(12),
        floats(12),
        backend=backend,
    )
    for found, expected in zip(test(*case), by_definition(*case, kappa), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_qr_takes_one_next_action_for_all_quantiles(backend):
    nothing = [[0, 0]] * 3
    online, target = [[[9, 9], [0, 1], [9, 9]], nothing], [nothing, [[-9, 9], [1, 6], [2, 2]]]
    agent = tabular_agent(online, target, backend, double=False, value=QR(quantiles=2))
    metrics, priorities = update_on(agent, batch([0] * 4, [1] * 4, [0] * 4, [0.5] * 4, [1] * 4))
    np.testing.assert_allclose(priorities, [0.90625] * 4)
    assert (metrics["quantile_loss"], metrics["mean_q"]) == pytest.approx((0.90625, 0.5))


@pytest.mark.parametrize(("relaxed", "expected"), [(False, [3, -2]), (True, [1, -3])])
def test_fraction_slopes_where_quantiles_cross(backend, relaxed, expected):
    test = ComponentTest(
        lambda v, m: fraction_slopes(v, m, relaxed), floats(2), floats(3), backend=backend
    )
    assert test([[2, 1.5]], [[0, 1, 4]]).tolist() == [expected]


class Power:
    """A head whose quantile function is known: level ** power for the second of three actions."""

    output = ActionHead(sizes=[3])

    def __init__(self, power):
        self.power = power

    def __call__(self, features, levels):
        return (levels**self.power)[:, None, None] * ops.constant(f32(0, 1, 5)[:, None])


def fraction_test(backend, power, fractions, trains=False, **fields):
    def call(fqf, features):
        if "proposal" not in vars(fqf):
            fqf.make_head(Power.output)
        action = ops.zeros((features.shape[0], 1), "int64") + 1

        def loss():
            chosen = fqf.predict(Power(power), features).at(action)
            return fqf.own_loss(Power(power), features, chosen, Batch(None, action, None))[
                0
            ], chosen

        return fqf.fraction_optimizer.minimize(loss, fqf.proposal)[1] if trains else loss()[0]

    test = ComponentTest(
        FQF(quantiles=fractions, **fields), Box(0, 1, (1,)), method=call, backend=backend
    )
    test.set_weights({"proposal/kernel": np.zeros((1, fractions))})
    return test


@pytest.mark.parametrize(("power", "expected"), [(2, [-0.03125, 0.03125]), (1, [0, 0])])
def test_the_fraction_losss_gradient(backend, power, expected):
    slopes = fraction_test(backend, power, 2).gradients(np.zeros((5, 1)))
    np.testing.assert_allclose(slopes["proposal/bias"], expected, atol=1e-7)


@pytest.mark.parametrize("form", ["exact", "relaxed"])
@pytest.mark.parametrize(("count", "optimum"), [(2, [0.6076]), (4, [0.3755, 0.6180, 0.8202])])
def test_fractions_reach_their_optimum(backend, form, count, optimum):
    test = fraction_test(
        backend, 2, count, True, fraction_loss=form, fraction_optimizer=Adam(learning_rate=0.03)
    )
    chosen = Estimate(*[test(np.zeros((5, 1))) for _ in range(300)][-1])
    np.testing.assert_allclose(np.exp(chosen.log_masses[0]).cumsum()[:-1], optimum, atol=2e-4)
    if count == 4:
        assert (chosen.q[0, 0], chosen.atoms[0].mean()) == pytest.approx((0.3266, 0.4068), abs=2e-4)


def test_the_entropy_bonus_spreads_the_fractions(backend):
    test = fraction_test(backend, 0, 2, entropy_bonus=1)
    test.set_weights({"proposal/bias": np.log([0.8, 0.2])})
    # dH/d(logit) = -q (log q + H), with H = 0.5004.
    np.testing.assert_allclose(
        test.gradients(np.zeros((5, 1)))["proposal/bias"], [0.2218, -0.2218], atol=1e-4
    )
