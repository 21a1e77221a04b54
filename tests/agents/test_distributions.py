"""Agents trained through the public interface recover distributions that are known."""

import itertools

import numpy as np
import pytest

import graphrl
from graphrl.spaces import Discrete
from tests.helpers import Chain, batch, dense, linear, make_agent, update_on, without_tensorflow

STEPS, UPDATES = 1200, 2500


def learned(env, value, rate=0.02, **fields):
    """Random play first, then rounds of updates at a falling rate.

    Rewards come in turn and not by chance, so that a small memory holds their exact distribution.
    For so many updates TensorFlow is the quickest backend, although it compiles first.
    """
    pytest.importorskip("tensorflow")
    settings = {
        "value": value,
        "network": dense(32),
        "discount": 0.5,
        "memory": {"capacity": 2 * STEPS},
        "warmup_steps": STEPS,
        "update_every_steps": 1,
        "updates_per_round": UPDATES // 100,
        "batch_size": 128,
        "target_sync_updates": 50,
        "optimizer": {"learning_rate": linear(rate * (STEPS + 100) / 100, 0, STEPS + 100)},
    }
    agent = make_agent(env, "tensorflow", **settings | fields)
    graphrl.train(agent, env, STEPS + 100)
    return agent


def bandit(*rewards, length=1):
    turns = itertools.cycle(rewards)
    return Chain(lambda rng, action: next(turns), length=length)


def chain():
    return bandit(0, 0, 0, 20, 20, 0, 20, 20, length=2)


EVEN = (np.arange(100) + 0.5) / 100


def atoms(agent, state=0):
    return agent.return_distribution(state)[0][0]


@pytest.mark.parametrize(
    ("rewards", "kappa", "expected", "tolerance"),
    [
        ((0, 10, 20, 30), 0, [0, 10, 20, 30], 0.1),
        ((0, 10, 20, 30), 1, [0.429, 10.2, 19.8, 29.571], 0.06),
        ((0, 1), 0, [0, 0, 1, 1], 0.02),
        ((0, 1), 1, [0.125, 0.375, 0.625, 0.875], 0.02),
    ],
)
def test_qr_on_bandits(rewards, kappa, expected, tolerance):
    agent = learned(bandit(*rewards), {"type": "qr", "quantiles": 4, "kappa": kappa})
    assert atoms(agent) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("kappa", "first", "second"),
    [
        (0, [0, 10, 20, 30], [0, 0, 20, 20]),
        (1, [0.614, 10.014, 19.986, 29.386], [0.143, 0.6, 19.4, 19.857]),
    ],
)
def test_qr_on_the_chain(kappa, first, second):
    agent = learned(chain(), {"type": "qr", "quantiles": 4, "kappa": kappa})
    assert atoms(agent, 0) == pytest.approx(first, abs=0.12)
    assert atoms(agent, 1) == pytest.approx(second, abs=0.12)


def test_c51_on_the_chain():
    agent = learned(chain(), {"type": "c51", "atoms": 5, "v_min": 0, "v_max": 40})
    assert atoms(agent).tolist() == [0, 10, 20, 30, 40]
    assert agent.return_distribution(0)[1][0] == pytest.approx(
        [0.25, 0.25, 0.25, 0.25, 0], abs=0.02
    )
    assert agent.return_distribution(1)[1][0] == pytest.approx([0.5, 0, 0.5, 0, 0], abs=0.02)


IMPLICIT = [
    {"type": "iqn", "quantiles": 8, "target_quantiles": 6, "acting_quantiles": 1, "kappa": 0},
    {"type": "fqf", "quantiles": 8, "kappa": 0},
]


@pytest.mark.parametrize("value", IMPLICIT, ids=["iqn", "fqf"])
def test_implicit_quantiles_of_a_uniform_reward_are_their_levels(value):
    agent = learned(bandit(*EVEN), value | {"cosines": 16}, rate=0.003, network=dense(64))
    values, probabilities = (x[0] for x in agent.return_distribution(0))
    assert probabilities.sum() == pytest.approx(1)
    assert values == pytest.approx(probabilities.cumsum() - probabilities / 2, abs=0.025)


