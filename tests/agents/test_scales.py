import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import graphrl
from graphrl import Component, graph_fn
from graphrl.components.environments.spread import SimpleSpread
from graphrl.components.scales import Moments, has_own_units
from tests.helpers import Crowd, Noise, floats, make_agent, on_backends, on_host, records

REPLAY = {"network": [8], "batch_size": 16, "warmup_steps": 64, "update_every_steps": 4}
ROLLOUT = {"network": [8], "rollout_steps": 64}
SETTINGS = {
    **dict.fromkeys(["dqn", "sac", "td3", "tqc", "crossq"], REPLAY),
    **dict.fromkeys(["vdn", "qmix", "qtran", "had3qn"], REPLAY),
    **dict.fromkeys(["ppo", "a2c", "pqn", "ippo", "mappo", "happo"], ROLLOUT),
}
TEAMS = ("vdn", "qmix", "qtran", "had3qn", "ippo", "mappo", "happo")


class Unmoved(gymnasium.Wrapper):
    """Observations and rewards in other units, which no action changes."""

    def __init__(self, action_space, size=1, offset=0, reward=1):
        super().__init__(Noise(Box(-1, 1, (3,)), action_space))
        self.observation_space, self.size, self.offset, self.pay = floats(3), size, offset, reward

    def reset(self, **options):
        observation, info = super().reset(**options)
        return self.size * observation + self.offset, info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return self.size * observation + self.offset, self.pay * reward, *rest


class PaidSpread(SimpleSpread, type=None):
    pay: float

    def step(self, state, action):
        state, rewards, terminated = super().step(state, action)
        return state, {agent: self.pay * x for agent, x in rewards.items()}, terminated


def trained(kind, env, backend="numpy", steps=128, **fields):
    agent = make_agent(env, backend, type=kind, **SETTINGS[kind] | fields)
    graphrl.train(agent, steps=steps)
    return agent


def trainable(agent):
    weights = agent.get_weights()
    return np.concatenate(
        [weights[path].ravel() for path, x in agent.graph.variables.items() if x.trainable]
    )


def actions_of(kind):
    return Discrete(2) if kind in ("dqn", "pqn") else Box(-1, 1, (1,))


@on_backends("kind", numpy=SETTINGS, tensorflow=["dqn"], torch=["ppo"])
def test_the_unit_of_rewards_does_not_change_what_is_learned(backend, kind):
    def env(pay):
        return PaidSpread(pay=pay) if kind in TEAMS else Unmoved(actions_of(kind), reward=pay)

    small, large = (trained(kind, env(pay), backend) for pay in (2**-10, 2**10))
    start = make_agent(env(1), type=kind, **SETTINGS[kind])
    assert np.abs(trainable(small) - trainable(start)).max() > 1e-4
    np.testing.assert_allclose(trainable(small), trainable(large), atol=1e-6)


def test_the_unit_of_observations_does_not_either_and_values_are_in_the_rewards():
    plain = trained("dqn", Unmoved(Discrete(2)))
    other = trained("dqn", Unmoved(Discrete(2), 1000, 5000, 1000))
    observation = np.array([0.5, -0.2, 0.1], np.float32)
    expected = 1000 * plain.q_values(observation)
    np.testing.assert_allclose(other.q_values(1000 * observation + 5000), expected, rtol=1e-2)
    for name, power in {"mean_q": 1, "td_loss": 2, "loss": 2, "gradient_norm": 0}.items():
        expected = 1000**power * plain.learner.metrics[name]
        assert other.learner.metrics[name] == pytest.approx(expected, rel=1e-2), name


class OnePayment(gymnasium.Env):
    observation_space, action_space = floats(1), Discrete(2)

    def reset(self, seed=None, options=None):
        return np.array([3e4], np.float32), {}

    def step(self, action):
        return np.array([3e4], np.float32), 5000.0, True, False, {}


@pytest.mark.parametrize("kind", ["dqn", "ppo"])
def test_values_reach_a_return_of_any_size(kind):
    agent = trained(kind, OnePayment(), steps=1024, optimizer={"learning_rate": 0.002})
    value = agent.q_values if kind == "dqn" else agent.state_value
    np.testing.assert_allclose(value([3e4]), 5000, rtol=0.03)


def test_a_temperature_that_is_set_is_in_the_rewards_units():
    env = Unmoved(Box(-1, 1, (1,)), reward=1000)
    agent = trained("sac", env, temperature=0.2, learn_temperature=False)
    assert agent.learner.metrics["temperature"] == pytest.approx(0.2)


def test_logits_are_not_scaled():
    agent = trained("dqn", Unmoved(Discrete(2), reward=1000), value={"type": "c51"})
    assert not any(path.startswith("value_scale") for path in agent.get_weights())


def test_a_reward_that_comes_late_sets_the_unit_at_once():
    agent = make_agent((floats(1), Discrete(2)), **REPLAY | {"batch_size": 2048, "n_step": 1})
    for step in range(100):
        agent.observe([0.0], 0, 1e-4 * (step == 99), [0.0], True, False)
        agent.update_if_due()
    assert 0 < agent.get_weights()["value_scale/unit"] < 1e-3


