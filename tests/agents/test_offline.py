"""BC, IQL and TD3+BC, and runs without an environment."""

import json

import numpy as np
import pytest

import graphrl
from graphrl import Agent, SpecError, demonstrations
from graphrl.cli import main
from graphrl.components import Batch, Outcome
from graphrl.runs.metrics import read_metrics
from graphrl.spaces import Box, Discrete
from graphrl.testing import ComponentTest
from tests.helpers import (
    MIXED_ACTIONS,
    Chain,
    Noise,
    assert_same_weights,
    f32,
    floats,
    linear,
    make_agent,
    stored,
    update_on,
)

TYPES = "bc", "iql", "td3_bc"
SMALL = {"network": [16], "batch_size": 32}
STATES = np.arange(2)


def two_steps(actions, **more):
    """From each of two states to the other, for a reward of 1. The second step is terminal."""
    return Batch(STATES, actions, Outcome(f32(1, 1), f32(0.9, 0), 1 - STATES), **more)


def offline_agent(env, kind, backend="numpy", episodes=5, **fields):
    """An agent with episodes of uniformly random actions."""
    env.action_space.seed(0)
    agent = make_agent(env, backend, type=kind, **SMALL | fields)
    agent.add_demonstrations(
        demonstrations.record(lambda _: env.action_space.sample(), env, episodes)
    )
    return agent


def noise():
    return Noise(floats(3), Box(2, 5, (2,)))


def test_the_loss_of_bc(backend):
    test = ComponentTest(graphrl.BC(network=[]), Discrete(2), Discrete(2), backend=backend)
    test.set_weights({"online/output/kernel": np.log([[1, 3], [1, 4]])})
    assert test(two_steps([[1], [0]]))[0] == pytest.approx(-np.log(3 / 4 * 1 / 5) / 2)
    own_second = two_steps([[1], [0]], demonstrated=f32(1, 0))
    assert test(own_second)[0] == pytest.approx(-np.log(3 / 4) / 2)

    test = ComponentTest(graphrl.BC(network=[]), Discrete(2), Box(-1, 1), backend=backend)
    test.set_weights({"online/output/kernel": [[0.5], [0]]})
    expected = (0.25**2 + 1) / 4 + np.log(2 * np.pi) / 2
    assert test(two_steps([[0.75], [-1]]))[0] == pytest.approx(expected)


def test_an_update_of_iql_by_hand(backend):
    fields = {"network": [], "critic_network": [], "optimizer": {"type": "sgd", "learning_rate": 1}}
    agent = make_agent((Discrete(2), Box(-1, 1)), backend, type="iql", **fields)
    agent.set_weights(
        {
            "target/layers/0/kernel": [[[3], [7], [0]], [[6], [4], [0]]],  # The lower: 3 and 4
            "value_head/0/kernel": [[1], [5]],  # So the advantages are 2 and -1.
            "online/layers/0/kernel": [[[5], [0], [0]], [[6], [3], [0]]],
            "policy/output/kernel": [[0], [0]],
        }
    )
    values, _ = agent.executor.function("learn_with_values")(two_steps(f32([0.5], [-1])))
    assert values["value_loss"] == pytest.approx(1.55)
    assert values["action_weights"] == pytest.approx([100, 0.0498], rel=1e-3)
    np.testing.assert_allclose(values["td_errors"], [[0.5, -0.5], [1, -2]], atol=1e-6)
    # Each part has moved by the gradient of its own loss alone.
    after = {path: x.ravel() for path, x in agent.get_weights().items()}
    assert after["value_head/0/kernel"] == pytest.approx([1 + 0.7 * 2, 5 - 0.3])
    assert after["policy/output/kernel"] == pytest.approx([100 * 0.5 / 2, -np.exp(-3) / 2], 1e-5)
    assert after["online/layers/0/kernel"][:2] == pytest.approx([5.25, 0.5])


def test_an_update_of_td3_bc_by_hand(backend):
    fields = {"network": [], "critic_network": [], "optimizer": {"type": "sgd", "learning_rate": 1}}
    fields |= {"critic_optimizer": {"type": "sgd", "learning_rate": 0}, "policy_every_updates": 1}
    agent = make_agent((Discrete(2), Box(-1, 1)), backend, type="td3_bc", **fields)
    agent.set_weights(
        {
            "online/critics/layers/0/kernel": [[[-10], [-30], [4]], [[0], [0], [0]]],
            "online/policy/output/kernel": [[0], [0]],
        }
    )
    metrics, _ = update_on(agent, two_steps(f32([0.5], [-1])))
    assert metrics["policy_loss"] == pytest.approx(0.125 * 20 + (0.25 + 1) / 2)
    moved = agent.get_weights()["online/policy/output/kernel"].ravel()
    assert moved == pytest.approx([0.125 * 4 / 2 + 0.5, 0.125 * 4 / 2 - 1])  # Lambda is constant.


