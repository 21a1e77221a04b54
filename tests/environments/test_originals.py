"""Each built-in environment beside its original, from the same states, on every backend."""

import collections
import functools
import itertools

import gymnasium
import numpy as np
import pytest

from graphrl import ops, tree
from graphrl.components.environments import Breakout, GridWorld, SimpleSpread, make
from graphrl.components.environments.breakout import Game
from graphrl.components.environments.spread import World
from graphrl.spaces import Discrete, graph_dtype, unbounded
from graphrl.testing import ComponentTest
from tests.environments.helpers import first_states


def stepped(environment, states, actions, backend, state_space=None):
    """The following states, observations, rewards and `terminated`."""

    def step(self, state, action):
        state, reward, terminated = self.step(state, action)
        return state, self.observe(state), reward, terminated

    if state_space is None:
        state_space = tree.map_leaves(lambda x: unbounded(x.shape[1:], x.dtype), states)
    test = ComponentTest(
        environment, state_space, environment.action_space, method=step, backend=backend
    )
    return test(states, actions)


# The bounds of the states to start from, which reach every wall, limit and ending.
CONTROL = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "Acrobot-v1": ([-np.pi, -np.pi, -12, -20], [np.pi, np.pi, 12, 20]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


@functools.cache
def control_steps(name):
    original, rng = gymnasium.make(name).unwrapped, np.random.default_rng(0)
    low, high = CONTROL[name]
    states = rng.uniform(low, high, (1000, len(low))).astype(np.float32)
    original.action_space.seed(0)
    actions, results = np.array([original.action_space.sample() for _ in states]), []
    for state, action in zip(states, actions, strict=True):
        original.reset()
        original.state = state.astype(float)
        results.append(original.step(action)[:3])
    return states, actions, tree.stack(results)


@pytest.mark.parametrize("name", CONTROL)
def test_control(name, backend):
    states, actions, (observations, rewards, terminated) = control_steps(name)
    environment = make(f"graphrl/{name}")
    _, *ours = stepped(environment, states, actions, backend)
    # At Acrobot's top speeds, one step multiplies float32's rounding a thousandfold.
    tolerance = 1e-3 if name == "Acrobot-v1" else 2e-6
    np.testing.assert_allclose(ours[0], observations, tolerance, tolerance, strict=True)
    assert np.median(np.abs(ours[0] - observations).max(1)) < 1e-5
    np.testing.assert_allclose(ours[1], rewards, 1e-5, 1e-5)
    np.testing.assert_array_equal(ours[2], terminated, strict=True)
    assert terminated.any() == (name != "Pendulum-v1")
    if name != "CartPole-v1":
        speeds = slice(-2, None) if name == "Acrobot-v1" else slice(-1, None)
        assert (observations == environment.observation_space.high)[:, speeds].any(0).all()
    if "Mountain" in name:
        assert (observations == np.float32([-1.2, 0])).all(1).any()


@pytest.mark.parametrize("name", CONTROL)
def test_control_has_the_same_spaces_limits_and_starts(name, backend):
    environment, original = make(f"graphrl/{name}"), gymnasium.make(name)
    assert environment.observation_space == original.observation_space
    assert environment.action_space == original.action_space
    assert environment.max_episode_steps == original.spec.max_episode_steps
    original.reset(seed=0)
    starts = np.array([(original.reset(), original.unwrapped.state)[1] for _ in range(2000)])
    ours, shares = first_states(environment, 2000, backend), [0, 0.25, 0.5, 0.75, 1]
    difference = np.quantile(ours, shares, 0) - np.quantile(starts, shares, 0)
    assert (np.abs(difference) <= 0.06 * np.ptp(starts, 0)).all()


def test_cartpole_without_velocities(backend):
    states, actions, (observations, _, _) = control_steps("CartPole-v1")
    ours = stepped(make("graphrl/CartPoleNoVelocity-v0"), states, actions, backend)[1]
    np.testing.assert_allclose(ours, observations[:, [0, 2]], 1e-6, 1e-6)


def as_game(original, action):
    screen = original.state()
    dx, dy = [(-1, -1), (1, -1), (1, 1), (-1, 1)][original.ball_dir]
    (trail,) = np.flatnonzero(screen & [False, False, True, False])
    bricks = sum(2 ** int(i) for i in np.flatnonzero(original.brick_map[1:4]))
    numbers = np.int32([original.pos, original.ball_x, original.ball_y, dx, dy, trail, bricks])
    return Game(*numbers, original.strike, action)


@functools.cache
def breakout_steps():
    """Every place and direction of the ball, with paddles nearby and walls of each density."""
    original = pytest.importorskip("minatar.environments.breakout").Env()
    rng, rows, seen = np.random.default_rng(0), [], collections.Counter()
    for x, y, direction, density in itertools.product(
        range(10), range(9), range(4), (0, 0, 0.05, 0.5, 0.5, 1)
    ):
        original.reset()
        original.ball_x, original.ball_y, original.ball_dir = x, y, direction
        original.pos, original.strike = np.clip(x + rng.integers(-2, 3), 0, 9), rng.random() < 0.3
        original.brick_map *= rng.random((10, 10)) < density
        action = rng.integers(3)
        before = as_game(original, 0)
        reward, terminated = original.act(original.minimal_action_set()[action])
        after = as_game(original, action)
        rows.append((before, action, (after, original.state(), np.float32(reward), terminated)))
        saved = y == 8 and before.dy > 0 and not terminated
        seen.update(
            refill=int(after.bricks > before.bricks),
            passes_through=int(before.touching and after.touching),
            paddle=int(saved and after.paddle == x),
            corner=int(saved and after.paddle != x),
            corner_of_screen=int(y == 0 and before.dx != after.dx and before.dy != after.dy),
            miss=int(terminated),
            brick=reward,
        )
    assert min(seen.values()) > 0, seen
    return tree.stack(rows)


def assert_equal(ours, expected):
    tree.map_leaves(functools.partial(np.testing.assert_array_equal, strict=True), ours, expected)


def test_breakout(backend):
    states, actions, expected = breakout_steps()
    assert_equal(stepped(Breakout(sticky_action_prob=0), states, actions, backend), expected)


def test_breakout_starts_and_sticks_as_the_original_does(backend):
    original = pytest.importorskip("minatar.gym").BaseEnv("breakout", use_minimal_action_set=True)
    assert Breakout().observation_space == original.observation_space
    assert Breakout().action_space == original.action_space
    starts = {}
    for seed in range(10):
        original.reset(seed=seed)
        starts[original.game.env.ball_x] = as_game(original.game.env, 0)
    ours = first_states(Breakout(), 2000, backend)
    assert_equal(ours, tree.stack([starts[x] for x in ours.x]))
    assert np.mean(ours.x == 0) == pytest.approx(0.5, abs=0.04)
    went_left = ours._replace(action=ours.action + 1)
    after = stepped(Breakout(), went_left, ours.action + 2, backend)[0]
    np.testing.assert_array_equal(after.paddle, np.where(after.action == 1, 3, 5))
    assert np.mean(after.action == 1) == pytest.approx(original.game.sticky_action_prob, abs=0.025)


@functools.cache
def spread_steps(**options):
    original = pytest.importorskip("mpe2.simple_spread_v4").parallel_env(**options)
    world, rng, rows = original.unwrapped.world, np.random.default_rng(0), []

    def snapshot():
        parts = [(world.agents, "p_pos"), (world.agents, "p_vel"), (world.landmarks, "p_pos")]
        return World(*(np.float32([getattr(x.state, key) for x in xs]) for xs, key in parts))

    for seed in range(4):
        original.reset(seed=seed)
        for agent in world.agents:  # So close that they collide.
            agent.state.p_pos *= 0.1 * (1 + seed)
            original.action_space(agent.name).seed(int(rng.integers(2**31)))
        while original.agents:
            before, actions = (
                snapshot(),
                {a: original.action_space(a).sample() for a in original.agents},
            )
            observations, rewards, *_ = original.step(actions)
            rows.append((before, actions, (snapshot(), observations, rewards), original.state()))
    return original, tree.stack(rows)


@pytest.mark.parametrize(
    "options", [{}, {"N": 5, "continuous_actions": True, "local_ratio": 0.2}, {"N": 1}], ids=str
)
def test_simple_spread(options, backend):
    original, (states, actions, expected, global_states) = spread_steps(**options)
    environment = SimpleSpread(**options)
    *ours, terminated = stepped(environment, states, actions, backend)
    close = functools.partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5)
    tree.map_leaves(close, tuple(ours), expected)
    close(environment.global_state(ours[0]), global_states)
    assert not terminated.any()
    assert len(terminated) == 4 * environment.max_episode_steps
    assert environment.N == 1 or np.ptp(list(expected[2].values()), 0).any()  # Some collided.
    assert list(environment.action_space) == original.possible_agents
    for agent in original.possible_agents:
        assert environment.observation_space[agent] == original.observation_space(agent)
        assert environment.action_space[agent] == original.action_space(agent)


