"""Which environment runs, and how it goes on from one call of `train` to the next."""

import copy
import gc
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import Agent, DataError, SpecError
from tests.faults.worlds import DRAWS_ALL, Clock, small_agent, stored_steps
from tests.helpers import Crowd, assert_same_weights


def cartpole(**options):
    return gymnasium.make("CartPole-v1", **options)


def pays_seven():
    return wrappers.TransformReward(cartpole(max_episode_steps=5), lambda reward: 7.0)


@pytest.fixture
def register():
    """Registers an environment for one test."""

    def add(entry_point, **options):
        gymnasium.register("Own-v0", entry_point, **options)
        return "Own-v0"

    yield add
    del gymnasium.registry["Own-v0"]


@pytest.mark.parametrize("given_to", ["from_spec", "train"])
def test_the_users_object_runs_and_is_asked_for_after_a_load(given_to, tmp_path):
    env = pays_seven()
    agent = Agent.from_spec(
        "dqn_cartpole", env if given_to == "from_spec" else None, backend="numpy"
    )
    if given_to == "train":
        graphrl.train(agent, env, 5)
    assert graphrl.train(agent, steps=10).returns == [35, 35]
    assert graphrl.evaluate(agent, episodes=2).returns == [35, 35]
    stock = graphrl.evaluate(agent, "CartPole-v1", 1)
    assert stock.returns == stock.lengths
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    for call in (graphrl.train, graphrl.evaluate):
        with pytest.raises(SpecError, match="pass it again"):
            call(loaded)
    assert graphrl.train(loaded, pays_seven(), 5).returns == [35]


def test_an_id_given_to_train_replaces_the_specs(register):
    agent = small_agent(Clock(3))
    graphrl.train(agent, register(lambda: Clock(4)), 4)
    assert graphrl.evaluate(agent, episodes=1).returns == [4]


def test_evaluation_during_training_never_takes_the_training_environment():
    class Meddler(graphrl.Callback):
        def on_episode_end(self, session, episode):
            graphrl.evaluate(session.agent)

    env = pays_seven()
    agent = small_agent(env, run={"env": "CartPole-v1"})
    for callback in (Meddler(), graphrl.Evaluate(), graphrl.Evaluate(gymnasium.Wrapper(env))):
        with pytest.raises(ValueError, match="needs an environment of its own"):
            graphrl.train(agent, steps=10, callbacks=[callback])
    plain = small_agent(cartpole(max_episode_steps=3), run={"evaluate_every_steps": 5})
    assert set(graphrl.train(plain, steps=10).evaluation.returns) == {3}


def changed(env, **attributes):
    for name, value in attributes.items():
        setattr(env.unwrapped, name, value)
    return env


def recorded(env, folder):
    graphrl.train(small_agent(env), env, 12, out=folder)
    run = Agent.load(folder).spec.run
    return run.env, run.env_options


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: changed(cartpole(), gravity=200), None),
        (lambda: changed(cartpole(), goal=3), None),
        (lambda: changed(gymnasium.make("Acrobot-v1"), LINK_MASS_1=9), None),
        (lambda: wrappers.TimeLimit(cartpole(), 900), None),
        (lambda: cartpole(max_episode_steps=-1), {"max_episode_steps": -1}),
        (lambda: cartpole(sutton_barto_reward=True), {"sutton_barto_reward": True}),
        (lambda: cartpole(render_mode="rgb_array"), {}),
    ],
)
def test_an_object_is_recorded_as_an_id_only_if_that_remakes_it(make, expected, tmp_path):
    name = (env := make()).unwrapped.spec.id
    assert recorded(env, tmp_path) == ((None, {}) if expected is None else (name, expected))


class Market(Clock):
    def __init__(self, prices=None):
        self.length, self.prices = 5, prices

    calls = property(lambda self: [])


@pytest.mark.parametrize("prices", [abs, np.arange(3.0), {"open": {1.0}}])
def test_options_that_json_cannot_hold_leave_no_id(prices, register, tmp_path):
    name = register(Market)
    assert recorded(gymnasium.make(name, prices=prices), tmp_path / "object") == (None, {})
    agent = small_agent(None, run={"env": name, "env_options": {"prices": prices}})
    graphrl.train(agent, steps=5, out=tmp_path / "spec")
    assert Agent.load(tmp_path / "spec").spec.run.env is None


