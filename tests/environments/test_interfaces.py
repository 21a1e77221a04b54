"""Ids, the ordinary forms of an environment, and errors in one's own."""

import pickle
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import graphrl
from benchmarks.envs import PlainStockControl
from examples.stock_control import StockControl
from graphrl import Variable, graph_fn, ops
from graphrl.components.environments import ENVIRONMENTS, codec_for, make, recipe
from graphrl.spaces import Dict, Discrete, MultiBinary
from tests.environments.examples import Budget, Corridor, Shifts, Twins

TEAMS = [name for name, kind in ENVIRONMENTS.items() if issubclass(kind, graphrl.TeamEnvironment)]


@pytest.mark.filterwarnings("error::UserWarning:gymnasium", "ignore:.*(infinity|symmetric|a spec)")
@pytest.mark.parametrize("source", [*sorted({*ENVIRONMENTS} - {*TEAMS}), Budget, StockControl])
def test_gymnasiums_checker(source):
    env = gymnasium.make(source).unwrapped if isinstance(source, str) else source().as_gymnasium()
    check_env(env)


@pytest.mark.parametrize(
    "environment",
    [
        *map(make, TEAMS),
        make("graphrl/simple_spread-v4", continuous_actions=True),
        Shifts(),
        Twins(),
    ],
    ids=lambda x: type(x).__name__,
)
def test_pettingzoos_checkers(environment, recwarn):
    checks = pytest.importorskip("pettingzoo.test")
    recwarn.clear()
    checks.parallel_api_test(environment.as_pettingzoo(), 50)

    def seeded():  # The checker seeds only the spaces of the agents that are there at the start.
        env = environment.as_pettingzoo()
        for agent in env.possible_agents:
            env.action_space(agent).seed(0)
        return env

    checks.parallel_seed_test(seeded)
    assert not [str(warning.message) for warning in recwarn]


@pytest.mark.parametrize("name", ["graphrl/Breakout-v1", "graphrl/simple_spread-v4"])
def test_a_pickled_copy_goes_on_in_the_same_way(name):
    env = make(name).as_pettingzoo() if name in TEAMS else make(name).as_gymnasium()
    env.reset(seed=1)

    def play(env):
        actions = [dict.fromkeys(env.agents, i % 3) if name in TEAMS else i % 3 for i in range(5)]
        return [[*map(env.step, actions), env.reset()] for _ in range(4)]

    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(play(copy), play(env), exact=True)
    assert not data_equivalence(play(copy), play(copy))


def test_agents_join_and_leave():
    env = Shifts().as_pettingzoo()
    assert list(env.reset()[0]) == env.agents == ["early"]
    assert env.step({"early": 2})[1:3] == ({"late": 1, "early": 3}, {"late": False, "early": False})
    with pytest.raises(graphrl.DataError, match="no action for late"):
        env.step({"early": 1})
    assert env.step({"early": 1, "late": 2})[2] == {"late": False, "early": True}
    assert env.step({"late": 1})[1:3] == ({"late": 4}, {"late": True})
    assert (env.agents, env.state().tolist()) == ([], [3, 3])


def test_actions_are_checked_and_amounts_are_clipped():
    env = Corridor().as_gymnasium()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(5)
    env.reset()
    with pytest.raises(graphrl.DataError, match="outside Discrete"):
        env.step(1)
    env = gymnasium.make("graphrl/Pendulum-v1").unwrapped
    steps = [(env.reset(seed=0), env.step(np.array([torque]))) for torque in (2.0, 9.0)]
    assert data_equivalence(*steps, exact=True)


def test_the_id_of_an_own_component_is_its_type(tmp_path):
    run = {"env": "stock_control", "env_options": {"lead_days": 5}}
    graphrl.Agent.from_spec({"type": "dqn", "run": run}, backend="numpy").save(tmp_path)
    agent = graphrl.Agent.load(tmp_path)
    assert agent.codec.observation_space["goods"].shape == (6,)
    assert graphrl.evaluate(agent, episodes=1).lengths == [91]


def test_ids():
    assert make("CartPole-v1") is None
    environment = make("GRAPHRL/pendulum-V1", g=2, max_episode_steps=-1)
    assert recipe(environment) == ("graphrl/Pendulum-v1", {"g": 2, "max_episode_steps": None})
    assert recipe(Corridor()) == (None, {})
    page = (Path(__file__).parents[2] / "docs" / "environments.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+/[\w-]+)` \|", page, re.M) == list(ENVIRONMENTS)


