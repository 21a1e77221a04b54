"""Action distributions, against torch.distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrl import BuildError, spaces, tree
from graphrl.components import Bernoulli, Beta, Categorical, Normal, Product, SquashedNormal
from graphrl.components.policies.gamma import digamma, log_gamma
from graphrl.spaces import Box, Branches
from graphrl.testing import ComponentTest
from tests.helpers import MIXED_ACTIONS, f32, floats

torch = pytest.importorskip("torch")
td = torch.distributions

RNG = np.random.default_rng(0)
OUTPUTS, OTHERS = (RNG.normal(size=(6, 4)).astype(np.float32) for _ in range(2))
NEAR_BOUNDS = f32([0, 0.3], [-0.9, 0.9], [0.999, -0.999], [0.99999, 0.5], [-0.999999, 0], [1e-4, 0])


def figures(distribution, outputs, others, action, backend, mask=None):
    """The log-probability, entropy and KL."""

    def method(self, outputs, others, action, mask):
        first, second = self(outputs, mask), self(others, mask)
        return self.log_prob(first, action), self.entropy(first), self.kl(first, second)

    spaces = [floats(*x.shape[1:]) for x in (outputs, others)]
    legal = None if mask is None else Box(1, 1, mask.shape[1:], bool)
    test = ComponentTest(
        distribution, *spaces, Box(0, 0, action.shape[1:]), legal, method=method, backend=backend
    )
    return test(outputs, others, action, mask)


def double(x):
    return torch.tensor(x, dtype=torch.float64)


def torch_normal(outputs):
    mean, log_std = double(outputs).chunk(2, 1)
    return td.Normal(mean, log_std.clamp(-20, 2).exp())


def torch_beta(outputs):
    return td.Beta(*(1 + torch.nn.functional.softplus(double(outputs))).chunk(2, 1))


def assert_sums(found, *expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.reshape(len(ours), -1).sum(1), rtol=1e-4, atol=1e-4)


def test_normal(backend):
    p, q = torch_normal(OUTPUTS), torch_normal(OTHERS)
    found = figures(Normal(state_dependent_std=True), OUTPUTS, OTHERS, 3 * NEAR_BOUNDS, backend)
    assert_sums(found, p.log_prob(double(3 * NEAR_BOUNDS)), p.entropy(), td.kl_divergence(p, q))


def test_normal_with_its_own_deviation(backend):
    p, q = (td.Normal(double(x[:, :2]), 0.5) for x in (OUTPUTS, OTHERS))
    found = figures(Normal(initial_std=0.5), OUTPUTS[:, :2], OTHERS[:, :2], NEAR_BOUNDS, backend)
    assert_sums(found, p.log_prob(double(NEAR_BOUNDS)), p.entropy(), td.kl_divergence(p, q))


def test_squashed_normal(backend):
    p, q = (
        td.TransformedDistribution(torch_normal(x), td.TanhTransform()) for x in (OUTPUTS, OTHERS)
    )
    log_prob, entropy, kl = figures(SquashedNormal(), OUTPUTS, OTHERS, NEAR_BOUNDS, backend)
    assert_sums([log_prob, kl], p.log_prob(double(NEAR_BOUNDS)), td.kl_divergence(p, q))
    # PyTorch has no entropy for it, so this integrates its log-slope over quantiles of the normal.
    plain = p.base_dist.icdf(((torch.arange(100_000) + 0.5) / 100_000).double()[:, None, None])
    slopes = td.TanhTransform().log_abs_det_jacobian(plain, None).mean(0)
    np.testing.assert_allclose(entropy, (p.base_dist.entropy() + slopes).sum(1), atol=5e-3)


def test_a_squashed_draw_keeps_its_density_where_tanh_rounds_to_one(backend):
    def method(self, outputs):
        return self.sample_with_log_prob(self(outputs))

    test = ComponentTest(SquashedNormal(), floats(2), method=method, backend=backend)
    action, log_prob = test(np.tile([30, -1], (2000, 1)))
    slope = td.TanhTransform().log_abs_det_jacobian(double(30), None)
    assert (action == 1).all()
    expected = -td.Normal(30, np.exp(-1)).entropy() - slope
    assert log_prob.mean() == pytest.approx(expected.item(), abs=0.1)


@pytest.mark.parametrize("scale", [1, 30])
def test_beta(backend, scale):
    p, q = torch_beta(scale * OUTPUTS), torch_beta(scale * OTHERS)
    found = figures(Beta(), scale * OUTPUTS, scale * OTHERS, NEAR_BOUNDS, backend)
    log_prob = p.log_prob((double(NEAR_BOUNDS) + 1) / 2) - np.log(2)
    assert_sums(found, log_prob, p.entropy() + np.log(2), td.kl_divergence(p, q))


@pytest.mark.parametrize("distribution", [Beta(), SquashedNormal()])
def test_actions_on_the_bounds_stay_finite(distribution):
    test = ComponentTest(
        distribution, floats(4), floats(2), method=lambda self, x, a: self.log_prob(self(x), a)
    )
    inputs = OUTPUTS, np.tile([-1, 1], (6, 1))
    assert np.isfinite(test(*inputs)).all()
    assert np.isfinite(test.gradients(*inputs)["inputs/0"]).all()


@given(st.floats(1, 1e4))
def test_gamma_functions(x):
    assert log_gamma(np.float64(x)) == pytest.approx(double(x).lgamma().item(), abs=1e-7)
    assert digamma(np.float64(x)) == pytest.approx(double(x).digamma().item(), abs=1e-7)


def test_masked_categorical(backend):
    mask, action = np.tile([[True, False, True, True]], (6, 1, 1)), np.tile([[0], [2], [3]], (2, 1))
    p, q = (
        td.Categorical(logits=double(np.where(mask[:, 0], x, -np.inf))) for x in (OUTPUTS, OTHERS)
    )
    found = figures(Categorical(sizes=[4]), OUTPUTS, OTHERS, action, backend, mask)
    assert_sums(found, p.log_prob(torch.tensor(action[:, 0])), p.entropy(), td.kl_divergence(p, q))


def test_bernoulli(backend):
    p, q = (td.Bernoulli(logits=double(x)) for x in (20 * OUTPUTS, OTHERS))
    action = RNG.integers(2, size=(6, 4))
    found = figures(Bernoulli(sizes=[2] * 4), 20 * OUTPUTS, OTHERS, action, backend)
    assert_sums(found, p.log_prob(double(action)), p.entropy(), td.kl_divergence(p, q))


def test_the_product_sums_over_its_leaves(backend):
    outputs, others = RNG.normal(size=(2, 6, 15)).astype(np.float32)
    branches = Branches(MIXED_ACTIONS)
    action = branches.encode(tree.unstack(spaces.sample(branches.space, (6,), RNG)))

    def leaves(x):
        flags, gear, push, first, _, second = double(x).split([2, 3, 2, 2, 2, 4], 1)
        choices = [td.Categorical(logits=logits[:, None]) for logits in (gear, first, second)]
        return [td.Bernoulli(logits=flags), choices[0], td.Normal(push, 1), *choices[1:]]

    rows = list(
        zip(leaves(outputs), leaves(others), double(action).split([2, 1, 2, 1, 1], 1), strict=True)
    )
    assert_sums(
        figures(Product.over(branches, Normal()), outputs, others, action, backend),
        torch.cat([p.log_prob(taken) for p, _, taken in rows], 1),
        torch.cat([p.entropy() for p, _, _ in rows], 1),
        torch.cat([td.kl_divergence(p, q) for p, q, _ in rows], 1),
    )


def draws(distribution, outputs):
    test = ComponentTest(
        distribution, floats(len(outputs)), method=lambda self, x: self.sample(self(x))
    )
    return test(np.tile(outputs, (40_000, 1)))


def test_choices_are_drawn_by_their_probabilities_and_padding_never():
    taken = draws(Categorical(sizes=[2, 3]), np.log([0.2, 0.8, 5, 0.1, 0.3, 0.6]))
    np.testing.assert_allclose(np.bincount(taken[:, 0]) / len(taken), [0.2, 0.8], atol=0.01)
    np.testing.assert_allclose(np.bincount(taken[:, 1]) / len(taken), [0.1, 0.3, 0.6], atol=0.01)


@pytest.mark.parametrize("outputs", [(-9, -9), (1, 4), (40, -2)])
def test_beta_draws_follow_its_density(outputs):
    taken, edges = (draws(Beta(), outputs) + 1) / 2, np.linspace(0, 1, 1001)
    density = torch_beta([outputs]).log_prob(double(edges[1:] - 0.0005)).exp().numpy().ravel()
    below = np.histogram(taken, edges)[0].cumsum() / len(taken)
    np.testing.assert_allclose(below, density.cumsum() / 1000, atol=0.01)


def test_normal_draws_have_its_moments():
    taken = draws(Normal(initial_std=0.3), [2.0])
    assert (taken.mean(), taken.std()) == pytest.approx((2, 0.3), abs=0.01)


@pytest.mark.parametrize("distribution", [Beta(), SquashedNormal()])
def test_infinite_bounds_are_refused_where_they_cannot_work(distribution):
    with pytest.raises(BuildError, match="needs bounded actions"):
        Product.over(Branches(Box(0, np.inf, (1,))), distribution)
