import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TransformObservation

import graphrl
from graphrl.spaces import Discrete
from tests.helpers import (
    Counter,
    assert_same_weights,
    dense,
    make_agent,
    stored,
    without_tensorflow,
)

MODES = [(mode, wrapped) for mode in AutoresetMode for wrapped in (False, True)]


def counters(kind, *lengths):
    makers = [
        lambda i=i, n=n: Counter(n, terminates=i % 2 == 0, start=100 * i + 1)
        for i, n in enumerate(lengths)
    ]
    mode, wrapped = kind
    if not wrapped:
        return SyncVectorEnv(makers, autoreset_mode=mode)
    # Behind a wrapper, only what the vector environment hands out can be seen.
    copying = [lambda make=make: TransformObservation(make(), np.copy, None) for make in makers]
    return VectorWrapper(SyncVectorEnv(copying, autoreset_mode=mode))


def test_a_time_limit_is_not_the_end(backend):
    env = gymnasium.wrappers.TransformObservation(Counter(5), lambda count: 0, Discrete(1))
    fields = {
        "network": [],
        "discount": 0.9,
        "warmup_steps": 20,
        "update_every_steps": 50,
        "updates_per_round": 50,
        "target_sync_updates": 5,
    }
    agent = make_agent(env, backend, optimizer={"type": "sgd", "learning_rate": 0.5}, **fields)
    graphrl.train(agent, env, 820)
    assert agent.q_values(0) == pytest.approx([10, 10], abs=0.01)


@pytest.mark.parametrize("mode", MODES)
def test_resets_do_not_pollute_the_data(mode):
    env = counters(mode, 2, 3)
    agent = make_agent(env, discount=0.5)
    result = graphrl.train(agent, env, 60)
    held = stored(agent)
    assert 60 <= len(held.action) == agent.steps <= 61
    np.testing.assert_array_equal(held.outcome.observation, held.observation + 1)
    assert set(held.observation.ravel()) == {1, 2, 101, 102, 103}
    np.testing.assert_array_equal(
        held.outcome.discount, np.where(held.observation[:, 0] == 2, 0, 0.5)
    )
    assert set(result.returns) == {2, 3}
    scores = graphrl.evaluate(agent, env, 6)
    assert sorted(scores.returns) == sorted(scores.lengths) == [2, 2, 2, 3, 3, 3]


def test_the_last_observation_is_kept_though_the_environment_reuses_its_array():
    agent = make_agent(Counter(3))
    graphrl.train(agent, Counter(3), 3)
    assert stored(agent).observation.ravel().tolist() == [0, 1, 2]
    assert stored(agent).outcome.observation.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("terminates", "discounts"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])]
)
def test_n_step_check_values(backend, terminates, discounts):
    env = Counter(4, terminates, rewards=[1, 2, 4, 8])
    agent = make_agent(env, backend, discount=0.5, n_step=3)
    graphrl.train(agent, env, 8)
    outcome = stored(agent).outcome
    assert (outcome.reward.tolist(), outcome.discount.tolist()) == ([3, 6, 8, 8] * 2, discounts * 2)
    assert outcome.observation.ravel().tolist() == [3, 4, 4, 4] * 2


def test_n_step_stops_at_a_cut():
    agent = make_agent(Counter(2), discount=0.5, n_step=3)
    graphrl.train(agent, Counter(2), 6)
    assert [x[0].item() for x in stored(agent).outcome[:3]] == [1.5, 0.25, 2]


@pytest.mark.parametrize("mode", MODES)
def test_the_replayed_stack_is_the_one_acted_on(mode):
    acted_on = set()

    class Watch(graphrl.Component, type=None):
        def __call__(self, x):
            acted_on.update(map(tuple, x[..., 0].tolist()))
            return x

    env = counters(mode, 2, 3)
    agent = make_agent(
        env, n_step=2, network=[Watch()], preprocessors=[{"type": "frame_stack", "frames": 3}]
    )
    graphrl.train(agent, env, 40)
    replayed = set(map(tuple, stored(agent).observation[..., 0].tolist()))
    assert replayed == {(0, 0, 1), (0, 1, 2), (0, 0, 101), (0, 101, 102), (101, 102, 103)}
    assert replayed <= acted_on
    assert set(stored(agent).outcome.observation[:, -1, 0]) <= {2, 3, 102, 103, 104}


@pytest.mark.parametrize("num_envs", [1, 3, 12])
def test_no_update_is_skipped_with_many_environments(backend, num_envs):
    agent = make_agent("CartPole-v1", backend, warmup_steps=96, network=[])
    result = graphrl.train(agent, steps=96 + 1200, num_envs=num_envs)
    assert (result.steps, result.updates) == (1296, 300)


@without_tensorflow
def test_evaluation_changes_nothing(backend):
    fields = {
        "warmup_steps": 40,
        "network": dense(8, kind="noisy_dense"),
        "value": {"type": "iqn", "quantiles": 3},
        "preprocessors": [
            {"type": "standardize"},
            {"type": "frame_stack"},
            {"type": "standardize"},
        ],
    }
    evaluated, untouched = (make_agent("CartPole-v1", backend, **fields) for _ in range(2))
    for agent in (evaluated, untouched):
        graphrl.train(agent, steps=60)
        if agent is evaluated:
            assert graphrl.evaluate(agent, episodes=3) == graphrl.evaluate(agent, episodes=3)
            agent.act(np.ones(4), explore=False)
        graphrl.train(agent, steps=40)
    assert_same_weights(evaluated, untouched)
    np.testing.assert_equal(stored(evaluated), stored(untouched))


def test_one_seed_gives_one_run_in_two_processes():
    code = (
        "import graphrl, sys; options = dict(backend='numpy', seed=int(sys.argv[1]));"
        "agent = graphrl.Agent.from_spec({'type': 'dqn'}, 'CartPole-v1', **options);"
        "graphrl.train(agent, steps=700);"
        "print([x.tobytes() for x in agent.get_weights().values()], graphrl.evaluate(agent))"
    )
    first, again, other = (
        subprocess.check_output([sys.executable, "-c", code, seed]) for seed in "001"
    )
    assert first == again != other


def test_rewards_are_clipped_for_learning_but_not_for_the_score():
    env = Counter(2, rewards=[-5, 20])
    agent = make_agent(env, reward_preprocessors=[{"type": "clip"}])
    assert graphrl.train(agent, env, 2).returns == [15]
    assert stored(agent).outcome.reward.tolist() == [-1, 1]


def test_an_endless_episode_does_not_hang_evaluation(monkeypatch):
    monkeypatch.setattr(graphrl.runs.evaluation, "MAX_EPISODE_STEPS", 50)
    with pytest.raises(graphrl.DataError, match="time limit"):
        graphrl.evaluate(make_agent(Counter(-1)), Counter(-1))


# scripts/check-install learns it on NumPy.
@pytest.mark.parametrize("backend", ["tensorflow"], indirect=True)
def test_cartpole_is_learned(backend):
    agent = graphrl.Agent.from_spec("dqn_cartpole", backend=backend)
    graphrl.train(agent, steps=10_000)
    assert graphrl.evaluate(agent).mean_return > 100  # Random play gets 22.
