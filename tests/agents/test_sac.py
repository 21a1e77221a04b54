"""Soft actor-critic, and noise on actions."""

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import BuildError
from graphrl.components.batches import Batch, Outcome
from graphrl.spaces import Box, Discrete
from tests.agents.test_on_policy import Aim
from tests.helpers import (
    MIXED_ACTIONS,
    Chain,
    Counter,
    Noise,
    assert_same_weights,
    dense,
    f32,
    floats,
    linear,
    make_agent,
    on_backends,
    records,
    update_on,
)

SMALL = {"type": "sac", "network": dense(8), "batch_size": 6, "warmup_steps": 30}
STEP = {"type": "sgd", "learning_rate": 1}


def test_discrete_losses_by_hand(backend):
    fields = {"network": [], "critic_network": [], "temperature": 0.5, "optimizer": STEP}
    agent = make_agent((Discrete(1), Discrete(3)), backend, type="sac", **fields)
    agent.set_weights(
        {
            "policy/output/kernel": np.log([[0.75, 0.25, 50]]),
            "online/layers/0/kernel": [[[1, 2, 90]], [[2, 3, 90]]],
            "target/layers/0/kernel": [[[8, 4, 90]], [[4, 8, 90]]],
        }
    )
    mask, state = np.array([[[True, True, False]]]), np.array([0])
    metrics, _ = update_on(
        agent, Batch(state, np.array([[1]]), Outcome(f32(1), f32(0.9), state, mask), mask=mask)
    )
    entropy = -0.75 * np.log(0.75) - 0.25 * np.log(0.25)
    target = 1 + 0.9 * (5 + 0.5 * entropy)
    assert metrics["critic_loss"] == pytest.approx(
        ((target - 2) ** 2 + (target - 3) ** 2) / 2, rel=1e-5
    )
    assert metrics["policy_loss"] == pytest.approx(-1.25 - 0.5 * entropy, rel=1e-5)
    weights = agent.get_weights()
    assert weights["log_temperature/log"] == pytest.approx(
        np.log(0.5) - entropy + 0.5 * np.log(2), abs=1e-5
    )
    # The policy's loss leaves the critics alone.
    np.testing.assert_allclose(
        weights["online/layers/0/kernel"][:, 0], [[1, target, 90], [2, target, 90]], rtol=1e-5
    )


def test_continuous_update_matches_one_written_in_torch(backend):
    torch = pytest.importorskip("torch")
    fields = {"network": [], "critic_network": dense(5), "temperature": 0.3, "optimizer": STEP}
    fields |= {"auto_scale": False, "target_sync_rate": 0.005}
    agent = make_agent((floats(3), Box(-1, 1, (2,))), backend, type="sac", **fields)
    rng = np.random.default_rng(0)
    agent.set_weights(
        {k: rng.normal(0, 0.4, x.shape) for k, x in agent.get_weights().items() if x.ndim}
    )
    w = {k: torch.tensor(x, requires_grad=True) for k, x in agent.get_weights().items()}
    state, following, action, reward = (
        rng.uniform(-1, 1, (4, n)).astype(np.float32) for n in (3, 3, 2, 1)
    )
    update_on(agent, Batch(state, action, Outcome(reward[:, 0], f32(0.9, 0.9, 0, 0.9), following)))
    draws = graphrl.seeding.generator(0, "learn/normal")

    def policy(x):
        mean, log_std = (x @ w["policy/output/kernel"] + w["policy/output/bias"]).chunk(2, 1)
        plain = mean + log_std.exp() * torch.tensor(draws.standard_normal((4, 2), np.float32))
        log_prob = torch.distributions.Normal(mean, log_std.exp()).log_prob(plain)
        return plain.tanh(), (log_prob - (1 - plain.tanh() ** 2).log()).sum(1)

    def critics(name, x, a):
        hidden = (
            torch.cat([x, a], 1) @ w[f"{name}/layers/0/kernel"] + w[f"{name}/layers/0/bias"]
        ).relu()
        return (hidden @ w[f"{name}/layers/1/kernel"] + w[f"{name}/layers/1/bias"])[..., 0]

    state, following, action, reward = map(torch.tensor, (state, following, action, reward))
    next_action, next_log_prob = policy(following)
    soft = critics("target", following, next_action).min(0).values - 0.3 * next_log_prob
    target = (reward[:, 0] + torch.tensor([0.9, 0.9, 0, 0.9]) * soft).detach()
    new_action, log_prob = policy(state)
    losses = {
        "online": ((critics("online", state, action) - target) ** 2).mean(),
        "policy": (0.3 * log_prob - critics("online", state, new_action).min(0).values).mean(),
        "log_temperature": -(w["log_temperature/log"] * (log_prob.detach() - 2)).mean(),
    }
    for path, found in agent.get_weights().items():
        if (loss := losses.get(path.split("/")[0])) is not None:
            (slope,) = torch.autograd.grad(loss, w[path], retain_graph=True)
            np.testing.assert_allclose(found, (w[path] - slope).detach(), atol=1e-4, err_msg=path)


