"""Changes to an algorithm that need no change to the framework."""

import numpy as np
import pytest

import graphrl
from graphrl import SpecError, ops
from graphrl.components import Dense, Layer, Replay
from graphrl.spaces import Box, Dict, Discrete
from tests.agents.test_on_policy import FROZEN, watched
from tests.helpers import (
    ONLINE,
    Counter,
    Noise,
    assert_same_weights,
    batch,
    beside_numpy,
    dense,
    f32,
    floats,
    make_agent,
    on_host,
    records,
    update_on,
)


def changed_by_training(agent, env, steps):
    """The paths of the weights that moved."""
    before = agent.get_weights()
    assert graphrl.train(agent, env, steps).updates
    return {path for path, x in agent.get_weights().items() if (x != before[path]).any()}


def with_bonus(base):
    class Bonus(base, type=None):
        def modify_reward(self, reward, observation, action, next_observation):
            return reward + 10 * observation[:, 0] + 100 * next_observation[:, 0]

    return Bonus


def test_rewards_are_modified_off_policy(backend):
    halved = [{"type": "scale", "factor": 0.5}]
    spec = with_bonus(graphrl.DQN)(preprocessors=halved, n_step=2, discount=1, act_on="backend")
    agent = graphrl.Agent.from_spec(spec, Counter(2), backend=backend)
    assert graphrl.train(agent, Counter(2), 4).returns == [2, 2]
    assert records(agent).reward.tolist() == [51, 106] * 2


def test_rewards_are_modified_on_policy(backend):
    spec = with_bonus(graphrl.A2C)(network=[], discount=1, rollout_steps=2, optimizer=FROZEN)
    agent = graphrl.Agent.from_spec(spec, env := Counter(2, terminates=True), backend=backend)
    (samples,) = watched(agent, env, 2).batches
    assert samples.assessment.value_target == pytest.approx([101 + 211, 211])


class Curious(graphrl.PPO, type=None):
    """Rewards the error of a predictor, which only `modify_reward` and `loss` call."""

    fixed: Layer = Dense(units=3).frozen()
    predictor: Layer = Dense(units=3)

    def surprise(self, observation):
        return ops.mean((self.predictor(observation) - self.fixed(observation)) ** 2, 1)

    def modify_reward(self, reward, observation, action, next_observation):
        return self.surprise(next_observation)

    def loss(self, batch):
        loss, extras = super().loss(batch)
        return loss + batch.mean(self.surprise(batch.observation)), extras


def test_a_reward_follows_a_part_that_the_loss_trains(backend):
    spec = Curious(network=[], rollout_steps=20, epochs=20, optimizer={"learning_rate": 0.03})
    agent = graphrl.Agent.from_spec(
        spec, env := Noise(Box(-1, 1, (2,)), Discrete(2)), backend=backend
    )
    changed = changed_by_training(agent, env, 20)
    assert {path for path in changed if "online" not in path} == {
        "predictor/kernel",
        "predictor/bias",
    }
    first = records(agent).reward.mean()
    graphrl.train(agent, env, 100)
    assert records(agent).reward.mean() < first / 50


@pytest.mark.parametrize("kind", ["ppo", "a2c"])
@pytest.mark.parametrize("still", ["optimizer", "value_optimizer"])
def test_the_value_function_has_its_own_layers_and_optimizer(kind, still):
    fields = {"optimizer": {}, "value_optimizer": {}, still: FROZEN, "rollout_steps": 20}
    agent = make_agent(
        "CartPole-v1", type=kind, network=dense(8), value_network=dense(5, 3), **fields
    )
    weights = agent.get_weights()
    assert weights["online/value_network/1/kernel"].shape == (5, 3)
    moving = "online/value" if still == "optimizer" else "online/policy"
    assert changed_by_training(agent, None, 40) == {x for x in weights if x.startswith(moving)}


def test_own_value_layers_cannot_be_shared():
    with pytest.raises(SpecError, match="value_network: has no effect with shared_value"):
        make_agent("CartPole-v1", type="ppo", value_network=[], shared_value=True)


@beside_numpy
def test_a_critic_takes_any_layers(backend):
    layers = [*dense(6), {"type": "layer_norm"}, {"type": "residual", "layers": dense(6)}]
    fields = {"network": dense(8), "critic_network": layers, "batch_size": 8, "warmup_steps": 20}
    agents = [make_agent("Pendulum-v1", each, type="sac", **fields) for each in ("numpy", backend)]
    for agent in agents:
        changed = changed_by_training(agent, None, 30)
    assert_same_weights(*agents, 1e-4)
    for network in ("online", "target"):
        assert {f"{network}/layers/1/copies/{i}/scale" for i in (0, 1)} <= changed
    kernels = [agent.get_weights()[f"online/layers/2/copies/{i}/0/kernel"] for i in (0, 1)]
    assert not np.allclose(*kernels, atol=0.1)