@pytest.mark.parametrize("value", IMPLICIT, ids=["iqn", "fqf"])
def test_implicit_quantiles_on_the_chain(value):
    agent = learned(chain(), value | {"cosines": 32}, rate=0.01, network=dense(64))
    assert atoms(agent, 0) == pytest.approx([0, 0, 10, 10, 20, 20, 30, 30], abs=0.5)
    assert atoms(agent, 1) == pytest.approx([0, 0, 0, 0, 20, 20, 20, 20], abs=0.5)


def test_fqf_learns_where_to_put_its_fractions():
    """The quantile function is the square of the level, so its upper end needs finer steps."""
    optimizer = {"type": "adam", "learning_rate": 3e-4}
    value = {
        "type": "fqf",
        "quantiles": 4,
        "kappa": 0,
        "cosines": 2,
        "fraction_optimizer": optimizer,
    }
    agent = learned(bandit(*EVEN**2), value, rate=0.003, network=dense(128))
    values, probabilities = (x[0] for x in agent.return_distribution(0))
    assert values == pytest.approx((probabilities.cumsum() - probabilities / 2) ** 2, abs=0.02)
    assert agent.q_values(0)[0] == pytest.approx(values @ probabilities)
    # They start at 0.25, 0.5 and 0.75, and follow a learned function, not the true one.
    assert probabilities.cumsum()[:-1] == pytest.approx([0.3755, 0.6180, 0.8202], abs=0.06)


def test_cvar_takes_the_safe_arm():
    risky = itertools.cycle([-2, 6])
    env = Chain(lambda rng, action: next(risky) if action else 1, Discrete(2))
    value = {"type": "iqn", "quantiles": 8, "cosines": 16, "kappa": 0}
    # No step has a successor, so one level is enough for the target.
    quick = {"target_quantiles": 1, "acting_quantiles": 1, "cvar": 0.25}
    weights = learned(env, value | quick, rate=0.01).get_weights()
    for cvar, arm in ((1, 1), (0.25, 0)):
        agent = make_agent(env, value=value | {"cvar": cvar}, network=dense(32))
        agent.set_weights(weights)
        assert agent.act(0, explore=False) == arm
        assert agent.return_distribution(0)[0].mean(1) == pytest.approx([1, 2], abs=0.3)


def fqf_update(backend, **value):
    """The weights before and after one plain gradient step, and its metrics."""
    step = {"type": "sgd", "learning_rate": 1}
    fields = {"type": "fqf", "quantiles": 4, "fraction_optimizer": step} | value
    agent = make_agent(
        (Discrete(2), Discrete(3)), backend, value=fields, optimizer=step, network=dense(8)
    )
    agent.set_weights({"value/proposal/bias": [0, 1, 2, 0]})
    before = agent.get_weights()
    metrics, _ = update_on(agent, batch([0, 1] * 3, [0, 1, 2] * 2, [1] * 6, [0.9] * 6, [1] * 6))
    return {path: after - before[path] for path, after in agent.get_weights().items()}, metrics


@without_tensorflow
def test_fraction_and_entropy_terms_move_only_the_proposal_layer(backend):
    plain, metrics = fqf_update(backend)
    assert metrics.keys() == {
        "loss",
        "gradient_norm",
        "weight_norm",
        "mean_q",
        "quantile_loss",
        "fraction_loss",
        "fraction_entropy",
    }
    for other in ({"entropy_bonus": 5}, {"fraction_loss": "exact"}):
        changed, _ = fqf_update(backend, **other)
        differing = {
            path for path in plain if not np.allclose(plain[path], changed[path], atol=1e-6)
        }
        assert differing == {"value/proposal/kernel", "value/proposal/bias"}


@without_tensorflow
def test_the_quantile_loss_never_moves_the_proposal_layer(backend):
    plain, _ = fqf_update(backend)
    for other in ({"kappa": 0}, {"target_weights": "uniform"}):
        changed, _ = fqf_update(backend, **other)
        differing = {
            path for path in plain if not np.allclose(plain[path], changed[path], atol=1e-6)
        }
        assert differing == {path for path in plain if path.startswith("online/")}
