"""Fragments, shards and samplers, in this process."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrl
from graphrl.distributed.sampler import Job, Sampler
from graphrl.distributed.shard import PriorityUpdate, Shard, Store, parts_of_shard
from graphrl.envs.registrations import Registrations
from graphrl.spaces import Box, Discrete
from tests.helpers import Chain, Counter, Noise, make_agent, stored, update_on

IDLE = {"network": [], "n_step": 3, "warmup_steps": 10**6}


def store_of(agent):
    return Store(agent.executor, agent.algorithm.memory, agent.placement.keep_masks)


def by_observation(agent):
    batch = stored(agent)
    return sorted(
        zip(
            batch.observation[:, 0],
            *batch.outcome[:2],
            batch.outcome.observation[:, 0],
            strict=True,
        )
    )


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 9)), min_size=1, max_size=8))
def test_interleaved_fragments_keep_their_episodes_linked(turns):
    envs = [[Counter(4 + i, start=100 * (2 * source + i)) for i in range(2)] for source in range(2)]
    sources = [make_agent(pair, **IDLE) for pair in envs]
    inbox = store_of(receiver := make_agent(envs[0], **IDLE))
    for source, ticks in turns:
        store = store_of(sources[source])
        start = store.held().end
        graphrl.train(sources[source], envs[source], 2 * ticks)
        inbox.add(source, pickle.loads(pickle.dumps(store.fragment(start, store.held().end))))
    assert by_observation(receiver) == sorted(
        by_observation(sources[0]) + by_observation(sources[1])
    )


def test_a_gap_between_fragments_cuts_the_episode():
    source, receiver = (make_agent(Counter(9), **IDLE, discount=1) for _ in range(2))
    graphrl.train(source, Counter(9), 6)
    inbox = store_of(receiver)
    for span in [(0, 2), (3, 6)]:
        inbox.add(0, store_of(source).fragment(*span))
    assert stored(receiver).outcome.reward.tolist() == [2, 1, 3, 2, 1]


def test_frames_travel_once_and_masks_arrive():
    env = Noise(Box(0, 255, (40, 40), np.uint8), Discrete(3), masks=True)
    fields = IDLE | {"preprocessors": [{"type": "frame_stack"}]}
    source, receiver = make_agent(env, **fields), make_agent(env, **fields)
    graphrl.train(source, env, 100)
    sent = pickle.dumps(store_of(source).fragment(0, 100))
    assert len(sent) < 1.5 * 100 * 40 * 40
    store_of(receiver).add(0, pickle.loads(sent))
    np.testing.assert_equal(stored(receiver), stored(source))


def sampler_of(agent, env, exponent=1):
    known = Registrations.of(env, [])
    return Sampler(Job(agent.spec.clone(), agent.codec, "numpy", env, 1, known, exponent, True))


def test_new_steps_come_with_their_errors_as_priorities():
    env = Counter(5, rewards=[1, 2, 3, 4, 5])
    agent = make_agent(env, memory={"type": "prioritized", "capacity": 20}, n_step=2)
    _, fragment = sampler_of(agent, env).sample(agent.get_weights(), 0, 0, 10)
    store_of(agent).add(0, fragment)
    np.testing.assert_allclose(fragment.priorities, update_on(agent, stored(agent))[1], rtol=1e-5)


@pytest.mark.parametrize(("exponent", "epsilon"), [(1, 0.5), (3, 0.125)])
def test_each_sampler_has_its_own_epsilon(exponent, epsilon):
    env = Chain(lambda rng, action: 0, Discrete(1000))
    agent = make_agent(env, exploration={"epsilon": 0.5}, warmup_steps=0, network=[])
    _, fragment = sampler_of(agent, env, exponent).sample(agent.get_weights(), 0, 0, 2000)
    assert np.mean(fragment.records.action != agent.act(0, explore=False)) == pytest.approx(
        epsilon, abs=0.03
    )


def test_a_late_priority_does_not_reach_the_step_that_took_the_slot():
    source = make_agent(Counter(9), **IDLE)
    graphrl.train(source, Counter(9), 6)
    learner = make_agent(Counter(9), **IDLE, memory={"type": "prioritized"})
    shard = Shard(*parts_of_shard(learner.algorithm, 4), 0, None)
    shard.add(0, store_of(source).fragment(0, 4))
    shard.add(0, store_of(source).fragment(4, 6)._replace(priorities=np.array([7.0, 7.0])))
    shard.update_priorities([PriorityUpdate(np.arange(4), np.full(4, 2.0), 4)])
    priorities = shard.executor.call_on_host(shard.memory.priorities, np.arange(4))
    np.testing.assert_allclose(priorities, [7, 7, 2, 2])