def seen_by(agent, observations):
    return on_host(agent, agent.algorithm.network_input, observations)


def test_networks_get_standard_numbers_and_images_by_channel():
    codes = Box(0, 255, (5, 5, 2), np.uint8)
    space = Dict(cash=Box(1e4, 9e4, (2,)), day=Discrete(7), codes=codes)
    agent = trained("ppo", Noise(space, Discrete(2)), steps=64, network=None)
    stored = records(agent).observation
    seen = seen_by(agent, stored)
    for key, axes in {"cash": 0, "codes": (0, 1, 2)}.items():
        x = stored[key].astype(float)
        np.testing.assert_allclose(seen[key], (x - x.mean(axes)) / x.std(axes), atol=1e-4)
    np.testing.assert_array_equal(seen["day"], stored["day"])


def test_a_new_agent_and_one_without_the_setting_get_plain_numbers():
    observations = np.array([[5000, -70, 0.5]], np.float32)
    new = make_agent((floats(3), Discrete(2)))
    without = trained("dqn", Unmoved(Discrete(2), 1000), auto_scale=False)
    for agent in (new, without):
        np.testing.assert_array_equal(seen_by(agent, observations), observations)
    assert not any("scale" in path for path in without.get_weights())


def test_absent_agents_do_not_count():
    agent = trained("ippo", Crowd(), steps=64)
    stored = records(agent).observation
    third = stored["agents"][stored["alive"][:, 2], 2]
    mean = agent.get_weights()["observation_scale/moments/agents/mean"]
    assert 0 < len(third) < 64
    np.testing.assert_allclose(mean[0, 2], third.mean(0), atol=1e-5)


class Own(Component, type="own_units"):
    @graph_fn
    def __call__(self, inputs):
        return inputs


SCALE = {"type": "scale", "factor": 0.1}


@pytest.mark.parametrize(
    ("fields", "is_left"),
    [
        ({"preprocessors": [{"type": "frame_stack"}, {"type": "clip"}]}, False),
        ({"network": [8, {"type": "own_units"}]}, False),
        ({"preprocessors": [{"type": "per_key", "streams": {"b": [SCALE]}}]}, False),
        ({"preprocessors": [{"type": "per_key", "streams": {"a": [SCALE]}}]}, True),
        ({"preprocessors": [{"type": "standardize"}]}, True),
        ({"network": [SCALE, 8]}, True),
        ({"network": [{"type": "own_units"}, 8]}, True),
    ],
)
def test_units_that_a_spec_chooses_are_kept(fields, is_left):
    spec = graphrl.DQN(**fields)
    assert has_own_units("a", spec.preprocessors, spec.input_networks()) == is_left


class Adding(Component, type=None):
    moments: Moments = Moments(shape=[1, 2])

    @graph_fn
    def add(self, rows):
        self.moments.add(rows)
        return self.moments.mean.value, self.moments.variance.value


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 99))
def test_moments_are_those_of_all_values_but_huge_ones(counts, seed):
    rng, built = np.random.default_rng(seed), graphrl.build(Adding(), {"add": [floats(2)]})
    parts = [rng.normal(100, 3, (count, 2)).astype(np.float32) for count in counts]
    for part in parts:
        mean, variance = built.add(np.concatenate([part, [[3e38, -1e30]]], dtype=np.float32))
    np.testing.assert_allclose(mean[0], np.concatenate(parts).mean(0), rtol=1e-5)
    np.testing.assert_allclose(variance[0], np.concatenate(parts).var(0), atol=1e-3)


def test_saved_agents_keep_their_settings_whatever_a_given_spec_omits(tmp_path):
    earlier = {"auto_scale": False, "dueling": False, "n_step": 1}
    saved = trained("dqn", Unmoved(Discrete(2), 1000), **earlier)
    saved.save(tmp_path)
    spec, observation = {"type": "dqn", "network": [8]}, [500.0, 1.0, -20.0]
    loaded = graphrl.Agent.load(tmp_path, spec=spec)
    tuned = graphrl.Agent.from_spec(spec, Unmoved(Discrete(2)), weights=tmp_path, backend="numpy")
    assert loaded.to_spec() == saved.to_spec()
    for agent in (loaded, tuned):
        np.testing.assert_array_equal(agent.q_values(observation), saved.q_values(observation))


@pytest.mark.parametrize("kind", ["sac", "td3"])
@pytest.mark.parametrize(
    ("width", "fields", "steps"), [(1, {}, 100), (3, {}, 900), (3, {"warmup_steps": 7}, 7)]
)
def test_wider_actions_warm_up_for_longer(kind, width, fields, steps):
    agent = make_agent(Unmoved(Box(-1, 1, (width,))), type=kind, network=[4], **fields)
    graphrl.train(agent, steps=steps + 2)
    assert agent.updates == 2