def test_simple_spread_starts_at_rest_anywhere_in_the_square(backend):
    positions, velocities, landmarks = first_states(SimpleSpread(), 2000, backend)
    places = np.concatenate([positions, landmarks], 1).reshape(2000, -1)
    assert not velocities.any()
    assert np.abs(places).max() <= 1
    np.testing.assert_allclose(places.T @ places / 2000, np.eye(12) / 3, atol=0.03)


LAKE = ["SFFH", "FHFF", "SFFG"]


@pytest.mark.parametrize("slippery", [False, True])
def test_grid_world_without_walls_is_frozen_lake(slippery, backend):
    original = gymnasium.make("FrozenLake-v1", desc=LAKE, is_slippery=slippery).unwrapped
    environment = GridWorld(map=LAKE, slip=2 / 3 * slippery)
    cells = [i for i, cell in enumerate("".join(LAKE)) if cell in "SF"]
    pairs = np.array(list(itertools.product(cells, range(4))))
    states, actions = pairs.repeat(1000, 0).T
    outcomes = stepped(environment, states, actions, backend, Discrete(12))[1:]
    for (cell, action), rows in zip(
        pairs, np.split(np.stack(outcomes, 1), len(pairs)), strict=True
    ):
        expected = collections.Counter()
        for probability, *outcome in original.P[cell][action]:
            expected[tuple(outcome)] += probability
        found = collections.Counter(map(tuple, rows.tolist()))
        assert {x: n / 1000 for x, n in found.items()} == pytest.approx(expected, abs=0.06)
    assert set(first_states(environment, 50, backend)) == {0, 8}


