"""Using a trained agent: sampled evaluations, batches, probabilities and fine-tuning."""

import gymnasium as gym
import numpy as np
import pytest

import graphrl
from graphrl import Agent, DataError, spaces
from graphrl.schema import json_schema

BACKENDS = ["numpy", "torch", "tensorflow"]


class Lever(gym.Env):
    """One step, whose reward is the action."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), float(action), True, False, {"is_success": action == 1}


gym.register("UsingLever-v0", Lever)


def leaning(backend="numpy", **spec):
    """An agent that takes action 1 with probability 1/4."""
    agent = Agent.from_spec({"type": "ppo", **spec}, "UsingLever-v0", backend=backend)
    agent.set_weights({"online/policy/output/bias": np.log([0.75, 0.25])})
    return agent


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sampled_evaluation_draws_from_the_policy_and_repeats(backend):
    agent = leaning(backend, act_on="backend")
    assert graphrl.evaluate(agent, episodes=20).mean_return == 0
    drawn = graphrl.evaluate(agent, episodes=300, sample=True)
    assert drawn.mean_return == pytest.approx(0.25, abs=0.1)  # Four standard errors.
    assert [info["is_success"] for info in drawn.infos] == drawn.returns
    assert graphrl.evaluate(leaning(), episodes=300, sample=True) == drawn
    assert graphrl.evaluate(agent, episodes=40, sample=True).returns == drawn.returns[:40]
    assert graphrl.evaluate(agent, episodes=40, sample=True, seed=1).returns != drawn.returns[:40]


@pytest.mark.parametrize("kind", [{"type": "ppo", "rollout_steps": 64}, {"type": "sac"}])
def test_sampled_evaluations_leave_training_as_it_was(kind):
    spec = kind | {"preprocessors": [{"type": "standardize"}], "batch_size": 8}
    plain, watched = (Agent.from_spec(spec, "Pendulum-v1", backend="numpy") for _ in range(2))
    graphrl.train(plain, steps=128)
    graphrl.train(watched, steps=64)
    assert graphrl.evaluate(watched, episodes=1, sample=True) != graphrl.evaluate(watched, None, 1)
    graphrl.train(watched, steps=64)
    np.testing.assert_equal(watched.get_weights(), plain.get_weights())
    assert watched.executor.host.get_state() == plain.executor.host.get_state()


def test_a_greedy_policy_samples_its_one_action():
    agent = Agent.from_spec("dqn_cartpole", backend="numpy")
    assert graphrl.evaluate(agent, sample=True) == graphrl.evaluate(agent)


def test_a_run_can_choose_its_best_policy_by_sampling(tmp_path):
    agent = leaning(run={"evaluate_every_steps": 10, "evaluate_by_sampling": True})
    result = graphrl.train(agent, steps=10, out=tmp_path)
    best = Agent.load(tmp_path / "best")
    assert graphrl.evaluate(best).mean_return == result.evaluation.mean_return > 0
    assert graphrl.evaluate(best, sample=False).mean_return == 0


SMALL = {
    "type": "dqn",
    "network": [{"type": "dense", "units": 8, "activation": "relu"}] * 2,
    "preprocessors": [{"type": "standardize"}],
    "warmup_steps": 40,
    "run": {"env": "CartPole-v1"},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, agent = tmp_path_factory.mktemp("trained"), Agent.from_spec(SMALL, backend="numpy")
    graphrl.train(agent, steps=100, out=folder / "run")
    agent.save(folder / "policy", policy_only=True)
    return agent, folder


@pytest.mark.parametrize("source", ["run", "policy"])
def test_fine_tuning_takes_the_weights_and_nothing_else(trained, source):
    saved, folder = trained
    spec = SMALL | {"optimizer": {"type": "sgd"}, "memory": {"type": "prioritized"}}
    agent = Agent.from_spec(spec, backend="numpy", seed=5, weights=folder / source)
    before = saved.get_weights()
    for path, value in agent.get_weights().items():
        np.testing.assert_array_equal(value, before[path.replace("target/", "online/")])
    assert (agent.steps, agent.updates) == (0, 0)
    with pytest.raises(DataError, match="nothing to learn from"):
        agent.update()
    assert graphrl.train(agent, steps=60).updates == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"network": SMALL["network"][:1]}, "no place for online/network/1/bias"),
        ({"network": SMALL["network"] * 2}, "has no online/network/2/kernel"),
        ({"preprocessors": []}, "has no observation_scale/"),
        ({"auto_scale": False}, "trained with auto_scale=True"),
        ({"run": {"env": "Acrobot-v1"}}, r"with the shape \(4,\), but needs \(6,\)"),
        ({"type": "sac"}, "the saved dqn agent has no policy/"),
    ],
)
def test_weights_that_do_not_fit_are_refused(trained, change, cause):
    with pytest.raises(DataError, match=cause):
        Agent.from_spec(SMALL | change, backend="numpy", weights=trained[1] / "run")


def test_action_probabilities_are_the_policys_and_follow_the_mask():
    agent, seen = leaning(), np.zeros(2, np.float32)
    np.testing.assert_allclose(agent.action_probabilities(seen), [0.75, 0.25], rtol=1e-6)
    assert agent.action_probabilities(seen, info={"action_mask": [0, 1]}).tolist() == [0, 1]
    with pytest.raises(DataError, match="pass that too"):
        agent.action_probabilities(seen)


def built(spec, observations, actions):
    return Agent.from_spec(
        spec, observation_space=observations, action_space=actions, backend="numpy"
    )


@pytest.mark.parametrize("kind", ["a2c", "sac"])
def test_probabilities_of_mixed_actions_have_a_row_for_each_discrete_element(kind):
    actions = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (1,)), spaces.MultiBinary(1)])
    agent = built({"type": kind, "network": [4]}, spaces.Box(-1, 1, (2,)), actions)
    path = next(path for path in agent.get_weights() if path.endswith("policy/output/bias"))
    bias = agent.get_weights()[path]
    bias[:3], bias[-1] = np.log([0.2, 0.3, 0.5]), np.log(9)
    agent.set_weights({path: bias})
    expected = [[0.2, 0.3, 0.5], [0.1, 0.9, np.nan]]
    np.testing.assert_allclose(agent.action_probabilities(np.zeros(2)), expected, rtol=1e-5)


def test_sacs_values_are_those_of_its_lower_critic():
    spec, seen = {"type": "sac", "critic_network": []}, np.zeros(2)
    agent = built(spec, spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=5))
    agent.set_weights({"online/layers/0/bias": [[[1, 5, 3]], [[2, 4, 0]]]})
    assert agent.q_values(seen).tolist() == [1, 4, 0]
    assert agent.action_value(seen, 6) == 4

    agent = built(spec, spaces.Box(-1, 1, (2,)), spaces.Box(0, 4, (1,)))
    agent.set_weights({"online/layers/0/kernel": [[[0], [0], [2]], [[0], [0], [-6]]]})
    assert [agent.action_value(seen, [x]) for x in (0, 2, 3)] == [-2, 0, -3]
    with pytest.raises(DataError, match="has no q_values; this one has action_value"):
        agent.q_values(seen)


@pytest.mark.parametrize("kind", ["dqn", "ppo"])
def test_a_batch_acts_as_each_of_its_episodes_would(kind):
    spec = {
        "type": kind,
        "preprocessors": [{"type": "frame_stack", "frames": 2}],
        "network": [{"type": "gru", "units": 8}],
    }
    observations = spaces.Dict(place=spaces.Box(-9, 9, (3,)), room=spaces.Discrete(4))
    together, *alone = (built(spec, observations, spaces.Discrete(5, start=1)) for _ in range(4))
    rng, taken = np.random.default_rng(0), set()
    for _ in range(30):
        batch, starts = spaces.sample(observations, (3,), rng), rng.random(3) < 0.2
        masks = (rng.random((3, 5)) < 0.7) | np.eye(3, 5, dtype=bool)
        actions = together.act_batch(batch, info={"action_mask": masks}, starts=starts)
        for row, agent in enumerate(alone):
            if starts[row]:
                agent.reset()
            seen = {key: values[row] for key, values in batch.items()}
            assert actions[row] == agent.act(seen, False, info={"action_mask": masks[row]})
        taken |= set(actions.tolist())
    assert len(taken) > 2


def test_an_exploring_batch_draws_and_stores_nothing():
    agent, batch = leaning(), np.zeros((2000, 2), np.float32)
    assert not agent.act_batch(batch).any()
    for _ in range(2):
        assert agent.act_batch(batch, explore=True).mean() == pytest.approx(0.25, abs=0.04)
    assert agent.act_batch(list(batch[:3])).shape == (3,)
    assert agent.steps == 0
    with pytest.raises(DataError, match="nothing to learn from"):
        agent.update()
    with pytest.raises(DataError, match="shape"):
        agent.act_batch(batch[0])
    with pytest.raises(DataError, match="each of 2000"):
        agent.act_batch(batch, starts=[True])


def test_a_teams_batch_is_a_list_of_dicts():
    views = spaces.Dict(ann=spaces.Box(-9, 9, (2,)), bob=spaces.Box(-9, 9, (2,)))
    actions = spaces.Dict(ann=spaces.Discrete(4), bob=spaces.Discrete(3))
    agent = built({"type": "vdn"}, views, actions)
    batch = [{"ann": [1, 5], "bob": [-7, 2]}, {"bob": [3, -3]}]
    assert agent.act_batch(batch) == [agent.act(seen, explore=False) for seen in batch]


@pytest.mark.parametrize(
    ("kind", "widths"),
    [("dqn", [64, 64]), ("ppo", [64, 64]), ("sac", [256, 256]), ("pqn", [64, 64])],
)
def test_widths_stand_for_the_layers_of_the_default_network(kind, widths):
    usual, short = (
        Agent.from_spec({"type": kind, "network": network}, "CartPole-v1", backend="numpy")
        for network in (None, widths)
    )
    np.testing.assert_equal(short.get_weights(), usual.get_weights())
    method = "q_values" if kind.endswith("qn") else "action_probabilities"
    np.testing.assert_equal(*(getattr(x, method)(np.ones(4)) for x in (usual, short)))


def test_widths_mix_with_layers_and_fit_the_schema():
    spec = {"type": "dqn", "network": [5, {"type": "gru", "units": 6}], "head": [7]}
    full = graphrl.Algorithm.from_spec(spec).to_spec()
    assert [layer["units"] for layer in full["network"] + full["head"]] == [5, 6, 7]
    pytest.importorskip("jsonschema").validate(spec, json_schema())
    with pytest.raises(graphrl.SpecError, match=r"network\[1\].units: should be greater than 0"):
        graphrl.Algorithm.from_spec({"type": "dqn", "network": [5, 0]})