def test_registered_arrays_need_no_options(register, tmp_path):
    name = register(Market, kwargs={"prices": [np.arange(3.0), np.arange(2.0)]})
    assert recorded(gymnasium.make(name), tmp_path) == (name, {})


def test_a_change_after_training_began_drops_the_id(tmp_path):
    agent = small_agent(env := cartpole())
    graphrl.train(agent, env, 5, out=tmp_path)
    graphrl.train(agent, changed(env, gravity=200), 5, out=tmp_path)
    assert Agent.load(tmp_path).spec.run.env is None


def test_a_live_episode_is_not_replayed():
    agent = small_agent(env := Clock(), warmup_steps=10**6)
    for _ in range(20):
        graphrl.train(agent, env, 100)
    assert (env.calls.count("step"), env.calls.count("reset")) == (2000, 1)


def test_environments_from_an_id_live_as_long_as_the_agent(register):
    made = []
    name = register(lambda: made.append(Clock()) or made[-1])
    agent = small_agent(name)
    for _ in range(3):
        graphrl.train(agent, steps=2)
    assert made[-1].calls == ["reset"] + ["step"] * 6
    del agent
    gc.collect()
    assert [env.calls[-1] for env in made] == ["close", "close"]


def test_the_users_object_is_left_as_it_was_and_can_be_copied():
    env = Clock()
    graphrl.train(agent := small_agent(env), env, 3)
    for twin in (copy.copy(env), copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert (twin.step(0)[0], env.time) == (4, 3)
    graphrl.train(agent, env, 1)
    assert env.calls.count("reset") == 1
    del agent
    gc.collect()
    assert "close" not in env.calls
    assert not vars(env).keys() - {"length", "calls", "time", "_np_random", "_np_random_seed"}


def normalised(env):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


SOURCES = {
    "normalised": lambda: normalised(cartpole()),
    "list": lambda: [normalised(cartpole()) for _ in range(3)],
    "native vector": lambda: gymnasium.make_vec("CartPole-v1", 3),
    "wrapped vector": lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([cartpole] * 3)),
    "same step": lambda: VectorWrapper(SyncVectorEnv([cartpole] * 3, autoreset_mode="SameStep")),
    "processes": lambda: AsyncVectorEnv([cartpole] * 2, shared_memory=False),
    "team": lambda: [Crowd(), Crowd()],
}


@pytest.mark.parametrize("name", SOURCES)
@settings(max_examples=2)
@given(st.lists(st.integers(0, 25), max_size=6), st.sampled_from(["dqn", "ppo"]))
def test_any_number_of_calls_end_as_one_call_does(name, calls, kind):
    calls = [25, 1, *calls, 40, 34]
    fields = {"type": "vdn" if name == "team" else kind}

    def run(counts):
        env = SOURCES[name]()
        if fields["type"] == "ppo":
            agent = Agent.from_spec(
                fields | {"rollout_steps": 32, "epochs": 1}, env, backend="numpy"
            )
        else:
            agent = small_agent(env, n_step=2, **fields)
        returns = [x for count in counts for x in graphrl.train(agent, env, count).returns]
        if name == "processes":
            env.close()
        return agent, returns

    (whole, expected), (pieced, returns) = run([sum(calls)]), run(calls)
    assert (pieced.steps, pieced.updates, returns) == (whole.steps, whole.updates, expected)
    assert returns
    assert_same_weights(whole, pieced)


def test_calls_on_copies_from_an_id_add_up():
    whole, pieced = (small_agent("CartPole-v1", run={"num_envs": 7}) for _ in range(2))
    graphrl.train(whole, steps=100)
    for _ in range(20):
        graphrl.train(pieced, steps=5)
    assert whole.steps == pieced.steps == 105
    assert_same_weights(whole, pieced)


class OwnDice(Clock):
    """Its rewards, or only the last of each episode, come from a generator of its own."""

    def __init__(self, sparse):
        super().__init__(10)
        self.sparse, self.dice = sparse, np.random.default_rng(0)

    def step(self, action):
        observation, _, _, is_cut, info = super().step(action)
        reward = self.dice.random() if is_cut or not self.sparse else 0.0
        return observation, reward, False, is_cut, info


@pytest.mark.parametrize("steps", [30, 35])
@pytest.mark.parametrize(
    "make",
    [lambda: wrappers.NormalizeReward(Clock(10)), lambda: OwnDice(False), lambda: OwnDice(True)],
)
def test_a_resume_that_is_not_exact_says_so(make, steps, tmp_path, capsys):
    graphrl.train(agent := small_agent(make()), make(), steps)
    agent.save(tmp_path)
    graphrl.train(Agent.load(tmp_path), make(), 1)
    assert "not exact" in capsys.readouterr().err