@pytest.mark.parametrize(("space", "action"), [(Discrete(3), int), (Box(0, 4), f32)])
def test_bc_does_in_each_state_what_was_shown(space, action):
    env = Chain(lambda rng, action: 0, space, length=3)
    agent = make_agent(env, type="bc", optimizer={"learning_rate": 0.01}, **SMALL)
    agent.add_demonstrations(demonstrations.record(lambda state: action(2 - state), env, 1))
    graphrl.train_offline(agent, 150)
    assert np.ravel(agent.act_batch([0, 1, 2])) == pytest.approx([2, 1, 0], abs=0.2)


class Delayed(Chain):
    """The first action is paid for only after the second, so its worth must be bootstrapped."""

    observation_space = floats(2)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        self.first = None
        return f32(0, 0), {}

    def step(self, action):
        if self.first is None:
            self.first = float(np.sum(action))
            return f32(1, self.first), 0.0, False, False, {}
        return f32(2, 0), 1 - abs(self.first - 2), True, False, {}


@pytest.mark.parametrize(
    ("kind", "space"), [("iql", Box(-3, 3)), ("iql", Discrete(5)), ("td3_bc", Box(-3, 3))]
)
def test_the_policy_beats_the_random_one_that_made_its_data(kind, space):
    fields = {"optimizer": {"learning_rate": 0.002}, "critic_optimizer": {"learning_rate": 0.02}}
    fields |= {"target_sync_rate": 0.1, "network": [32]}
    agent = offline_agent(Delayed(space), kind, episodes=200, **fields)
    graphrl.train_offline(agent, 500)
    # The best return is 1. The data has -1.2 with a Box and -0.2 with choices; cloning has no more.
    assert graphrl.evaluate(agent, episodes=1).mean_return > 0.5


@pytest.mark.parametrize("memory", ["replay", "prioritized"])
@pytest.mark.parametrize("kind", TYPES)
def test_a_run_resumes_exactly_and_goes_on_online(kind, memory, tmp_path):
    fields = {"optimizer": {"learning_rate": linear(0.01, 0, 100)}, "run": {"log_every_steps": 25}}
    fields |= {"memory": {"type": memory, "capacity": 500}}
    whole, cut = (offline_agent(noise(), kind, **fields) for _ in range(2))
    done = graphrl.train_offline(whole, 60)
    graphrl.train_offline(cut, 13, out=tmp_path)
    graphrl.train_offline(cut := Agent.load(tmp_path), 47, out=tmp_path)
    assert (done.steps, done.updates, cut.steps, cut.updates) == (0, 60, 0, 60)
    assert_same_weights(whole, cut)
    rows = read_metrics(tmp_path)
    assert [(row["steps"], row["updates"]) for row in rows] == [(n, n) for n in (13, 25, 50, 60)]
    assert rows[-1]["learning_rate"] == pytest.approx(0.004)

    shown, before = len(stored(cut).action), cut.get_weights()
    graphrl.train(whole, noise(), 20)
    graphrl.train(cut, noise(), 20, out=tmp_path)
    assert_same_weights(whole, cut)
    assert any((x != before[path]).any() for path, x in cut.get_weights().items() if "kern" in path)
    assert stored(cut).demonstrated.tolist() == [1] * shown + [0] * 20
    assert [row["steps"] for row in read_metrics(tmp_path)[4:]] == [75, 80]


@pytest.mark.parametrize("kind", ["bc", "iql"])
def test_mixed_actions_with_masks_and_a_recurrent_network(kind):
    env = Noise(floats(2), MIXED_ACTIONS, masks=True)
    fields = {"network": [{"type": "gru", "units": 4}, 8], "sequence_steps": 3, "batch_size": 4}
    agent = make_agent(env, type=kind, **fields)
    agent.add_demonstrations(demonstrations.record(agent, env, 3))
    first, last = (graphrl.train_offline(agent, count).metrics for count in (1, 3))
    assert first["weight_norm"] != last["weight_norm"]
    assert len(graphrl.evaluate(agent, episodes=2).returns) == 2  # It insists on legal actions.


