"""Inside a graph, an environment gives what a codec makes of its Gymnasium or PettingZoo form."""

import numpy as np
import pytest
from hypothesis import given

import graphrl
from graphrl import ops, spaces, tree
from graphrl.components import environments
from graphrl.components.environments import ENVIRONMENTS, Matrix, Simulation, TwoStep, codec_for
from graphrl.envs.teams import TeamEnv
from graphrl.spaces import Box
from graphrl.spaces.team_codec import TeamCodec
from graphrl.testing import ComponentTest
from tests.environments.examples import Budget, Corridor, Padded, Shifts, Twins
from tests.helpers import observation_spaces


def simulate(environment, count, steps, backend="numpy"):
    """The first observations, then random legal actions [T, B, K] and their results."""

    def act(self, state, observed):
        branches = self.codec.branches
        noise = ops.random_uniform((state.steps.shape[0], branches.width, branches.shape[1]))
        if branches.is_discrete:
            legal = 0 if observed.mask is None else ops.cast(observed.mask, "float32")
            actions = ops.argmax(ops.where(ops.constant(branches.real), legal + noise, -1.0))
        else:
            actions = 2 * noise[..., 0] - 1
        return actions, *self.step(state, actions)

    simulation = Simulation(environment=environment, codec=codec_for(environment))
    state, start = ComponentTest(simulation, method=lambda self: self.start(count))()
    inputs = tree.map_leaves(
        lambda x: Box(x.min().item() + 0, x.max().item() + 0, x.shape[1:], x.dtype), (state, start)
    )
    step = ComponentTest(simulation, *inputs, method=act, backend=backend, seed=1)
    observed, taken = start, []
    for _ in range(steps):
        actions, state, result = step(state, observed)
        observed = result.first
        taken.append((actions, result))
    return start, *tree.stack(taken)


def assert_same(codec, ours, expected):
    def equal(x, y):
        np.testing.assert_allclose(x[None], y, 1e-6, strict=True)

    assert list(tree.keyed_leaves(ours.observation)) == list(
        tree.keyed_leaves(expected.observation)
    )
    tree.map_leaves(equal, ours.observation, expected.observation)
    assert (ours.mask is None) == (expected.mask is None) or isinstance(codec, TeamCodec)
    if ours.mask is not None:
        equal(ours.mask, codec.legal(expected.mask, 1))


@pytest.mark.parametrize(
    "environment",
    [
        Corridor(),
        Padded(),
        Budget(),
        Shifts(),
        Twins(),
        TwoStep(),
        Matrix(payoff=[[1, 2, 3], [4, 5, 6]]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_it_agrees_with_the_codec(environment, backend):
    codec, is_team = codec_for(environment), isinstance(environment, graphrl.TeamEnvironment)
    starts, actions, results = simulate(environment, 4, 24, backend)
    assert [x.dtype for x in results[1:4]] == [np.float32, bool, bool]
    env = environment.as_pettingzoo() if is_team else environment.as_gymnasium()
    env = TeamEnv(env, with_state=codec.state_space is not None) if is_team else env
    observation, info = env.reset()
    start = codec.encode([observation], [info])
    for row in range(4):
        env.reset()
        assert_same(codec, tree.unstack(starts)[row], start)
        for action, result in tree.unstack(
            tree.map_leaves(lambda x, i=row: x[:, i], (actions, results))
        ):
            stepped = env.step(codec.decode_actions(action[None])[0])
            expected = codec.encode_step([stepped])
            following = expected.following
            if following.mask is not None and not following.mask.any(-1).all():
                assert result.terminated
                following = following._replace(mask=codec.branches.real[None])
            assert_same(codec, result.following, following)
            assert result.reward == (sum(stepped[1].values()) / 2 if is_team else stepped[1])
            assert (result.terminated, result.done) == (
                expected.terminated[0],
                bool(expected.ended),
            )
            assert_same(codec, result.first, start if expected.ended else following)
            if expected.ended:
                env.reset()
    assert results.terminated.any()
    assert (results.done & ~results.terminated).any() == bool(environment.max_episode_steps)


@given(observation_spaces, observation_spaces)
def test_a_team_with_any_observation_spaces_agrees_with_the_codec(first, second):
    for space in (spaces.Dict(a=first, b=second), spaces.Dict(a=first, b=first)):
        batch = spaces.sample(space, (1,), np.random.default_rng(0))

        class Still(Twins, type=None):
            observation_space = space

            def observe(self, state, batch=batch):
                return tree.map_leaves(lambda x: ops.constant(x.repeat(len(state), 0)), batch)

        codec = codec_for(Still())
        ours = Simulation(environment=Still(), codec=codec).start(1)[1]
        assert_same(codec, tree.unstack(ours)[0], codec.encode(tree.unstack(batch), [{}]))


def test_a_state_with_no_legal_action_is_terminal_and_allows_all():
    results = simulate(Budget(), 8, 12)[2]
    broke = results.following.observation["coins"][0] == 0
    np.testing.assert_array_equal(results.terminated, broke)
    assert np.unique(results.following.mask[broke], axis=0).tolist() == [[[1, 1, 1], [1, 1, 0]]]


def test_the_time_limit_counts_from_each_rows_own_restart():
    results = simulate(Corridor(max_episode_steps=4), 8, 40)[2]
    for done, terminated in zip(results.done.T, results.terminated.T, strict=True):
        lengths = np.diff([-1, *np.flatnonzero(done)])
        assert set(lengths) <= {3, 4}
        assert terminated[done][lengths == 3].all()
    unlimited = simulate(Corridor(max_episode_steps=None), 8, 40)[2]
    np.testing.assert_array_equal(unlimited.done, unlimited.terminated)


def test_each_restart_draws_a_state_of_its_own(backend):
    results = simulate(environments.Pendulum(max_episode_steps=2), 3, 6, backend)[2]
    assert results.done[:, 0].tolist() == [False, True] * 3
    assert len(np.unique(results.first.observation[results.done], axis=0)) == 9


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_built_in_environment_is_the_same_on_every_backend(name, backend):
    environment = environments.make(name, max_episode_steps=3)
    ours, expected = (simulate(environment, 2, 8, where) for where in (backend, "numpy"))
    tree.map_leaves(
        lambda x, y: np.testing.assert_allclose(x, y, 1e-5, 1e-5, strict=True), ours, expected
    )
    assert ours[2].done.any()


@pytest.mark.parametrize("environment", [Budget(), Shifts(), Twins(), TwoStep()], ids=repr)
def test_the_codec_is_that_of_the_ordinary_form(environment):
    is_team = isinstance(environment, graphrl.TeamEnvironment)
    env = environment.as_pettingzoo() if is_team else environment.as_gymnasium()
    expected = graphrl.Agent.from_spec(
        {"type": "vdn" if is_team else "dqn"}, env, backend="numpy"
    ).codec
    for name in ("observation_space", "action_space", "input_space", "state_space"):
        assert getattr(codec_for(environment), name) == getattr(expected, name)


def test_a_codec_for_other_spaces_is_refused():
    with pytest.raises(graphrl.DataError, match="built for the action space"):
        Simulation(environment=Corridor(), codec=codec_for(Padded()))