def test_a_replay_compares_every_observation(tmp_path, capsys):
    def cued(cue):
        return wrappers.TransformObservation(Clock(), lambda x: x + cue * (x == 2), None)

    graphrl.train(agent := small_agent(cued(0)), cued(0), 5)
    agent.save(tmp_path)
    graphrl.train(Agent.load(tmp_path), cued(1), 1)
    assert "new episodes start" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "Taxi-v4", "graphrl/Recall-v0"])
def test_an_exact_resume_says_nothing(name, tmp_path, capsys):
    agent = small_agent(name, warmup_steps=10**6, run={"num_envs": 2})
    graphrl.train(agent, steps=1110)
    agent.save(tmp_path)
    assert (
        graphrl.train(Agent.load(tmp_path), steps=200).returns
        == graphrl.train(agent, steps=200).returns
    )
    assert not capsys.readouterr().err


PLAYED = {
    "plain": lambda: Clock(50),
    "wrapped": lambda: gymnasium.Wrapper(Clock(50)),
    "vector": lambda: SyncVectorEnv([lambda: Clock(50)] * 2),
    "wrapped vector": lambda: VectorWrapper(SyncVectorEnv([lambda: Clock(50)] * 2)),
    "processes": lambda: AsyncVectorEnv([lambda: Clock(50)] * 2),
}


@pytest.mark.parametrize("player", ["user", "user inside", "evaluate", "another agent", "on_end"])
@pytest.mark.parametrize("name", PLAYED)
def test_playing_in_between_gives_no_false_step(name, player):
    env = PLAYED[name]()
    agent = small_agent(env, **DRAWS_ALL)

    def play(what):
        what.reset()
        for _ in range(3):
            what.step(what.action_space.sample())

    class PlaysAtTheEnd(graphrl.Callback):
        def on_end(self, session):
            play(env)

    graphrl.train(agent, env, 12, callbacks=[PlaysAtTheEnd()] * (player == "on_end"))
    if player == "evaluate":
        graphrl.evaluate(agent, env, 2)
    elif player == "another agent":
        graphrl.train(small_agent(env), env, 4)
    elif player != "on_end":
        play(env if player == "user" else env.unwrapped)
    assert all(after == before + 1 for before, after in stored_steps(agent, env, 8))
    env.close()


def test_an_error_within_a_step_gives_no_false_step_later():
    class FailsOnce(Clock):
        def step(self, action):
            result = super().step(action)
            if self.calls.count("step") == 6 and self.length:
                raise OSError("the simulator is gone")
            return result

    envs = [FailsOnce(), FailsOnce(50)]
    graphrl.train(agent := small_agent(envs, **DRAWS_ALL), envs, 6)
    with pytest.raises(OSError, match="is gone"):
        graphrl.train(agent, envs, 20)
    assert all(after == before + 1 for before, after in stored_steps(agent, envs, 8))


def test_a_reset_that_a_worker_still_owes_is_not_taken_for_a_step():
    env = AsyncVectorEnv([lambda: Clock(3), lambda: Clock(1)], shared_memory=False)
    agent = small_agent(env, **DRAWS_ALL)
    for _ in range(2):
        assert sorted(graphrl.evaluate(agent, env, 2).lengths) == [1, 3]
    assert stored_steps(agent, env, 12) == {(0, 1), (1, 2), (2, 3)}
    env.close()


@pytest.mark.parametrize(
    "make",
    [
        lambda env: [env] * 4,
        lambda env: [gymnasium.Wrapper(env), gymnasium.Wrapper(env)],
        lambda env: SyncVectorEnv([lambda: env] * 2),
        lambda env: VectorWrapper(SyncVectorEnv([lambda: env] * 2)),
        lambda env: [SyncVectorEnv([Clock] * 2), SyncVectorEnv([Clock] * 2)],
        lambda env: [env, SyncVectorEnv([Clock] * 2)],
        lambda env: [],
    ],
)
def test_rows_without_an_environment_of_their_own_are_refused(make):
    agent = small_agent(Clock(3))
    for call in (graphrl.train, graphrl.evaluate):
        with pytest.raises(DataError, match=r"several rows|cannot hold vector|is empty"):
            call(agent, make(Clock(3)), 4)