@pytest.mark.parametrize(("options", "length"), [({}, 200), ({"max_episode_steps": 230}, 230)])
def test_gymnasium_make_sets_the_time_limit(options, length):
    env = gymnasium.make("graphrl/MountainCar-v0", **options)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(length)].index(True) == length - 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("graphrl/GridWorld-v0", {"map": ["S.", "G"]}, "map: needs rows of one length"),
        ("graphrl/GridWorld-v0", {"map": "..G"}, "map: needs a start"),
        ("graphrl/GridWorld-v0", {"map": "S?G"}, r"map: holds '\?'"),
        ("games/matrix-v0", {"payoff": [[1], [2, 3]]}, "payoff: should be a full table"),
        ("graphrl/Recall-v0", {"dealy": 3}, "did you mean 'delay'"),
    ],
)
def test_wrong_options(name, options, message):
    with pytest.raises(graphrl.SpecError, match=message):
        make(name, **options)


def test_the_matrix_game_is_also_a_pettingzoo_class():
    env = pytest.importorskip("graphrl.envs.games").MatrixGame([[1, 2], [3, 4]])
    env.reset()
    assert env.step({"agent_0": 1, "agent_1": 0})[1]["agent_1"] == env.payoff[1, 0] == 3


def test_stock_control_is_the_task_that_it_is_timed_against():
    plays = []
    for env in (StockControl(max_episode_steps=999).as_gymnasium(), PlainStockControl()):
        actions = np.random.default_rng(0).integers(5, size=200)
        plays.append([env.reset(seed=0)[0], *[env.step(action)[:4] for action in actions]])
    graphrl.tree.map_leaves(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), *plays)
    root = Path(__file__).parents[2]
    code = (root / "examples" / "stock_control.py").read_text(encoding="utf-8").partition("\n\n")[2]
    assert code in (root / "docs" / "environments.md").read_text(encoding="utf-8")


def broken(base, **parts):
    parts = {name: graph_fn(x) if callable(x) else x for name, x in parts.items()}
    return type(base)("Broken", (base,), parts | {"__module__": __name__}, type=None)()


def with_variable(self, *spaces):
    self.total = Variable(())


MISTAKES = {
    "reset must return tensors whose first axis has `count` rows, but returns float32[1]": broken(
        Corridor, reset=lambda self, count: ops.zeros((1,))
    ),
    "observe must return float32[B, 1], but returns int64[B]": broken(
        Corridor, observe=lambda self, state: state[:, 0]
    ),
    "but returns action_mask: int64[B, 1], x: int64[B, 1]": broken(
        Corridor, observe=lambda self, state: {"action_mask": state, "x": state}
    ),
    "the observation holds a value outside Discrete(2)": broken(
        Corridor, observation_space=Discrete(2), observe=lambda self, state: state[:, 0] + 2
    ),
    "step must return the state, the reward and `terminated`": broken(
        Corridor, step=lambda self, state, action: (state, 1, False, False)
    ),
    "a state like that of reset (int64[B, 1]), but returns float32[B, 1]": broken(
        Corridor, step=lambda self, state, action: (ops.cast(state, "float32"), 1, False)
    ),
    "a reward of the shape [B], but returns int64[B, 1]": broken(
        Corridor, step=lambda self, state, action: (state, state, False)
    ),
    "as bool[B], but returns bool[B, 1]": broken(
        Corridor, step=lambda self, state, action: (state, 1, state > 0)
    ),
    "makes a float64 tensor": broken(
        Corridor, step=lambda self, state, action: (state, 0.5 * action, False)
    ),
    "NumPy's sin is applied": broken(Corridor, observe=lambda self, state: np.sin(state)),
    "has variables (total)": broken(Corridor, create_variables=with_variable),
    "needs 2 flags, one for each choice": broken(
        Corridor, observation_space=Dict(x=Discrete(2), action_mask=MultiBinary(3))
    ),
    "reset gives a state with no legal action": broken(
        Budget,
        reset=lambda self, count: (
            Budget().reset.__wrapped__(self, count) | {"coins": ops.zeros((count,), "int64")}
        ),
    ),
    "needs an observation_space": broken(graphrl.Environment),
    "needs a method reset": broken(
        graphrl.Environment, observation_space=Discrete(2), action_space=Discrete(2)
    ),
    "both spaces are Dicts with the same agents": broken(Twins, action_space=Dict(a=Discrete(2))),
    "a dict with a reward for each of ['a', 'b']": broken(
        Twins, step=lambda self, state, action: (state, {"a": 1}, False)
    ),
    "present must return bool[B] for each agent": broken(
        Twins, present=lambda self, state: {"a": state > 0, "b": state > 0}
    ),
    "global_state must return one tensor": broken(Twins, global_state=lambda self, x: (x, x)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(graphrl.BuildError, match=re.escape(message)):
        codec_for(MISTAKES[message])


def test_the_wrong_interface_is_named():
    with pytest.raises(graphrl.BuildError, match="use as_pettingzoo"):
        Twins().as_gymnasium()
    with pytest.raises(graphrl.BuildError, match="use as_gymnasium"):
        Corridor().as_pettingzoo()
