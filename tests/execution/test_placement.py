"""Wherever an agent's steps run, and however, they give the same numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import SpecError, demonstrations
from graphrl.execution.numpy import tracing
from graphrl.spaces import Box, Discrete
from tests.agents.test_combinations import options
from tests.helpers import (
    MIXED_ACTIONS,
    Crowd,
    Noise,
    action_spaces,
    assert_same_weights,
    dense,
    floats,
    make_agent,
    observation_spaces,
    on_backends,
    records,
)

REPLAY = {"warmup_steps": 20, "batch_size": 8, "target_sync_updates": 3, "network": dense(8)}
ROLLOUTS = {"rollout_steps": 20, "batch_size": 11, "epochs": 2, "network": dense(8)}
GRU = {"network": [{"type": "gru", "units": 3}], "sequence_steps": 3}
ON_BACKEND = {
    "dqn": REPLAY | {"memory": {"capacity": 60}, "exploration": {"epsilon": 0.3}},
    "prioritized": REPLAY | {"memory": {"type": "prioritized", "capacity": 60}, "n_step": 3},
    "ppo": ROLLOUTS | {"type": "ppo", "normalize_rewards": True},
}


@on_backends("name", torch=ON_BACKEND, tensorflow=["prioritized", "ppo"])
def test_the_whole_step_in_the_backend_matches_the_host(backend, name, tmp_path):
    host = make_agent("CartPole-v1", "numpy", **ON_BACKEND[name])
    agent = make_agent("CartPole-v1", backend, act_on="backend", **ON_BACKEND[name])
    assert [graphrl.train(each, steps=100).updates for each in (host, agent)] == [20, 20]
    storages = agent.graph.storages.values()
    assert not any(storage in agent.executor.on_host for storage in storages)
    assert any(storage in agent.executor.on_device for storage in storages)
    assert_same_weights(host, agent, 1e-4)
    np.testing.assert_equal(records(agent), records(host))

    agent.save(tmp_path)
    for each in (host, agent, loaded := graphrl.Agent.load(tmp_path, "numpy")):
        graphrl.train(each, steps=20)
    assert_same_weights(host, agent, 1e-4)
    assert_same_weights(host, loaded, 1e-4)


def test_masks_and_windows_in_the_backend_match_the_host(backend):
    fields = REPLAY | GRU | {"memory": {"capacity": 30}, "n_step": 2}
    agents = []
    for each, act_on in (("numpy", "host"), (backend, "backend")):
        envs = [Noise(floats(2), Discrete(4), masks=True) for _ in range(2)]
        agents.append(make_agent(envs, each, act_on=act_on, **fields))
        assert graphrl.train(agents[-1], envs, 60).updates == 10
    assert_same_weights(*agents, 1e-4)


def test_a_memory_that_cannot_be_on_the_backend_is_refused():
    with pytest.raises(SpecError, match=r'memory_on: cannot be "backend", as target_kl'):
        make_agent("CartPole-v1", type="ppo", target_kl=0.1, memory_on="backend")


def check_traced_equals_define_by_run(make_env, fields):
    agents, scores, tried, traced, trace = [], [], [], [], tracing.trace

    def noted(function, *arguments):
        tried.append(function)
        result = trace(function, *arguments)
        traced.append(function)
        return result

    for calls in (1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tracing, "trace", noted)
            patch.setattr(tracing, "CALLS_BEFORE_TRACING", calls)
            agent = make_agent(env := make_env(), **fields)
            if fields.get("demonstrations"):
                agent.add_demonstrations(demonstrations.record(agent, make_env(), 2))
            assert graphrl.train(agent, env, 60).updates
            scores.append(graphrl.evaluate(agent, make_env(), 2).returns)
            agents.append(agent)
    assert len(traced) >= 4
    assert tried == traced  # None fell back to define-by-run.
    assert scores[0] == scores[1]
    assert_same_weights(*agents)
    np.testing.assert_equal(*map(records, agents))
    np.testing.assert_equal(*(agent.executor.host.get_state() for agent in agents))


@settings(max_examples=8)
@given(observation_spaces, action_spaces, st.booleans(), options)
def test_traced_dqn_equals_define_by_run(observation_space, action_space, masks, fields):
    fields = REPLAY | fields | {"warmup_steps": 12, "update_every_steps": 12}
    fields |= {"sequence_steps": 3} if "gru" in str(fields) or "lstm" in str(fields) else {}
    check_traced_equals_define_by_run(lambda: Noise(observation_space, action_space, masks), fields)


def mixed():
    return Noise(floats(3), MIXED_ACTIONS, masks=True)


def screens():
    return Noise(Box(0, 255, (12, 12, 3), np.uint8), Discrete(3))


SAC = REPLAY | {"type": "sac", "update_every_steps": 10}
PIXELS = {
    "preprocessors": [
        {"type": "grayscale"},
        {"type": "resize", "height": 8, "width": 8},
        {"type": "frame_stack"},
    ],
    "network": [{"type": "conv2d", "filters": 2}, {"type": "pool2d"}, {"type": "layer_norm"}],
    "reward_preprocessors": [{"type": "clip"}],
}
OTHERS = {
    "ppo": (mixed, ON_BACKEND["ppo"] | GRU),
    "beta": (mixed, ON_BACKEND["ppo"] | {"distribution": "beta"}),
    "a2c": (mixed, {"type": "a2c", "rollout_steps": 20, "distribution": "squashed_normal"}),
    "impala": (mixed, {"type": "impala", "rollout_steps": 20}),
    "pqn": (screens, ROLLOUTS | PIXELS | {"type": "pqn"}),
    "pixels": (screens, REPLAY | PIXELS),
    "sac": (mixed, SAC | {"exploration": {"type": "ornstein_uhlenbeck"}}),
    "qmix": (Crowd, REPLAY | GRU | {"type": "qmix"}),
    **{kind: (Crowd, REPLAY | {"type": kind}) for kind in ("vdn", "qtran", "had3qn")},
}


@pytest.mark.parametrize("name", OTHERS)
def test_traced_agents_equal_define_by_run(name):
    check_traced_equals_define_by_run(*OTHERS[name])
