import json
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import graphrl
from graphrl import Agent, DataError, SpecError, storage
from graphrl.spaces import Box, Dict, Discrete
from tests.agents.test_agent import own_loop
from tests.helpers import (
    Counter,
    Noise,
    assert_same_weights,
    dense,
    floats,
    linear,
    make_agent,
    memory_size,
    on_backends,
    stored,
)

FIXTURES = Path(__file__).parent / "fixtures"
COMMON = {
    "warmup_steps": 30,
    "target_sync_updates": 7,
    "network": dense(8),
    "optimizer": {"learning_rate": linear(0.01, 0, 300)},
    "memory": {"capacity": 80},
}
PRIORITIZED = {"memory": {"type": "prioritized", "capacity": 80}, "n_step": 3}
AGENTS = {
    "dqn": {},
    "rainbow": PRIORITIZED
    | {
        "value": {"type": "c51"},
        "dueling": True,
        "network": dense(8, kind="noisy_dense"),
        "preprocessors": [{"type": "frame_stack"}, {"type": "standardize"}],
    },
    "fqf": {"value": {"type": "fqf", "quantiles": 4}, "run": {"num_envs": 4}},
    "recurrent": PRIORITIZED | {"network": [{"type": "gru", "units": 4}], "sequence_steps": 4},
    "qtran": {"type": "qtran", "n_step": 2, "run": {"env": "mpe/simple_spread-v4"}},
}


PENDULUM = {"env": "Pendulum-v1", "num_envs": 2}
POLICIES = {
    "ppo": {
        "type": "ppo",
        "network": [{"type": "gru", "units": 4}],
        "preprocessors": [{"type": "standardize"}],
        "normalize_rewards": True,
        "rollout_steps": 45,
        "sequence_steps": 4,
        "batch_size": 5,
        "epochs": 2,
        "run": PENDULUM,
    },
    "a2c": {"type": "a2c", "rollout_steps": 7, "run": {"env": "CartPole-v1"}},
    "sac": COMMON
    | {
        "type": "sac",
        "batch_size": 8,
        "exploration": {"type": "ornstein_uhlenbeck"},
        "run": PENDULUM,
    },
}


def built(name, backend="numpy"):
    if name in POLICIES:
        return make_agent(None, backend, **POLICIES[name])
    fields = COMMON | AGENTS[name]
    return make_agent(
        None, backend, **fields | {"run": {"env": "CartPole-v1"} | fields.get("run", {})}
    )


def state_of(agent):
    def whole(x):
        return list(x.pieces) if isinstance(x, storage.Chunks) else x

    state = graphrl.tree.map_leaves(whole, agent.executor.get_state())
    for pool in state["storages"]["pools"]:  # Frames come in any order.
        frames = np.concatenate(pool.pop("frames"))
        pool["numbers"] = {path: frames[numbers] for path, numbers in pool["numbers"].items()}
    return state


@on_backends(
    "name",
    numpy=AGENTS | POLICIES,
    torch=["rainbow", "fqf", "ppo", "sac"],
    tensorflow=["rainbow", "a2c"],
)
def test_resuming_in_the_middle_of_an_episode_is_exact(backend, name, tmp_path, capsys):
    whole, first = built(name, backend), built(name, backend)
    returns = graphrl.train(whole, steps=208).returns
    earlier = graphrl.train(first, steps=104).returns
    while not first.episodes["worker"]["lengths"].all():
        earlier += graphrl.train(first, steps=1).returns
    first.save(tmp_path)
    second = Agent.load(tmp_path, backend)
    assert earlier + graphrl.train(second, steps=208 - second.steps).returns == returns
    assert_same_weights(whole, second)
    np.testing.assert_equal(state_of(second), state_of(whole))
    assert "new episodes" not in capsys.readouterr().err


def test_a_checkpoint_goes_on_on_another_backend(backend, tmp_path):
    first = built("rainbow", backend)
    graphrl.train(first, steps=60)
    first.save(tmp_path)
    second = Agent.load(tmp_path, "torch" if backend == "numpy" else "numpy")
    for agent in (first, second):
        graphrl.train(agent, steps=40)
    assert_same_weights(first, second, 1e-4)


def test_frames_masks_and_demonstrations_survive(tmp_path):
    env = Noise(Dict(a=Box(0, 255, (20, 20), np.uint8), b=floats(2)), Discrete(3), masks=True)
    agent = make_agent(
        env, **COMMON | PRIORITIZED, demonstrations={}, preprocessors=[{"type": "frame_stack"}]
    )
    agent.add_demonstrations(graphrl.demonstrations.record(agent, env, 2))
    graphrl.train(agent, env, 120)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path, "numpy")
    np.testing.assert_equal(stored(loaded), stored(agent))
    for each in (agent, loaded):
        graphrl.train(each, env, 40)
    assert_same_weights(agent, loaded)


def test_an_own_loop_goes_on_within_its_episode(tmp_path):
    agent = make_agent(Counter(9), n_step=3, discount=1, preprocessors=[{"type": "frame_stack"}])
    own_loop(agent, Counter(9), 2)
    agent.save(tmp_path)
    agent = Agent.load(tmp_path, "numpy")
    agent.observe([2], 0, 1, [3], False, False)
    assert stored(agent).outcome.reward.tolist() == [3, 2, 1]
    assert stored(agent).observation[-1].ravel().tolist() == [0, 0, 1, 2]


def test_an_environment_that_does_not_replay_starts_anew_and_says_so(capsys):
    agent = make_agent(Counter(9), n_step=2, discount=1)
    graphrl.train(agent, Counter(9), 2)
    graphrl.train(agent, Counter(9, start=50), 2)
    assert "new episodes start" in capsys.readouterr().err
    assert stored(agent).observation.ravel().tolist() == [0, 1, 50, 51]
    assert stored(agent).outcome.reward.tolist() == [2, 1, 2, 1]


