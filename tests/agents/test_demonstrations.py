import dataclasses
import json
import warnings

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import DataError, SpecError, demonstrations
from graphrl.demonstrations import Episode
from graphrl.spaces import Dict, Discrete, MultiDiscrete, Tuple
from tests.helpers import Chain, Counter, Noise, floats, make_agent, memory_size, on_host, stored

GOOD = Episode([[10], [11], [12]], [0, 1], [1, 2], terminated=True)


@pytest.mark.parametrize("memory", ["replay", "prioritized"])
def test_demonstrations_are_never_evicted(memory):
    env = Counter(4)
    agent = make_agent(
        env,
        demonstrations={},
        n_step=2,
        discount=0.5,
        warmup_steps=0,
        memory={"type": memory, "capacity": 7},
    )
    agent.add_demonstrations([GOOD])
    agent.add_demonstrations([dataclasses.replace(GOOD, margins=[-1, 2], terminated=False)])
    graphrl.train(agent, env, 30)
    held = stored(agent)
    assert agent.steps == 30
    assert held.demonstrated.tolist() == [1, 1, 1, 1, 0, 0, 0]
    assert held.observation[:4, 0].tolist() == [10, 11, 10, 11]
    assert held.margin[:4] == pytest.approx([0.8, 0.8, -1, 2])
    assert (held.outcome.reward[:4].tolist(), held.first_outcome.reward[:4].tolist()) == (
        [2] * 4,
        [1, 2] * 2,
    )
    assert held.outcome.discount[:4].tolist() == [0, 0, 0.25, 0.5]
    assert set(on_host(agent, agent.algorithm.memory.sample, 5000).slots) >= {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": [[1, 2]] * 3}, r"observation has shape \(2,\)"),
        ({"observations": [[1]] * 2}, "2 rewards need 3 observations, got 2"),
        ({"actions": [0, 2]}, "action holds a value outside"),
        ({"actions": [0]}, "2 rewards need 2 actions"),
        ({"rewards": [0, np.nan]}, "reward holds NaN"),
        ({"margins": [1, 2, 3]}, "2 rewards need 2 margins"),
        ({"action_masks": [[1, 0]] * 3}, "action 1 is ruled out"),
    ],
)
def test_a_misfit_is_refused_with_its_episode_and_field(changes, message):
    agent = make_agent(Counter(4), demonstrations={})
    with pytest.raises(DataError, match=f"demonstration episode 1: {message}"):
        agent.add_demonstrations([GOOD, dataclasses.replace(GOOD, **changes)])
    assert memory_size(agent) == 0


def test_misuse_is_explained():
    with pytest.raises(SpecError, match="demonstrations: the spec needs this key"):
        make_agent(Counter(4)).add_demonstrations([GOOD])
    agent = make_agent(Counter(4), demonstrations={}, memory={"capacity": 4})
    with pytest.raises(SpecError, match="demonstrations: there are none"):
        graphrl.train(agent, Counter(4), 1)
    with pytest.raises(SpecError, match=r"memory.capacity: must leave room beside 4"):
        agent.add_demonstrations([GOOD, GOOD])
    agent.observe([0], 0, 0, [1], False, False)
    with pytest.raises(DataError, match="before the agent's own steps"):
        agent.add_demonstrations([GOOD])


@pytest.mark.parametrize("margin", [0.8, -0.8])
def test_pretraining_prefers_or_avoids_the_action(backend, margin):
    env = Chain(lambda rng, action: 0, Discrete(3))
    agent = make_agent(env, backend, demonstrations={"pretrain_updates": 300, "margin": margin})
    agent.add_demonstrations(demonstrations.record(lambda state: 1, env, 3))
    graphrl.train(agent, env, 0)
    left, shown, right = agent.q_values(0) * np.sign(margin)
    assert (agent.updates, agent.steps) == (300, 0)
    assert shown - max(left, right) > 0.79


def test_saved_demonstrations_load_beside_their_spec(tmp_path):
    env = Noise(
        Dict(a=floats(2), b=Tuple([Discrete(3)])), Tuple([MultiDiscrete([2, 3])]), masks=True
    )
    direct = make_agent(env, demonstrations={})
    episodes = demonstrations.record(direct, env, 3)
    episodes[1].margins = -2.0
    direct.add_demonstrations(episodes)
    demonstrations.save(episodes, tmp_path / "shown.npz")
    (tmp_path / "spec.json").write_text(
        json.dumps({"type": "dqn", "demonstrations": {"file": "shown.npz"}})
    )
    np.testing.assert_equal(
        stored(graphrl.Agent.from_spec(tmp_path / "spec.json", env, backend="numpy")),
        stored(direct),
    )


def test_damaged_and_newer_files_are_named(tmp_path):
    path = tmp_path / "shown.npz"
    demonstrations.save([GOOD], path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DataError, match="cannot be read as demonstrations"):
        demonstrations.load(path)
    np.savez(path, index=json.dumps({"format_version": 2}))
    with pytest.raises(DataError, match="a newer graphrl"):
        demonstrations.load(path)


def test_a_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("CartPole-v1")
    (episode,) = demonstrations.record(lambda observation: 1, env, 1)
    ends = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    buffer = EpisodeBuffer(
        observations=episode.observations,
        actions=episode.actions,
        rewards=episode.rewards,
        terminations=ends,
        truncations=ends & False,
    )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("cartpole/right-v0", [buffer], env=env)
    held = stored(make_agent(env, demonstrations={"minari": "cartpole/right-v0"}))
    np.testing.assert_array_equal(held.observation, episode.observations[:-1])
    np.testing.assert_array_equal(held.outcome.discount == 0, ends)
    with pytest.raises(DataError, match="cannot be loaded"):
        demonstrations.from_minari("cartpole/left-v0")
