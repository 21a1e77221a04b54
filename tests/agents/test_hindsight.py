"""The hindsight memory, on small goal environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import BuildError, DataError, SpecError, graph_fn, ops
from graphrl.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import assert_same_weights, dense, f32, floats, make_agent, on_host
from tests.runs.test_checkpoints import state_of
from tests.runs.test_export import runner

HINDSIGHT = {"type": "hindsight", "capacity": 5000}
SMALL = {"memory": HINDSIGHT, "network": dense(4), "batch_size": 8, "warmup_steps": 20}
NEVER = SMALL | {"warmup_steps": 10**6, "discount": 0.5}


def goals(space):
    return Dict(observation=space, achieved_goal=space, desired_goal=space)


class Walk(gymnasium.Env):
    """Each episode counts up from a new hundred. Its goal is `goal` steps on; reaching it pays 1.

    An episode is cut after `length` steps, or falls if `falls`.
    """

    observation_space, action_space = goals(floats(1)), Discrete(2)

    def __init__(self, length=4, start=0, goal=50, stops=False, falls=False):
        self.length, self.start, self.goal = length, start - 100, goal
        self.stops, self.falls = stops, falls

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (achieved_goal == desired_goal)[..., 0]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.stops and bool(np.all(achieved_goal == desired_goal))

    def seen(self):
        place, goal = f32(self.start + self.time), f32(self.start + self.goal)
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}

    def reset(self, seed=None, options=None):
        self.start, self.time = self.start + 100, 0
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        is_there, is_over = self.time == self.goal, self.time == self.length
        terminated = (is_there and self.stops) or (is_over and self.falls)
        return self.seen(), 1.0 * is_there, terminated, is_over, {}


def drawn(agent, shape=(3000,)):
    """Rows of a step's place, its goal, its reward, its discount, and the place that follows."""
    batch, _ = on_host(agent, agent.algorithm.buffer.sample, shape)
    now, (reward, discount, then, _) = batch.observation, batch.outcome
    np.testing.assert_array_equal(now["desired_goal"], then["desired_goal"])
    columns = now["achieved_goal"], now["desired_goal"], reward, discount, then["achieved_goal"]
    return np.stack([x.ravel() for x in columns], 1)


def kinds(rows):
    return set(map(tuple, rows.tolist()))


def test_four_in_five_steps_get_a_goal_of_that_step_or_a_later_one_with_equal_chances():
    graphrl.train(agent := make_agent(env := Walk(), **NEVER), env, 4)
    place, goal, reward, discount, _ = drawn(agent, (40_000,)).T
    for at in range(4):
        shares = [np.mean(goal[place == at] == x) for x in (1, 2, 3, 4, 50)]
        assert shares == pytest.approx([0] * at + [0.8 / (4 - at)] * (4 - at) + [0.2], abs=0.02)
    np.testing.assert_array_equal(reward, goal == place + 1)
    assert set(discount) == {0.5}