VARIANTS = {
    "plain": {
        "update_every_steps": 5,
        "updates_per_round": 5,
        "exploration": {"type": "ornstein_uhlenbeck"},
    },
    "recurrent": {
        "network": [{"type": "standardize"}, {"type": "gru", "units": 4}, *dense(8)],
        "sequence_steps": 3,
        "memory": {"type": "prioritized", "capacity": 99},
        "n_step": 2,
    },
}


# TensorFlow is compared on windows and priorities in test_combinations.py.
@on_backends("name", torch=VARIANTS, tensorflow=["plain"])
def test_backends_agree_after_20_updates_with_mixed_actions_and_masks(backend, name):
    env = Noise(floats(3), MIXED_ACTIONS, masks=True)
    agents = [make_agent(env, each, **SMALL | VARIANTS[name]) for each in ("numpy", backend)]
    assert [graphrl.train(agent, env, 50).updates for agent in agents] == [20, 20]
    assert_same_weights(*agents, 1e-4)


def test_statistics_in_the_critics_network_are_gathered_too():
    agent = make_agent(Counter(5), **SMALL | {"network": [{"type": "standardize"}, *dense(8)]})
    graphrl.train(agent, Counter(5), 10)
    assert agent.get_weights()["online/encoder/0/mean"] == pytest.approx(2)


def test_a_time_limit_is_not_an_end():
    env = gymnasium.wrappers.TimeLimit(Chain(lambda rng, action: 1, length=9), 5)
    env = gymnasium.wrappers.TransformObservation(env, lambda x: 0, Discrete(1))
    fields = {
        "discount": 0.9,
        "target_sync_rate": 1,
        "optimizer": {"type": "sgd", "learning_rate": 0.3},
    }
    agent = make_agent(env, **SMALL | fields | {"network": [], "critic_network": []})
    assert graphrl.train(agent, env, 300).metrics["mean_q"] == pytest.approx(10, abs=0.01)


def test_sac_learns_a_dict_of_discrete_and_box_actions():
    fields = {
        "network": dense(32, 32),
        "optimizer": {"learning_rate": linear(0.01, 0, 1500)},
        "batch_size": 64,
    }
    agent = make_agent(Aim(), **SMALL | fields)
    graphrl.train(agent, Aim(), 1500)
    assert graphrl.evaluate(agent, Aim(), 200).mean_return > 0.93  # Random play earns 0.13.


def noise(exploration, length):
    """The actions [episodes, length] around a policy that is all but fixed at zero."""
    envs = [Chain(lambda rng, action: 0, Box(-1, 1, (1,)), length) for _ in range(500)]
    quiet = {"type": "squashed_normal", "state_dependent_std": False, "initial_std": 1e-6}
    fields = {"warmup_steps": 0, "update_every_steps": 10**6, "distribution": quiet}
    agent = make_agent(envs, **SMALL | fields, exploration=exploration)
    agent.set_weights({"policy/output/kernel": np.zeros((8, 1))})
    graphrl.train(agent, envs, 500 * 2 * length)
    assert agent.act(0, explore=False) == 0
    return np.concatenate(records(agent).action.reshape(2, length, 500), 1).T


def test_gaussian_noise_is_independent():
    taken = noise({"type": "gaussian_noise", "std": 0.2}, 2)
    np.testing.assert_allclose(np.cov(taken.T), 0.04 * np.eye(2), atol=0.006)


def test_ornstein_uhlenbeck_noise_drifts_and_starts_anew_with_each_episode():
    taken = noise({"type": "ornstein_uhlenbeck", "std": 0.1, "theta": 0.2}, 2)
    np.testing.assert_allclose(np.cov(taken.T), [[0.01, 0.008], [0.008, 0.0164]], atol=0.002)


@pytest.mark.parametrize(
    ("fields", "space", "message"),
    [
        ({"type": "sac"}, Box(-np.inf, 1), "needs bounded actions"),
        ({"type": "sac", "exploration": {}}, Box(0, 1), "epsilon_greedy needs discrete actions"),
        ({"exploration": {"type": "gaussian_noise"}}, Discrete(2), "needs Box actions"),
        ({}, Box(0, 1), "use ppo or sac"),
        ({"type": "ppo"}, Box(0, 3, (1,), int), "make it a MultiDiscrete"),
    ],
)
def test_spaces_that_cannot_work_are_refused(fields, space, message):
    with pytest.raises(BuildError, match=message):
        make_agent((floats(1), space), **fields)