def test_grid_world_has_walls_and_rewards():
    text = """
        S#G
        ..H
    """
    env = GridWorld(map=text, step_reward=-1, hole_reward=-5).as_gymnasium()
    assert env.reset() == (0, {})
    walk = [env.step(action)[:3] for action in (2, 1, 2, 3, 2)]
    assert walk == [(0, -1, False), (3, -1, False), (4, -1, False), (4, -1, False), (5, -5, True)]


def played(environment, actions, backend):
    """Observations, rewards and `terminated`, from the start, for actions [B, T]."""

    def play(self, *actions):
        state = self.reset(tree.leaves(actions)[0].shape[0])
        steps = []
        for action in actions:
            observation = self.observe(state)
            state, reward, terminated = self.step(state, action)
            steps.append((observation, reward, terminated))
        return tree.map_leaves(lambda *x: ops.stack(x, 1), *steps)

    spaces = [environment.action_space] * len(actions)
    return ComponentTest(environment, *spaces, method=play, backend=backend)(*actions)


def test_recall(backend):
    environment = make("graphrl/Recall-v0", cues=3, delay=2)
    seen, rewards, terminated = played(environment, [np.ones(30, int)] * 3, backend)
    assert seen.dtype == graph_dtype(environment.observation_space)
    assert set(seen[:, 0]) == {0, 1, 2}
    assert seen[:, 1:].tolist() == [[3, 4]] * 30
    assert rewards.tolist() == [[0, 0, cue == 1] for cue in seen[:, 0]]
    assert terminated.tolist() == [[False, False, True]] * 30


def test_recall_draws_its_cues_as_stored_runs_did():
    env, rng = gymnasium.make("graphrl/Recall-v0", cues=5), np.random.default_rng(3)
    cues = [env.reset(seed=3)[0]] + [env.reset()[0] for _ in range(50)]
    assert cues == [rng.integers(5) for _ in cues]


def test_matrix(backend):
    payoff = np.arange(24).reshape(2, 3, 4) - 5.5
    joint = {f"agent_{i}": x.ravel() for i, x in enumerate(np.indices(payoff.shape))}
    _, rewards, terminated = played(make("games/matrix-v0", payoff=payoff), [joint], backend)
    np.testing.assert_array_equal(rewards[:, 0], payoff.ravel())
    assert terminated.all()


def test_two_step(backend):
    chosen, ignored, first, second = np.indices((2, 2, 2, 2)).reshape(4, -1)
    actions = [{"agent_0": chosen, "agent_1": ignored}, {"agent_0": first, "agent_1": second}]
    seen, rewards, terminated = played(make("games/two_step-v0"), actions, backend)
    assert seen["agent_1"].argmax(2).tolist() == [[0, 1]] * 8 + [[0, 2]] * 8
    assert rewards.tolist() == [[0, x] for x in [7] * 8 + [0, 1, 1, 8] * 2]
    assert terminated.tolist() == [[False, True]] * 16
