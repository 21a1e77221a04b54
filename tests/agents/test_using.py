"""Using a trained agent: sampled evaluations, batches, probabilities and fine-tuning."""

import gymnasium as gym
import numpy as np
import pytest

import graphrl
from graphrl import Agent, DataError, spaces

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
        ({"preprocessors": []}, "no place for preprocessors/0/count"),
        ({"run": {"env": "Acrobot-v1"}}, r"with the shape \(4,\), but needs \(6,\)"),
        ({"type": "sac"}, "the saved dqn agent has no policy/"),
    ],
)
def test_weights_that_do_not_fit_are_refused(trained, change, cause):
    with pytest.raises(DataError, match=cause):
        Agent.from_spec(SMALL | change, backend="numpy", weights=trained[1] / "run")