@pytest.mark.parametrize("kind", TYPES)
def test_the_exported_policy_acts_alike(kind, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    agent = offline_agent(noise(), kind, optimizer={"learning_rate": 0.03})
    graphrl.train_offline(agent, 6)
    graphrl.export(agent, path := tmp_path / "policy.onnx")
    seen = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(path).run(None, {"observation": seen})
    np.testing.assert_allclose(actions, agent.act_batch(seen), atol=1e-5)
    assert actions.std(0).all()


class Recording(graphrl.Callback):
    def __init__(self, stop_at=None):
        self.stop_at, self.evaluated, self.rows = stop_at, [], []

    def on_update_end(self, session, batch, values):
        if session.agent.updates + 1 == self.stop_at:
            session.stop()

    def on_evaluation(self, session, evaluation):
        self.evaluated.append(session.agent.updates)

    def on_log(self, session, metrics):
        self.rows.append((metrics["steps"], metrics["updates"]))


def test_evaluations_callbacks_and_progress_count_updates(tmp_path, capsys):
    agent = offline_agent(noise(), "bc", run={"evaluate_every_steps": 30, "evaluation_episodes": 1})
    graphrl.train_offline(
        agent, 200, out=tmp_path, callbacks=[seen := Recording(70)], progress=True
    )
    assert (seen.evaluated, agent.updates) == ([30, 60, 70], 70)
    assert Agent.load(tmp_path / "best").updates in seen.evaluated
    assert "70/200" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["dqn", "sac", "td3"])
def test_pretraining_is_logged_and_resumes_exactly(kind, tmp_path):
    env = Noise(floats(2), Discrete(3)) if kind == "dqn" else noise()
    fields = {"demonstrations": {"pretrain_updates": 12}, "run": {"log_every_steps": 5}}
    fields |= {"warmup_steps": 0, "update_every_steps": 4}
    whole, cut, alone = (offline_agent(env, kind, **fields) for _ in range(3))
    graphrl.train(cut, env, 4, out=tmp_path, callbacks=[Recording(stop_at=7)])
    graphrl.train_offline(alone, 7)
    assert_same_weights(cut, alone)
    graphrl.train(cut := Agent.load(tmp_path), env, 4, out=tmp_path)
    graphrl.train(whole, env, 4, callbacks=[seen := Recording()])
    assert seen.rows == [(0, 5), (0, 10), (0, 12), (4, 13)]
    assert [row["updates"] for row in read_metrics(tmp_path)] == [5, 7, 10, 12, 13]
    assert_same_weights(whole, cut)


def test_the_command_needs_no_environment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    episodes = demonstrations.record(lambda _: f32(3, 4), noise(), 4)
    demonstrations.save(episodes, "shown.npz")
    spec = {"type": "iql", "demonstrations": {"file": "shown.npz"}, "run": {"steps": 5}} | SMALL
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    assert main(["train", "spec.json", "--out", "run", "--backend", "numpy"]) == 0
    assert "Trained offline with numpy: 5 updates" in capsys.readouterr().out
    (tmp_path / "shown.npz").rename("moved.npz")  # The checkpoint has the data.
    assert main(["train", "--resume", "run", "--steps", "8"]) == 0
    (tmp_path / "moved.npz").rename("shown.npz")
    graphrl.train_offline(whole := Agent.from_spec(spec, backend="numpy"), 8)
    assert_same_weights(whole, Agent.load("run"))
    assert main(["train", "--resume", "run", "--steps", "7"]) == 1
    assert main(["train", "spec.json", "--episodes", "3", "--backend", "numpy"]) == 1
    errors = capsys.readouterr().err
    assert "it has 8 already" in errors
    assert "run.env: there is no environment" in errors


def test_the_command_evaluates_and_goes_on_online(tmp_path, capsys):
    changes = ["--set", "run.offline=true", "--set", "demonstrations.pretrain_updates=0"]
    common, out = ["--episodes", "1", "--backend", "numpy"], str(tmp_path)
    assert main(["train", "dqfd_mountaincar", "--steps", "3", "--out", out, *changes, *common]) == 0
    assert "Mean return over 1 evaluation" in capsys.readouterr().out
    assert graphrl.report(tmp_path)[0]["steps"] == 3
    online = ["--steps", "35", "--set", "run.offline=false"]
    assert main(["train", "--resume", out, *online, *common]) == 0
    assert "32 steps and 16 updates" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "bc"}, "demonstrations: there are none"),
        ({"type": "sac"}, "demonstrations: the spec needs this key"),
        ({"type": "ppo"}, "ppo cannot learn from demonstrations"),
        ({"type": "sac", "demonstrations": {"margin": 1}}, "demonstrations.margin: unknown key"),
        ({"type": "sac", "demonstrations": {"type": "dqfd"}}, "demonstrations.type: unknown type"),
        ({"type": "bc", "run": {"evaluate_every_steps": 5}}, "run.env: there is no environment"),
    ],
)
def test_misuse_is_explained(fields, message):
    with pytest.raises(SpecError, match=message):
        graphrl.train_offline(make_agent((floats(1), Discrete(2)), **fields), 1)
