"""Spaces, masks and bad data, through the public interface."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import graphrl
from graphrl import BuildError, DataError, DivergenceError
from graphrl.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from graphrl.testing import ComponentTest
from tests.helpers import (
    Chain,
    Counter,
    Noise,
    assert_same_weights,
    dense,
    floats,
    make_agent,
    on_backends,
    stored,
    without_tensorflow,
)

QUICK = {
    "warmup_steps": 50,
    "update_every_steps": 1,
    "optimizer": {"learning_rate": 0.01},
    "network": dense(16),
}


def own_loop(agent, env, steps):
    observation, info = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(observation, info=info)
        following, reward, terminated, truncated, info = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated, info=info)
        agent.update_if_due()
        observation, info = env.reset() if terminated or truncated else (following, info)


@without_tensorflow
def test_a_discrete_start_is_honoured(backend):
    space, seen = Discrete(3, start=-1), set()
    env = Chain(lambda rng, action: seen.add(action) or action == -1, space)
    env = gymnasium.wrappers.TransformObservation(env, lambda state: state - 1, space)
    agent = make_agent(env, backend, **QUICK)
    graphrl.train(agent, env, 200)
    assert seen == {-1, 0, 1}
    assert agent.act(-1, explore=False) == -1
    assert agent.q_values(-1) == pytest.approx([1, 0, 0], abs=0.05)


@without_tensorflow
def test_composite_actions_are_learned(backend):
    space = Dict(
        grid=MultiDiscrete([[2, 3], [4, 5]]), more=Tuple([MultiBinary(2), Discrete(2, start=5)])
    )
    best = {"grid": np.array([[1, 0], [2, 4]]), "more": (np.array([0, 1]), 6)}

    def pay(rng, action):
        return sum(
            np.sum(a == b) for a, b in zip(*map(graphrl.tree.leaves, (action, best)), strict=True)
        )

    env = Chain(pay, space)
    agent = make_agent(
        env, backend, **QUICK | {"dueling": True, "batch_size": 128, "warmup_steps": 1500}
    )
    graphrl.train(agent, env, 1700)
    np.testing.assert_equal(agent.act(0, explore=False), best)
    assert np.isnan(agent.q_values(0)).sum(1).tolist() == [3, 2, 1, 0, 3, 3, 3]


def test_the_order_of_keys_does_not_matter(backend):
    agent = make_agent((Dict(a=floats(2), b=floats(2)), Discrete(5)), backend, act_on="backend")
    np.testing.assert_array_equal(
        agent.q_values({"a": [1, 2], "b": [3, 4]}), agent.q_values({"b": [3, 4], "a": [1, 2]})
    )


def test_all_dtypes_train_and_keep_their_size(backend):
    space = Dict(
        a=Box(-1, 1, (2,), np.float64),
        b=Box(0, 255, (2,), np.uint8),
        c=Box(0, 1, (2,), bool),
        d=Box(-9, 9, (2,), np.int64),
        e=floats(),
    )
    env = Noise(space, Discrete(2))
    agent = make_agent(env, backend, **QUICK)
    before = agent.get_weights()["online/network/0/kernel"]
    graphrl.train(agent, env, 60)
    assert (agent.get_weights()["online/network/0/kernel"] != before).any(1).all()
    assert [x.itemsize for x in stored(agent).observation.values()] == [4, 1, 1, 8, 4]


def test_continuous_actions_are_refused():
    with pytest.raises(BuildError, match="needs discrete actions"):
        make_agent((floats(2), Box(-np.inf, np.inf, (1,))))


class MaskInObservation(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Dict(observation=env.observation_space, action_mask=MultiBinary(7))

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return {"observation": observation, **info}, {}

    def step(self, action):
        observation, *outcome, info = self.env.step(action)
        return {"observation": observation, **info}, *outcome, {}


@pytest.mark.parametrize("wrap", [lambda env: env, MaskInObservation], ids=["info", "observation"])
@on_backends(
    "how", numpy=["train", "own loop", *AutoresetMode], torch=["own loop"], tensorflow=["train"]
)
def test_no_illegal_action_ever(backend, wrap, how):
    def make():
        return wrap(Noise(floats(2), MultiDiscrete([3, 4]), masks=True))

    env = (
        make()
        if isinstance(how, str)
        else VectorWrapper(SyncVectorEnv([make] * 3, autoreset_mode=how))
    )
    agent = make_agent(env, backend, exploration={"epsilon": 0.5}, **QUICK)
    own_loop(agent, env, 120) if how == "own loop" else graphrl.train(agent, env, 120)
    graphrl.evaluate(agent, env, 5)
    assert agent.updates >= 70
    assert stored(agent).outcome.mask[:, 1].mean() == pytest.approx(0.625, abs=0.08)


def test_a_state_without_a_legal_action():
    agent, none = make_agent((floats(), Discrete(2))), {"action_mask": [0, 0]}
    with pytest.raises(DataError, match="no legal action"):
        agent.act(0, info=none)
    with pytest.raises(DataError, match="no legal action"):
        agent.observe(0, 0, 0, 1, False, False, info=none)
    agent.observe(0, 0, 0, 1, False, True, info=none)
    assert stored(agent).outcome.discount.tolist() == [0]


def test_a_forgotten_mask_is_not_taken_for_all_legal():
    agent = make_agent((floats(), Discrete(2)))
    agent.act(0, info={"action_mask": [1, 0]})
    with pytest.raises(DataError, match="info=info"):
        agent.observe(0, 0, 0, 1, False, False)
    with pytest.raises(DataError, match="info=info"):
        agent.act(0, explore=False)


@pytest.mark.parametrize(
    ("reward", "following", "source"), [(np.nan, 0, "reward"), (0, np.nan, "observation")]
)
def test_nan_is_stopped_at_its_source(reward, following, source):
    agent = make_agent((floats(), Discrete(2)))
    agent.observe(0, 0, 1, 0, False, False)
    with pytest.raises(DataError, match=f"{source} holds NaN"):
        agent.observe(0, 0, reward, following, False, False)
    assert (agent.steps, stored(agent).outcome.reward.tolist()) == (1, [1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_diverging_update_is_named_and_undone(backend):
    agent, same = (
        make_agent((floats(), Discrete(2)), backend, value={"penalty": "squared"}) for _ in range(2)
    )
    agent.observe(0, 0, 1e30, 0, True, False)
    with pytest.raises(DivergenceError, match=r"update 1 gave NaN or infinity in .*td_loss"):
        agent.update()
    assert_same_weights(agent, same)


def test_updating_needs_experience():
    with pytest.raises(DataError, match="call observe first"):
        make_agent("CartPole-v1").update()


def test_another_environments_spaces_are_refused():
    with pytest.raises(DataError, match="was built for the observation space"):
        graphrl.train(make_agent("CartPole-v1"), "Acrobot-v1", 1)


def test_weights_among_preprocessors_are_refused():
    with pytest.raises(BuildError, match="would never be trained"):
        make_agent("CartPole-v1", preprocessors=dense(3))


def test_noise_varies_collection_but_not_evaluation(backend):
    agent = make_agent(
        (floats(3), Discrete(5)),
        backend,
        network=dense(8, kind="noisy_dense"),
        warmup_steps=0,
        act_on="backend",
    )
    assert agent.to_spec()["exploration"]["epsilon"]["value"] == 0
    assert len({agent.act(np.ones(3)) for _ in range(40)}) > 1
    assert len({agent.act(np.ones(3), explore=False) for _ in range(40)}) == 1


def test_each_pass_of_an_update_has_its_own_noise():
    seen = []

    class Watch(graphrl.Component, type=None):
        def __call__(self, x):
            seen.append(float(graphrl.ops.stop_gradient(x)[0, 0]))
            return x

    agent = make_agent(
        (floats(), Discrete(2)), network=[{"type": "noisy_dense", "units": 1}, Watch()]
    )
    agent.observe(1, 0, 0, 1, False, False)
    seen.clear()
    agent.update()
    assert len(set(seen)) == 3


def test_epsilon_draws_one_coin_for_each_environment():
    exploration = graphrl.components.EpsilonGreedy(epsilon=0.25)
    test = ComponentTest(exploration, MultiDiscrete([3, 3]), Box(1, 1, (2, 3), bool))
    actions = test(np.full((4000, 2), -1), np.ones((4000, 2, 3), bool))
    assert ((actions[:, 0] >= 0) == (actions[:, 1] >= 0)).all()
    assert np.bincount(actions[:, 0] + 1) / 4000 == pytest.approx([0.75, *[0.25 / 3] * 3], abs=0.02)


def test_an_own_loop_trains_as_train_does():
    def make():
        return gymnasium.wrappers.TransformObservation(
            Counter(5), np.copy, Counter.observation_space
        )

    fields = QUICK | {
        "n_step": 3,
        "preprocessors": [{"type": "frame_stack"}, {"type": "standardize"}],
    }
    by_hand, by_train = make_agent(make(), **fields), make_agent(make(), **fields)
    own_loop(by_hand, make(), 80)
    graphrl.train(by_train, make(), 80)
    assert_same_weights(by_hand, by_train)


@pytest.mark.parametrize("explore", [True, False])
@pytest.mark.parametrize(
    "show", [lambda count: count, lambda count: count[:1]], ids=["array", "view"]
)
def test_an_own_loop_may_use_an_array_that_the_environment_reuses(show, explore):
    env = Counter(3)
    agent, observation = make_agent(env), show(env.reset()[0])
    for _ in range(3):
        action = agent.act(observation, explore)
        following, *outcome, _ = env.step(action)
        agent.observe(observation, action, outcome[0], following := show(following), *outcome[1:])
        observation = following
    assert stored(agent).observation.ravel().tolist() == [0, 1, 2]
    assert stored(agent).outcome.observation.ravel().tolist() == [1, 2, 3]


def test_evaluating_by_hand_leaves_the_collected_episode_alone():
    agent = make_agent(
        (floats(), Discrete(2)), preprocessors=[{"type": "frame_stack", "frames": 2}]
    )
    for observation in (1, 2):
        agent.observe(observation, agent.act(observation), 0, observation + 1, False, False)
        agent.act(9, explore=False)
        agent.reset()
    assert stored(agent).observation.tolist() == [[0, 1], [1, 2]]


def test_statistics_are_gathered_from_steps_that_were_only_observed():
    agent = make_agent((floats(), Discrete(2)), preprocessors=[{"type": "standardize"}])
    for observation in (100, 101, 102):
        agent.observe(observation, 0, 0, observation + 1, False, False)
    assert agent.get_weights()["preprocessors/0/mean"] == 101


@pytest.mark.parametrize("step", ["frame_stack", "flatten"])
def test_small_bytes_are_not_taken_for_pixels_after_preprocessing(step):
    as_bytes, as_floats = (
        make_agent((Box(0, 1, (2, 2), dtype), Discrete(2)), preprocessors=[{"type": step}])
        for dtype in (np.uint8, np.float32)
    )
    np.testing.assert_array_equal(
        as_bytes.q_values(np.ones((2, 2))), as_floats.q_values(np.ones((2, 2)))
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_gradient_of_a_finite_loss_is_not_applied(backend):
    class Root(graphrl.Component, type=None):
        def __call__(self, x):
            return graphrl.ops.sqrt(x * x)

    network = [{"type": "dense", "units": 2}, Root()]
    agent, same = (make_agent((floats(), Discrete(2)), backend, network=network) for _ in range(2))
    agent.observe(0, 0, 1, 0, True, False)
    with pytest.raises(DivergenceError, match="in gradient_norm, weight_norm"):
        agent.update()
    assert_same_weights(agent, same)


def test_an_abandoned_episode_does_not_run_into_the_next():
    agent = make_agent(
        (floats(), Discrete(2)),
        n_step=2,
        discount=1,
        preprocessors=[{"type": "frame_stack", "frames": 2}],
    )
    for observation in (1, 2, 11):
        agent.observe(observation, agent.act(observation), 1, observation + 1, False, False)
    assert stored(agent).observation.tolist() == [[0, 1], [1, 2], [0, 11]]
    assert stored(agent).outcome.reward.tolist() == [2, 1, 1]


def test_greedy_calls_follow_an_episode_and_questions_do_not_move_it():
    agent = make_agent(
        (floats(), Discrete(2)), network=[], preprocessors=[{"type": "frame_stack", "frames": 2}]
    )
    agent.set_weights({"online/head/actions/0/kernel": np.eye(2)})
    assert agent.act(5, explore=False) == 1
    assert agent.q_values(3).tolist() == agent.q_values(3).tolist() == [5, 3]
    assert agent.act(3, explore=False) == 0
    agent.reset()
    assert agent.q_values(4).tolist() == [0, 4]