@settings(max_examples=8)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(3, 25), st.integers(1, 9))
def test_goals_stay_within_their_episode_as_the_ring_turns(lengths, capacity, steps):
    envs = [Walk(length, 10_000 * row) for row, length in enumerate(lengths)]
    agent = make_agent(envs, **NEVER | {"memory": HINDSIGHT | {"capacity": capacity}})
    for _ in range(4):
        graphrl.train(agent, envs, steps * len(envs))
        pairs = kinds(drawn(agent, (4000,))[:, :2])
        held = {place for place, _ in pairs}
        assert len(held) == min(capacity, agent.steps)
        later = {(x, y + 1) for x in held for y in held if x <= y and x // 100 == y // 100}
        assert pairs == later | {(x, x // 100 * 100 + 50) for x in held}


def test_a_new_goal_decides_where_an_episode_ends_unless_it_fell():
    envs = [Walk(goal=2, stops=True), Walk(2, 1000, stops=True, falls=True)]
    graphrl.train(agent := make_agent(envs, **NEVER), envs, 4)
    assert kinds(drawn(agent)) == {
        (0, 1, 1, 0, 1),
        (0, 2, 0, 0.5, 1),
        (1, 2, 1, 0, 2),
        (1000, 1001, 1, 0, 1001),
        (1000, 1002, 0, 0.5, 1001),
        (1000, 1050, 0, 0.5, 1001),
        (1001, 1002, 1, 0, 1002),
        (1001, 1050, 0, 0, 1002),
    }


def test_an_end_at_the_real_goal_is_no_end_under_another():
    class Back(Walk):
        """Its goal is reached by coming near, but the place that it achieves is another."""

        def compute_terminated(self, achieved_goal, desired_goal, info):
            return bool(desired_goal[0] == 50 and achieved_goal[0] == 1)

    graphrl.train(agent := make_agent(env := Back(1, falls=True), **NEVER), env, 1)
    assert kinds(drawn(agent)) == {(0, 50, 0, 0, 1), (0, 1, 1, 0.5, 1)}


@pytest.mark.parametrize("stops", [False, True])
def test_n_step_returns_keep_the_new_goal_and_preprocess_its_rewards(stops):
    fields = {"n_step": 3, "reward_preprocessors": [{"type": "scale", "factor": 8}]}
    graphrl.train(agent := make_agent(env := Walk(stops=stops), **NEVER | fields), env, 4)
    rows = drawn(agent, (3, 400))
    assert kinds(rows[rows[:, 0] == 0, 1:]) == {
        (1, 8, 0, 1) if stops else (1, 8, 0.125, 3),
        (2, 4, 0, 2) if stops else (2, 4, 0.125, 3),
        (3, 2, 0 if stops else 0.125, 3),
        (4, 0, 0.125, 3),
        (50, 0, 0.125, 3),
    }


def test_preprocessors_get_the_new_goals():
    preprocessors = [
        {"type": "per_key", "streams": {"observation": [{"type": "frame_stack", "frames": 2}]}},
        {"type": "select", "keys": ["observation", "desired_goal"]},
        {"type": "scale", "factor": 10},
    ]
    graphrl.train(agent := make_agent(env := Walk(2), **NEVER, preprocessors=preprocessors), env, 2)
    algorithm = agent.algorithm
    seen = on_host(
        agent, lambda: algorithm.prepared(algorithm.buffer.sample((500,))[0])
    ).observation
    found = kinds(np.concatenate([seen["observation"][..., 0], seen["desired_goal"]], 1))
    assert found == {(0, 0, 10), (0, 0, 20), (0, 0, 500), (0, 10, 20), (0, 10, 500)}


def test_demonstrations_get_new_goals_too():
    fields = {"type": "bc", "network": [], "memory": HINDSIGHT}
    agent = make_agent(Walk(2), **fields, demonstrations={})
    for start in (0, 200):
        agent.add_demonstrations(graphrl.demonstrations.record(agent, Walk(2, start), 2))
        firsts = range(0, start + 200, 100)
        pairs = [(0, 1), (0, 2), (0, 50), (1, 2), (1, 50)]
        assert kinds(drawn(agent)[:, :2]) == {(x + a, x + b) for x in firsts for a, b in pairs}


class Bits(gymnasium.Env):
    """Flip one bit at a time to match the goal (Andrychowicz et al. 2017)."""

    def __init__(self, count=10):
        self.count, self.action_space = count, Discrete(count)
        self.observation_space = Dict(
            achieved_goal=MultiBinary(count), desired_goal=MultiBinary(count)
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.time = self.np_random.integers(2, size=(2, self.count)), 0
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        seen = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        return seen, reward, bool(reward == 0), self.time == self.count, {}


gymnasium.register("tests/Bits-v0", Bits, disable_env_checker=True)


def test_dqn_flips_ten_bits_with_hindsight_and_not_without():
    fields = {"network": dense(128), "batch_size": 64, "discount": 0.9, "target_sync_updates": 40}
    fields |= {"optimizer": {"learning_rate": 0.003}, "exploration": {"epsilon": 0.2}}
    returns = {}
    for kind in ("hindsight", "replay"):
        agent = make_agent("tests/Bits-v0", **fields, memory={"type": kind})
        graphrl.train(agent, steps=4000, num_envs=8)
        returns[kind] = graphrl.evaluate(agent, episodes=50).mean_return
    assert returns["hindsight"] > -6  # Perfect play earns -4.
    assert returns["replay"] < -9


def test_resuming_is_exact_and_finds_the_rules_again(tmp_path):
    fields = SMALL | {"memory": HINDSIGHT | {"capacity": 45}, "n_step": 2, "run": {"num_envs": 2}}
    whole, first = (make_agent("tests/Bits-v0", **fields, update_every_steps=2) for _ in "ab")
    graphrl.train(whole, steps=100)
    graphrl.train(first, steps=54)
    first.save(tmp_path)
    graphrl.train(second := graphrl.Agent.load(tmp_path), steps=46)
    np.testing.assert_equal(state_of(second), state_of(whole))
    assert graphrl.Agent.load(tmp_path).update()["loss"] > 0


def test_a_loaded_agent_says_that_it_needs_its_environment_object_again(tmp_path):
    graphrl.train(agent := make_agent(env := Walk(), **SMALL), env, 30)
    agent.save(tmp_path)
    with pytest.raises(DataError, match="needs an environment, for its compute_reward"):
        (loaded := graphrl.Agent.load(tmp_path)).update()
    graphrl.train(loaded, Walk(), steps=0)
    assert loaded.update()["loss"] > 0


def test_the_rules_are_found_behind_a_vector_environment_in_subprocesses():
    envs = AsyncVectorEnv([Walk], context="fork")
    graphrl.train(agent := make_agent(envs, **NEVER), envs, 2)
    assert (0, 2, 0, 0.5, 1) in kinds(drawn(agent))
    envs.close()


class Point(graphrl.Environment):
    max_episode_steps: int = 5
    observation_space, action_space = goals(floats(2)), Box(-1, 1, (2,))

    @graph_fn
    def reset(self, count):
        place, goal = ops.zeros((count, 2)), ops.random_normal((count, 2))
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}

    @graph_fn
    def step(self, state, action):
        place = state["observation"] + action
        reward = self.compute_reward(place, state["desired_goal"], {})
        return state | {"observation": place, "achieved_goal": place}, reward, reward > 1

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -ops.sum(ops.abs(achieved_goal - desired_goal), -1)


def test_backends_agree_on_an_environment_component(backend):
    agents = [make_agent(Point(), each, **SMALL, type="td3") for each in ("numpy", backend)]
    assert [graphrl.train(agent, steps=40).updates for agent in agents] == [20, 20]
    assert_same_weights(*agents, 1e-4)


def test_the_exported_policy_takes_goals(tmp_path):
    graphrl.train(agent := make_agent(Point(), **SMALL, type="td3"), steps=24)
    inputs = graphrl.export(agent, tmp_path / "policy", "saved_model", batch_size=2)
    seen = {key: inputs[f"observation_{key}"] for key in Point.observation_space}
    found = runner("saved_model", tmp_path / "policy")(inputs)["action"]
    np.testing.assert_allclose(found, agent.act_batch(seen), atol=1e-6)


def test_rounding_at_a_threshold_is_not_taken_for_another_rule():
    class Edge(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return 1.0 * (np.abs(achieved_goal - desired_goal)[..., 0] < 49)

        def step(self, action):  # As if it had come 1e-9 nearer than float32 shows.
            return super().step(action)[0], 1.0, False, True, {}

    assert graphrl.train(make_agent(env := Edge(), **SMALL), env, 24).updates


def changed(**methods):
    return type("Changed", (Walk,), methods)(falls=True)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (changed(compute_reward=None), "needs the environment's method compute_reward"),
        (changed(compute_terminated=None), "needs the environment's method compute_terminated"),
        (changed(compute_reward=lambda *_: 0.0), "must take a batch of goals.* gave the shape"),
        (changed(compute_reward=lambda *given: given[3]["cost"]), "empty info.*KeyError"),
        (TransformReward(Walk(goal=3), lambda x: 2 * x), "paid 2, but compute_reward gives 1"),
    ],
)
def test_an_environment_whose_rules_cannot_be_applied_is_refused(env, message):
    with pytest.raises(DataError, match=message):
        graphrl.train(make_agent(env, **SMALL), env, 30)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"preprocessors": [{"type": "frame_stack"}]}, "cannot replace goals in a history"),
        ({"network": [{"type": "gru", "units": 2}]}, "does not work with a recurrent network"),
        ({"execution": {"samplers": 1}}, "does not work with samplers"),
        ({"reward_preprocessors": [{"type": "standardize"}]}, "that keep statistics"),
        ({"memory_on": "backend"}, "calls the environment's own code"),
    ],
)
def test_a_spec_that_cannot_be_right_is_refused(fields, message):
    with pytest.raises(SpecError, match=message):
        make_agent(Walk(), **SMALL | fields)


def test_observations_without_goals_are_refused():
    with pytest.raises(BuildError, match='needs observations with "achieved_goal"'):
        make_agent("CartPole-v1", **SMALL)
