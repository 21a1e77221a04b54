import dataclasses
import json
import warnings

import gymnasium
import numpy as np
import pytest

import graphrl
from graphrl import DataError, SpecError, demonstrations
from graphrl.demonstrations import Episode
from graphrl.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from tests.helpers import (
    Chain,
    Counter,
    Noise,
    assert_same_weights,
    floats,
    make_agent,
    memory_size,
    on_host,
    records,
    stored,
    without_tensorflow,
)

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
@without_tensorflow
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
        json.dumps({"type": "dqn", "n_step": 1, "demonstrations": {"file": "shown.npz"}})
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


@pytest.mark.parametrize("is_lossy", [True, False])
def test_minari_gives_the_spaces_and_jpeg_is_mentioned(is_lossy, tmp_path, monkeypatch, capsys):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    images = np.random.default_rng(0).integers(256, size=(3, 32, 32), dtype=np.uint8)
    steps = {"actions": [0, 1], "rewards": [0.0, 1.0], "terminations": [False, True]}
    buffer = minari.data_collector.EpisodeBuffer(
        observations=images, truncations=[False] * 2, **steps
    )
    spaces = {"observation_space": Box(0, 255, (32, 32), np.uint8), "action_space": Discrete(2)}
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("noise-v0", [buffer], jpeg_encoding=is_lossy, **spaces)
    agent = make_agent(type="bc", network=[], demonstrations={"minari": "noise-v0"})
    assert capsys.readouterr().err.count("lossy JPEG") == is_lossy
    assert (stored(agent).observation != images[:2]).any() == is_lossy


@pytest.mark.parametrize(
    "fields",
    [
        {"n_step": 3, "preprocessors": [{"type": "frame_stack"}, {"type": "standardize"}]},
        {"sequence_steps": 3, "network": [{"type": "standardize"}]},
        {"reward_preprocessors": [{"type": "clip", "high": 0.5}]},
    ],
)
def test_episodes_are_stored_as_the_agents_own_steps_would_be(fields, monkeypatch):
    monkeypatch.setattr("graphrl.agents.imitating._MOST_STEPS_AT_ONCE", 4)
    env = Noise(Dict(a=floats(40), b=Discrete(3)), Discrete(3), masks=True)
    shown, own = (make_agent(env, demonstrations={"margin": 0}, **fields) for _ in range(2))
    episodes = demonstrations.record(shown, env, 8)
    assert max(len(episode.rewards) for episode in episodes) > 4
    shown.add_demonstrations(episodes[:3])
    shown.add_demonstrations(episodes[3:])
    for episode in episodes:
        seen = graphrl.tree.unstack(episode.observations)
        infos = [{"action_mask": mask} for mask in episode.action_masks]
        for t, step in enumerate(zip(episode.actions, episode.rewards, seen[1:], strict=True)):
            is_last = t == len(seen) - 2
            own.act(seen[t], info=infos[t])
            own.observe(seen[t], *step, is_last and episode.terminated, is_last, info=infos[t + 1])
    np.testing.assert_equal(records(shown), records(own))
    np.testing.assert_equal(*(stored(x)._replace(demonstrated=None) for x in (shown, own)))
    assert_same_weights(shown, own, 1e-5)


def test_rewards_are_scaled_by_the_statistics_of_all():
    agent = make_agent(Counter(4), type="iql", reward_preprocessors=[{"type": "standardize"}])
    agent.add_demonstrations([dataclasses.replace(GOOD, rewards=[x, x]) for x in (1, 5)])
    assert stored(agent).outcome.reward == pytest.approx([-1, -1, 1, 1])


def test_an_offline_agents_memory_grows_for_its_data(tmp_path):
    agent = make_agent(Counter(4), type="iql", network=[4], n_step=2, memory={"capacity": 3})
    for count in (1, 3, 1):
        agent.add_demonstrations([GOOD] * count)
    agent.save(tmp_path)
    graphrl.train(agent := graphrl.Agent.load(tmp_path), Counter(4), 3)
    assert stored(agent).observation[:, 0].tolist() == [10, 11] * 5 + [0, 1, 2]
    assert stored(agent).outcome.observation[:10, 0].tolist() == [12] * 10


def test_only_dqn_takes_actions_to_avoid():
    with pytest.raises(DataError, match="only dqn"):
        make_agent(Counter(4), type="bc").add_demonstrations(
            [dataclasses.replace(GOOD, margins=-1)]
        )


def test_a_file_without_spaces_needs_them_from_elsewhere(tmp_path):
    demonstrations.save([GOOD], path := str(tmp_path / "shown.npz"))
    with pytest.raises(SpecError, match="does not state its spaces"):
        make_agent(type="bc", demonstrations={"file": path})
    demonstrations.save([GOOD], path, (floats(1), Discrete(7)))
    assert make_agent(type="bc", demonstrations={"file": path}).codec.action_space == Discrete(7)


def test_flat_arrays_are_cut_into_episodes():
    def cut(**more):
        flags = [0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]
        episodes = demonstrations.from_arrays([0, 1, 5, 6, 8, 9], [1] * 6, range(6), *flags, **more)
        return [(x.observations.tolist(), x.rewards.tolist(), x.terminated) for x in episodes]

    assert cut() == [([0, 1, 1], [0, 1], True), ([5, 6], [2], False), ([8, 9], [4], False)]
    assert cut(next_observations=[1, 2, 6, 7, 3, 4]) == [
        ([0, 1, 2], [0, 1], True),
        ([5, 6, 7], [2, 3], False),
        ([8, 3], [4], False),
        ([9, 4], [5], False),
    ]
    with pytest.raises(DataError, match="6 rewards need 6 rows of next_observations"):
        cut(next_observations=[1, 2])


def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(tmp_path):
    demonstrations.save([Episode([0, 1], [0], [1.0], True)], path := tmp_path / "saved.npz")
    with pytest.raises(ValueError, match="allow_pickle"):
        demonstrations.save([Episode([object(), object()], [0], [2.0], True)], path)
    assert list(tmp_path.iterdir()) == [path]
    assert demonstrations.load(path)[0].rewards.tolist() == [1]