def test_reloading_does_not_change_the_spec(tmp_path):
    agent = built("fqf")
    spec = agent.to_spec()
    for _ in range(3):
        graphrl.train(agent, steps=40)
        agent.save(tmp_path)
        agent = Agent.load(tmp_path, "numpy")
    assert agent.to_spec() == spec
    assert agent.executor.host.counts["target_sync/updates"] == agent.updates == 22


@pytest.mark.parametrize("policy_only", [False, True])
def test_the_normaliser_is_saved(tmp_path, policy_only):
    env = Noise(Box(99, 101, (3,)), Discrete(5))
    agent = make_agent(env, preprocessors=[{"type": "standardize"}], **COMMON)
    graphrl.train(agent, env, 60)
    agent.save(tmp_path, policy_only=policy_only)
    loaded, seen = Agent.load(tmp_path, "numpy"), [99.5, 100.2, 100.9]
    np.testing.assert_array_equal(loaded.q_values(seen), agent.q_values(seen))
    assert memory_size(loaded) == (0 if policy_only else 60)
    assert graphrl.train(loaded, env, 40).updates == (2 if policy_only else 10)


def test_demonstrations_come_back_after_a_policy_only_checkpoint(tmp_path):
    spec = graphrl.Algorithm.from_spec("dqfd_mountaincar")
    spec.demonstrations.pretrain_updates = 0
    graphrl.train(agent := Agent.from_spec(spec, backend="numpy"), steps=5)
    agent.save(tmp_path, policy_only=True)
    graphrl.train(loaded := Agent.load(tmp_path, "numpy"), steps=5)
    assert (loaded.steps, stored(loaded).demonstrated.sum()) == (
        10,
        stored(agent).demonstrated.sum(),
    )


def test_another_spec_must_fit_the_saved_memory(tmp_path):
    (agent := built("dqn")).save(tmp_path)
    with pytest.raises(DataError, match="needs the saved spec's 'memory'"):
        Agent.load(tmp_path, "numpy", spec=agent.to_spec() | {"memory": {"capacity": 1000}})


def test_loading_runs_no_code(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    agent = make_agent((floats(4), Discrete(2)), run={"env": "planted:CartPole-v1"})
    agent.save(tmp_path / "saved")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    loaded = Agent.load(tmp_path / "saved", "numpy")
    with pytest.raises(SpecError, match="--import planted"):
        graphrl.evaluate(loaded)
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("*.safetensors", lambda data: data[:-9], "is damaged"),
        ("*.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        ("*.json", lambda data: data[:200], "is damaged"),
        ("*.json", lambda data: data.replace(b'"steps": 40', b'"steps": 41'), "is damaged"),
        (
            "*.json",
            lambda data: data.replace(b'"format_version": 2', b'"format_version": 9'),
            "format 9; it needs a newer graphrl",
        ),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_named(tmp_path, pattern, change, message):
    agent = built("dqn")
    graphrl.train(agent, steps=40)
    agent.save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DataError, match=message):
        Agent.load(tmp_path, "numpy")


def test_a_checkout_with_other_line_endings_loads(tmp_path):
    built("dqn").save(tmp_path)
    path = tmp_path / storage.MANIFEST
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Agent.load(tmp_path, "numpy").steps == 0


def test_saving_leaves_other_files_alone_and_no_old_parts(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        built("dqn").save(tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


def test_saving_a_large_replay_does_not_double_it(tmp_path, monkeypatch):
    for module in (storage, graphrl.execution.saving):
        monkeypatch.setattr(module, "PART_BYTES", 2**20)
    env = Noise(Box(0, 255, (100, 100), np.uint8), Discrete(2))
    agent = make_agent(env, network=[], warmup_steps=9999)
    graphrl.train(agent, env, 3000)
    tracemalloc.start()
    agent.save(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 3000 * 100 * 100
    np.testing.assert_equal(stored(Agent.load(tmp_path, "numpy")), stored(agent))


@on_backends("name", numpy=["rainbow"], torch=["ppo"], tensorflow=["rainbow"])
def test_evaluating_needs_no_framework(backend, name, tmp_path):
    agent = built(name, backend)
    graphrl.train(agent, steps=100, out=tmp_path)
    code = "import sys; sys.modules.update(torch=None, tensorflow=None); import graphrl.__main__"
    printed = subprocess.check_output([sys.executable, "-c", code, "evaluate", tmp_path, "--json"])
    scores = graphrl.evaluate(agent)
    assert (json.loads(printed)["returns"], json.loads(printed)["mean_return"]) == (
        scores.returns,
        scores.mean_return,
    )


@pytest.mark.parametrize("name", AGENTS)
def test_format_1_opens_whole_and_goes_on(name):
    """The folders were written after 40 steps; the file holds what those agents then said."""
    agent = Agent.load(FIXTURES / "format_1" / name, "numpy")
    expected = json.loads((FIXTURES / "format_1" / "expected.json").read_text())[name]
    assert (agent.steps, agent.updates, memory_size(agent)) == (40, 2, 40)
    assert graphrl.evaluate(agent, episodes=2).returns == pytest.approx(expected["returns"])
    assert agent.update()["loss"] == pytest.approx(expected["next_loss"], rel=1e-4)
    assert graphrl.train(agent, steps=8).updates == 2


def test_an_agent_loads_on_the_backend_that_saved_it(backend, tmp_path):
    make_agent("CartPole-v1", backend).save(tmp_path)
    assert graphrl.Agent.load(tmp_path).backend == backend
