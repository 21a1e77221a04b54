"""What a run logs of its episodes, updates and evaluations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import graphrl
from graphrl import Agent, spaces
from graphrl.runs.metrics import read_metrics


class Errands(gym.Env):
    """Episodes of 2 and 4 steps in turn, of which the long ones succeed. It reuses its info."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.length, self.info = 4, {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.age = 6 - self.length, 0
        self.info.clear()
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.age += 1
        self.info.update(is_success=self.age == 4, coins=np.float32(10 * self.age), mood="fine")
        return np.zeros(1, np.float32), 1.0, self.age == self.length, False, self.info


class Kept(graphrl.Callback):
    def __init__(self):
        self.rows, self.episodes = [], []

    def on_log(self, session, metrics):
        self.rows.append(metrics)

    def on_episode_end(self, session, episode):
        self.episodes.append(episode)


def test_lengths_successes_and_named_numbers_are_logged(tmp_path, capsys):
    run = {"log_every_steps": 12, "log_info": ["coins", "cions"]}
    agent = Agent.from_spec({"type": "dqn", "run": run}, Errands(), backend="numpy")
    graphrl.train(agent, steps=24, out=tmp_path, callbacks=[graphrl.Evaluate(Errands(), 24, 4)])
    means = {"length": 3, "return": 3}
    numbers = {"success_rate": 0.5, "info/coins": 30}
    expected = {f"episode_{name}": x for name, x in means.items()} | numbers
    first, second = read_metrics(tmp_path)
    assert first.items() >= expected.items()
    expected |= {f"evaluation_{name}": x for name, x in (means | numbers).items()}
    assert second.items() >= (expected | {"evaluation_return_std": 1}).items()
    assert "no episode ended with 'cions'\n" in capsys.readouterr().err


def test_a_named_entry_that_is_no_number_is_refused():
    spec = {"type": "dqn", "run": {"log_info": ["mood"]}}
    with pytest.raises(graphrl.SpecError, match=r"log_info: the environment's 'mood' is not a"):
        graphrl.train(Agent.from_spec(spec, Errands(), backend="numpy"), steps=4)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_episode_ends_with_its_own_last_info(mode):
    env = [Errands(), Errands()]
    if mode is not None:
        env = gym.vector.VectorWrapper(SyncVectorEnv([Errands] * 2, autoreset_mode=mode))
    agent, kept = Agent.from_spec({"type": "dqn"}, env, backend="numpy"), Kept()
    graphrl.train(agent, steps=24, callbacks=[kept])
    assert len(kept.episodes) == 8
    for episode in kept.episodes:
        length = episode.length
        assert episode.info == {"is_success": length == 4, "coins": 10 * length, "mood": "fine"}


@pytest.mark.parametrize("limit", [None, 1e-3])
@pytest.mark.parametrize("kind", ["dqn", "sac"])
def test_the_gradient_norm_is_the_length_of_a_plain_step_before_clipping(kind, limit):
    def stepped(optimizer):
        spec = {"type": kind, "network": [8], "optimizer": optimizer, "warmup_steps": 50}
        agent = Agent.from_spec(spec, "CartPole-v1", backend="numpy")
        graphrl.train(agent, steps=40)
        before, metrics, after = agent.get_weights(), agent.update(), agent.get_weights()
        moves = [after[path] - x for path, x in before.items() if not path.startswith("target/")]
        return np.linalg.norm(np.concatenate(moves, None)), metrics["gradient_norm"]

    plain = {"type": "sgd", "learning_rate": 1}
    length, _ = stepped(plain)
    assert stepped(plain | {"max_grad_norm": limit})[1] == pytest.approx(length, rel=1e-4)


def test_explained_variance_is_that_of_the_whole_rollout():
    class Assessed(graphrl.Callback):
        def on_start(self, session):
            self.parts = []

        def on_update_start(self, session, batch):
            self.parts.append([batch.assessment.value, batch.assessment.value_target])

    spec = {"type": "ppo", "rollout_steps": 128, "batch_size": 32, "epochs": 1}
    agent, seen = Agent.from_spec(spec, "CartPole-v1", backend="numpy"), Assessed()
    metrics = graphrl.train(agent, steps=128, callbacks=[seen]).metrics
    values, targets = np.concatenate(seen.parts, 1)
    assert len(values) == 128
    expected = 1 - np.var(targets - values) / np.var(targets)
    assert metrics["explained_variance"] == pytest.approx(expected, abs=1e-5)


def test_targets_that_are_all_alike_explain_nothing():
    spec = {"type": "a2c", "rollout_steps": 8, "discount": 0}
    agent = Agent.from_spec(spec, Errands(), backend="numpy")
    assert graphrl.train(agent, steps=16).metrics["explained_variance"] == 0


def test_the_compiled_loop_on_tensorflow_logs_what_single_steps_do():
    def last_row(backend):
        spec = {"type": "ppo", "rollout_steps": 64, "epochs": 1, "network": [8]}
        agent, kept = Agent.from_spec(spec, "graphrl/CartPole-v1", backend=backend), Kept()
        graphrl.train(agent, steps=128, callbacks=[kept])
        assert ("loop" in agent.graph.entry_points) == (backend == "tensorflow")
        names = "episode_length", "gradient_norm", "explained_variance"
        return [kept.rows[-1][name] for name in names]

    assert last_row("tensorflow") == pytest.approx(last_row("numpy"), rel=1e-3, abs=1e-4)
