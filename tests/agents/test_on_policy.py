"""PPO, A2C and IMPALA in one process."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import graphrl
from graphrl import DataError, SpecError
from graphrl.components.batches import Assessment, RolloutBatch
from graphrl.spaces import Box, Dict, Discrete
from tests.agents.test_agent import own_loop
from tests.helpers import (
    MIXED_ACTIONS,
    Chain,
    Counter,
    Noise,
    assert_same_weights,
    dense,
    f32,
    floats,
    linear,
    make_agent,
    on_backends,
    on_host,
    records,
)

FROZEN = {"type": "sgd", "learning_rate": 0}
RECURRENT = {
    "network": [{"type": "standardize"}, {"type": "lstm", "units": 4}],
    "sequence_steps": 5,
}


class Watch(graphrl.Callback):
    def __init__(self):
        self.batches, self.values = [], []

    def on_update_end(self, session, batch, values):
        self.batches.append(batch)
        self.values.append(values)


def watched(agent, env, steps):
    graphrl.train(agent, env, steps, callbacks=[watch := Watch()])
    return watch


def one_update(backend, **fields):
    """Four samples of a policy of (0.75, 0.25) and a value of 1."""
    agent = make_agent((Discrete(1), Discrete(2)), backend, network=[], **fields)
    agent.set_weights(
        {"online/policy/output/kernel": np.log([[0.75, 0.25]]), "online/value_output/kernel": [[1]]}
    )
    # The ratios are 1.5, 0.5, 1.5 and 0.5.
    before = Assessment(
        np.log(f32(0.5, 0.5, 0.5, 0.5)), f32(0, 0, 2, 1), f32(2, 2, -1, -1), f32(3, -1, 0, 1)
    )
    batch = RolloutBatch(np.zeros(4, int), np.array([[0], [1], [0], [1]]), before)
    return agent.executor.function("learn_with_values")(batch)[0]


ENTROPY = -0.75 * np.log(0.75) - 0.25 * np.log(0.25)


def test_ppo_loss(backend):
    found = one_update(backend, type="ppo", entropy_bonus=0.1)
    policy_loss = -(2 * 1.2 + 2 * 0.5 - 1.5 - 0.8) / 4
    assert found["policy_loss"] == pytest.approx(policy_loss, abs=1e-6)
    assert found["loss"] == pytest.approx(policy_loss + 0.5 * 9 / 4 - 0.1 * ENTROPY, abs=1e-6)
    assert found["approx_kl"] == pytest.approx(-np.log(0.75) / 2, abs=1e-6)
    assert found["clip_fraction"] == 0.5


def test_value_clipping_takes_the_larger_loss(backend):
    found = one_update(backend, type="ppo", clip_value=0.5)
    assert found["value_loss"] == pytest.approx((2.5**2 + 2**2 + 1.5**2 + 0) / 4)


def test_a2c_loss(backend):
    found = one_update(backend, type="a2c")
    assert found["policy_loss"] == pytest.approx(-np.log(0.75 * 0.25) / 4, abs=1e-6)
    assert found["entropy"] == pytest.approx(ENTROPY, abs=1e-6)


PPO = {"type": "ppo", "rollout_steps": 50, "epochs": 2, "batch_size": 11}
AGREEING = {
    "ppo": PPO
    | {"clip_ratio": linear(0.01, 0, 200), "normalize_rewards": True, "clip_value": 0.01},
    "recurrent": PPO | RECURRENT | {"batch_size": 2, "distribution": "beta", "entropy_bonus": 0.1},
    "a2c": {
        "type": "a2c",
        "rollout_steps": 5,
        "shared_value": True,
        "distribution": "squashed_normal",
    },
}


# TensorFlow is compared on recurrent PPO in runs/test_compiled_loop.py.
@on_backends("name", torch=AGREEING, tensorflow=["ppo", "a2c"])
def test_backends_agree_after_20_updates_with_mixed_actions_and_masks(backend, name):
    env = Noise(floats(3), MIXED_ACTIONS, masks=True)
    agents = [make_agent(env, each, **AGREEING[name]) for each in ("numpy", backend)]
    assert [graphrl.train(agent, env, 100).updates for agent in agents] == [20, 20]
    assert_same_weights(*agents, 1e-4)


def test_a_time_limit_is_not_an_end():
    env = gymnasium.wrappers.TransformObservation(Counter(5), lambda x: 0, Discrete(1))
    fields = {"network": [], "discount": 0.9, "optimizer": {"type": "sgd", "learning_rate": 0.3}}
    agent = make_agent(env, type="a2c", rollout_steps=7, **fields)
    graphrl.train(agent, env, 700)
    assert agent.state_value(0) == pytest.approx(10, abs=0.01)


def returns_by_observation(env, steps):
    """The value targets of a rollout, under a value function of zero."""
    agent = make_agent(
        env, type="a2c", network=[], discount=1, rollout_steps=steps, optimizer=FROZEN
    )
    agent.set_weights({"online/value_output/kernel": [[0]]})
    (batch,) = watched(agent, env, steps).batches
    return sorted(
        zip(batch.observation.ravel().tolist(), batch.assessment.value_target.tolist(), strict=True)
    )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_advantages_stay_within_their_episode_and_environment(mode):
    makers = [
        lambda: Counter(2, rewards=[1, 2]),
        lambda: Counter(3, start=10, rewards=[10, 20, 40]),
    ]
    copying = [
        lambda make=make: gymnasium.wrappers.TransformObservation(make(), np.copy, None)
        for make in makers
    ]
    env = gymnasium.vector.VectorWrapper(SyncVectorEnv(copying, autoreset_mode=mode))
    found = returns_by_observation(env, 12 if mode is not AutoresetMode.NEXT_STEP else 17)
    assert set(found) == {(0, 3), (1, 2), (10, 70), (11, 60), (12, 40)}


def test_the_second_episode_does_not_change_the_first_ones_advantages():
    def advantages(later_reward):
        agent = make_agent(Counter(2), type="a2c", rollout_steps=4, optimizer=FROZEN)
        for start, reward, cut in [
            (0, 1, False),
            (1, 1, True),
            (2, later_reward, False),
            (3, 0, False),
        ]:
            agent.observe([start], 0, reward, [start + 1], False, cut)
        found = {}
        with agent.learner.watched(
            lambda b: found.update(zip(b.observation.ravel(), b.assessment.advantage, strict=True)),
            None,
        ):
            agent.update()
        return [found[start] for start in range(3)]

    first, second = advantages(0), advantages(100)
    assert first[:2] == second[:2]
    assert second[2] - first[2] == pytest.approx(100)


def test_each_step_is_learned_from_once_in_each_epoch_whatever_the_environments():
    envs = [Counter(1000, start=start) for start in (0, 1000, 2000)]
    agent = make_agent(envs, **PPO | {"optimizer": FROZEN, "batch_size": 13})
    batches = watched(agent, envs, 150).batches
    seen = np.concatenate(
        [b.observation[:, 0] if b.share is None else b.observation[b.share > 0, 0] for b in batches]
    )
    values, counts = np.unique(seen, return_counts=True)
    assert (len(batches), len(values), set(counts)) == (3 * 2 * 4, 150, {2})
    for batch in batches:
        share = 1 if batch.share is None else batch.share
        moments = [np.mean(share * batch.assessment.advantage**power) for power in (1, 2)]
        assert moments == pytest.approx([0, 1], abs=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_replayed_windows_give_what_acting_gave(shared):
    envs = [Noise(floats(3), Discrete(4), masks=True) for _ in range(3)]
    network = [{"type": "frame_stack", "frames": 2}, {"type": "gru", "units": 4}]
    fields = {"network": network, "sequence_steps": 7, "optimizer": FROZEN, "shared_value": shared}
    agent = make_agent(envs, **PPO | fields | {"batch_size": 3, "auto_scale": False})
    agent.set_weights({"online/policy/output/kernel": np.random.default_rng(0).normal(size=(4, 4))})
    watch = watched(agent, envs, 102)
    for batch, values in zip(watch.batches, watch.values, strict=True):
        real = slice(None) if batch.share is None else batch.share > 0
        np.testing.assert_allclose(
            values["log_probs"][real], batch.assessment.log_prob[real], atol=1e-5
        )
        np.testing.assert_allclose(values["values"][real], batch.assessment.value[real], atol=1e-5)
    # Those were made from recorded states. An episode played from its start gives them too.
    held, rollouts = records(agent), agent.algorithm.rollouts
    successor = on_host(agent, rollouts.successors, np.arange(100))
    slot = next(s for s in range(6, 40) if s not in successor[:s] and successor[s] > s)
    agent.act(held.observation[slot], explore=False, info={})
    expected = agent.learner.assess(on_host(agent, rollouts.read, successor[[slot]])).value
    assert agent.state_value(held.next_observation[slot]) == pytest.approx(expected[0], abs=1e-5)


def test_rewards_are_scaled_by_the_deviation_of_running_returns():
    env = Counter(2, terminates=True, rewards=[4, 6])
    fields = {"network": [], "discount": 0.5, "optimizer": FROZEN, "normalize_rewards": True}
    (batch,) = watched(make_agent(env, type="a2c", rollout_steps=2, **fields), env, 2).batches
    # The running returns are 4 and 8, whose deviation is 2.
    assert sorted(batch.assessment.value_target) == pytest.approx([3, 2 + 0.5 * 3])


def test_the_kl_stop_ends_a_rollout_after_an_epoch():
    fields = PPO | {"epochs": 9, "batch_size": 25, "optimizer": {"learning_rate": 0.03}}
    agents = [make_agent("CartPole-v1", **fields, target_kl=limit) for limit in (1e-9, 100)]
    assert [graphrl.train(agent, steps=50).updates for agent in agents] == [2, 18]


def test_on_tensorflow_all_epochs_are_one_call():
    pytest.importorskip("tensorflow")
    agent, calls = make_agent("CartPole-v1", "tensorflow", **PPO), []
    inner = agent.learner.learn_from
    agent.learner.learn_from = lambda batch, count: calls.append(count) or inner(batch, count)
    assert (graphrl.train(agent, steps=100).updates, calls) == (20, [10, 10])
    assert len(agent.executor.function("learn", repeated=True).traces) == 1


def test_an_own_loop_learns_from_draws_that_the_bounds_clipped():
    env = Chain(lambda rng, action: 0, Box(f32(0, -5), f32(1, 10)), length=50)
    agent = make_agent(env, type="ppo", distribution={"type": "normal", "initial_std": 5})
    own_loop(agent, env, 40)
    assert np.abs(records(agent).action).max() > 3
    assert agent.update()["entropy"] > 5
    assert agent.updates == 10


class Aim(gymnasium.Env):
    """Shows a side and a distance. The side must be named and the distance matched."""

    observation_space = Box(0, 1, (2,))
    action_space = Dict(side=Discrete(2, start=-1), reach=Box(2, 12, (1,)))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = f32(self.np_random.integers(2), self.np_random.random())
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs(action["reach"][0] - (3 + 8 * self.shown[1])) / 8
        return self.shown, (action["side"] == self.shown[0] - 1) - miss, True, False, {}


@pytest.mark.parametrize("distribution", ["normal", "squashed_normal", "beta"])
def test_ppo_learns_a_dict_of_discrete_and_box_actions(distribution):
    fields = {
        "rollout_steps": 256,
        "epochs": 4,
        "optimizer": {"learning_rate": linear(0.01, 0, 6000)},
    }
    agent = make_agent(Aim(), type="ppo", network=dense(32), distribution=distribution, **fields)
    graphrl.train(agent, [Aim() for _ in range(16)], 6000)
    assert graphrl.evaluate(agent, Aim(), 200).mean_return > 0.93  # Random play earns 0.13.


def test_infinite_bounds_work_with_a_normal_distribution():
    env = Chain(
        lambda rng, action: -abs(action - 3).sum(), Box(f32(-np.inf, 0), f32(np.inf, np.inf))
    )
    fields = {"network": [], "rollout_steps": 128, "optimizer": {"learning_rate": 0.02}}
    agent = make_agent(env, type="ppo", **fields)
    graphrl.train(agent, env, 3000)
    np.testing.assert_allclose(agent.act(0, explore=False), [3, 3], atol=0.2)


def test_mistakes_name_their_cause():
    agent = make_agent("CartPole-v1", type="a2c", rollout_steps=4)
    with pytest.raises(SpecError, match="rollout_steps: must hold a step of all 5"):
        graphrl.train(agent, steps=10, num_envs=5)
    with pytest.raises(DataError, match="a2c agent has no q_values"):
        agent.q_values([0, 0, 0, 0])
    with pytest.raises(DataError, match="nothing to learn from"):
        agent.update()
    with pytest.raises(DataError, match="built for the action space"):
        graphrl.train(make_agent((Discrete(2), Box(0, 1)), type="ppo"), Chain(max, Box(0, 2)), 1)


@pytest.mark.parametrize("learn", ["update", "update_if_due"])
def test_steps_that_wait_long_for_an_update_are_all_learned_from(learn, tmp_path):
    space = Dict(count=floats(), image=Box(0, 255, (20, 20), np.uint8))
    fields = {
        "discount": 1,
        "optimizer": FROZEN,
        "network": [{"type": "gru", "units": 2}],
        "sequence_steps": 1,
    }
    agent = make_agent((space, Discrete(2)), type="a2c", rollout_steps=3, **fields)
    agent.set_weights({"online/value_output/kernel": [[0], [0]]})
    seen = [{"count": t, "image": np.full((20, 20), t, np.uint8)} for t in range(40)]
    for t in range(39):
        agent.observe(seen[t], 0, 1, seen[t + 1], False, False)
        if t < 9:
            agent.update_if_due()
    agent.save(tmp_path)
    agent, found = graphrl.Agent.load(tmp_path, "numpy"), []

    def note(batch):
        counts, images = batch.observation.observations.values()
        assert (images[..., 0, 0] == counts).all()
        found.extend(zip(counts.ravel(), batch.assessment.value_target, strict=True))

    with agent.learner.watched(note, None):
        getattr(agent, learn)()
    assert sorted(found) == [(t, 39 - t if learn == "update" else 3 - t % 3) for t in range(9, 39)]


def test_a_rollout_whose_update_was_cut_short_does_not_delay_the_later_ones():
    agent, seen = make_agent(Counter(99), type="a2c", rollout_steps=2), []

    def note(batch):
        seen.append(batch.observation.ravel().tolist())
        if len(seen) == 1:
            raise KeyboardInterrupt

    with agent.learner.watched(note, None):
        for t in range(6):
            agent.observe([t], 0, 1, [t + 1], False, False)
            with contextlib.suppress(KeyboardInterrupt):
                agent.update_if_due()
    assert seen == [[0, 1], [0, 1], [2, 3], [4, 5]]