def test_without_a_target_network_the_online_one_bootstraps_with_no_gradient(backend):
    fields = {"network": [], "optimizer": {"type": "sgd", "learning_rate": 1}}
    agent = make_agent((Discrete(2), Discrete(2)), backend, target_sync_updates=None, **fields)
    assert not any(path.startswith("target/") for path in agent.get_weights())
    agent.set_weights({f"{ONLINE}/kernel": [[2, 0], [1, 3]]})
    update_on(agent, batch([0], [0], [1], [0.5], [1]))
    np.testing.assert_allclose(agent.get_weights()[f"{ONLINE}/kernel"], [[2.5, 0], [1, 3]])


def test_sac_trains_without_a_target_network():
    fields = {"network": dense(4), "batch_size": 4, "warmup_steps": 5, "target_sync_updates": None}
    agent = make_agent("Pendulum-v1", type="sac", auto_scale=False, **fields)
    changed = changed_by_training(agent, None, 15)
    assert changed == agent.get_weights().keys()
    assert {path.split("/")[0] for path in changed} == {"online", "policy", "log_temperature"}


class Hindsight(Replay, type=None):
    """Takes what was reached one step later in the episode as each drawn step's goal."""

    needs_links = True

    @graphrl.graph_fn
    def sample(self, count):
        sample = super().sample(count)
        step, goal = sample.records, self.following(sample).records.next_observation["at"]
        relabelled = step._replace(
            observation=step.observation | {"goal": goal},
            next_observation=step.next_observation | {"goal": goal},
            reward=ops.cast(step.next_observation["at"] == goal, "float32"),
        )
        return sample._replace(records=relabelled)


@pytest.mark.parametrize("act_on", ["host", "backend"])
def test_a_memory_relabels_what_it_hands_out(backend, act_on):
    space = Dict(at=Discrete(4), goal=Discrete(4))
    fields = {"network": [], "discount": 0, "optimizer": {"type": "sgd", "learning_rate": 0.5}}
    agent = make_agent((space, Discrete(1)), backend, memory=Hindsight(), act_on=act_on, **fields)
    for at in range(3):
        agent.observe({"at": at, "goal": 0}, 0, -9, {"at": at + 1, "goal": 0}, False, at == 2)
    agent.update(200)
    values = [agent.q_values({"at": at, "goal": goal})[0] for at, goal in [(0, 2), (1, 3), (2, 3)]]
    assert values == pytest.approx([0, 0, 1], abs=0.01)
    assert on_host(agent, agent.algorithm.memory.read, np.arange(3)).reward.tolist() == [-9] * 3


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ((False, False), [6.4135, 8.03, 8.4]),
        ((False, True), [5.725, 6.5, 8.4]),
        ((True, False), [3.7, 2, 8.4]),
    ],
)
def test_pqn_check_values(backend, ending, expected):
    """The best legal values after the three steps are 4, 5 and 6."""
    fields = {"network": [], "discount": 0.9, "decay": 0.5, "epochs": 1, "optimizer": FROZEN}
    agent = make_agent((Discrete(4), Discrete(3)), backend, type="pqn", rollout_steps=3, **fields)
    agent.set_weights({f"{ONLINE}/kernel": [[1, 0, 99], [4, 0, 99], [2, 5, 99], [6, 1, 99]]})
    for t in range(3):
        flags = ending if t == 1 else (False, False)
        agent.observe(t, 0, t + 1, t + 1, *flags, info={"action_mask": [1, 1, 0]})
    seen = []
    with agent.learner.watched(seen.append, None):
        loss = agent.update()["loss"]
    assert seen[0].assessment.value_target == pytest.approx(expected, rel=1e-6)
    assert loss == pytest.approx(np.mean((expected - f32(1, 4, 2)) ** 2) / 2, rel=1e-5)


def test_pqn_has_layer_norm_and_no_target_network():
    paths = make_agent((floats(4), Discrete(2)), type="pqn", auto_scale=False).get_weights()
    assert all(path.startswith("online/") for path in paths)
    assert [path.rpartition("/")[2] for path in paths][:4] == ["kernel", "bias", "scale", "shift"]


def test_the_logged_loss_is_the_one_that_is_minimised():
    class Raised(graphrl.DQN):
        def loss(self, batch):
            loss, rest = super().loss(batch)
            return loss + 100, rest

    losses = []
    for kind in (graphrl.DQN, Raised):
        agent = graphrl.Agent.from_spec(kind(), "CartPole-v1", backend="numpy", seed=0)
        graphrl.train(agent, steps=64)
        losses.append(agent.update()["loss"])
    assert losses[1] == pytest.approx(losses[0] + 100)
