"""Wrappers, factories, text in observations, teams in Tuples, and copies in subprocesses."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest

import graphrl
from graphrl import Agent, BuildError, DataError, SpecError
from graphrl.cli import main
from graphrl.runs.metrics import read_metrics
from tests.envs.worlds import Sign, Walk
from tests.runs.test_logs import Kept

SMALL = {"type": "dqn", "network": [16], "warmup_steps": 20, "batch_size": 8}


def agent_for(env=None, spec=SMALL, **run):
    return Agent.from_spec(spec | {"run": run}, env, backend="numpy")


@pytest.mark.parametrize("env", ["CartPole-v1", "graphrl/CartPole-v1", "object", "factory"])
def test_wrappers_hold_in_training_and_evaluation(env):
    sources = {"object": gym.make("CartPole-v1"), "factory": lambda: gym.make("CartPole-v1")}
    wrappers = [
        {"type": "TimeLimit", "max_episode_steps": 3},
        {"type": "tests.envs.worlds.Bonus", "amount": 10},
        {"type": "reshape_observation", "shape": [2, 2]},
        {"type": "gymnasium.wrappers.FrameStackObservation", "stack_size": 3},
    ]
    agent = agent_for(sources.get(env, env), wrappers=wrappers, evaluate_every_steps=15)
    assert agent.codec.observation_space.shape == (3, 2, 2)
    result = graphrl.train(agent, steps=30)
    assert result.returns == [33] * 10
    assert result.evaluation.returns == [33] * 20


def test_a_checkpoint_keeps_its_wrappers_and_a_video_has_them_once(tmp_path):
    wrappers = [{"type": "TimeLimit", "max_episode_steps": 2}, {"type": "Bonus", "amount": 1}]
    wrappers += [{"type": "FrameStackObservation", "stack_size": 2}, "FlattenObservation"]
    agent_for("CartPole-v1", wrappers=wrappers).save(tmp_path / "saved")
    assert graphrl.evaluate(Agent.load(tmp_path / "saved"), episodes=1).returns == [4]
    assert main(["evaluate", str(tmp_path / "saved"), "--video", str(tmp_path / "play.mp4")]) == 0
    assert (tmp_path / "play.mp4").stat().st_size


def test_pettingzoos_wrappers_wrap_a_team():
    utils = pytest.importorskip("pettingzoo.utils")

    class Tipped(utils.BaseParallelWrapper):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, dict.fromkeys(rewards, 100), *rest

    team = {"type": "vdn"}
    agent = agent_for("games/matrix-v0", team, wrappers=["Tipped"])
    assert graphrl.evaluate(agent, episodes=2).returns == [100, 100]
    plain, checked = (
        agent_for("mpe/simple_spread-v4", team, wrappers=x) for x in ([], ["OrderEnforcingWrapper"])
    )
    assert graphrl.evaluate(checked, episodes=1) == graphrl.evaluate(plain, episodes=1)
    with pytest.raises(SpecError, match="for a single environment of Gymnasium's"):
        agent_for("games/matrix-v0", team, wrappers=["FlattenObservation"])


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        ("TimeLimt", r"wrappers\[0\].type: unknown wrapper 'TimeLimt'; did you mean 'TimeLimit'"),
        ("TimeLimit", r"wrappers\[0\]: TimeLimit cannot wrap CartPole-v1 .*max_episode_steps"),
        ({"max_episode_steps": 3}, r"wrappers\[0\].type: must be the name"),
        ({"type": "TransformReward", "func": abs}, "only arguments that JSON can hold"),
        ("builtins.print", "unknown wrapper"),
        ("tests.envs.worlds.Walk", "unknown wrapper"),
        ("this.Wrapper", "import it first"),
    ],
)
def test_only_wrapper_classes_that_are_imported_are_called(wrapper, cause):
    with pytest.raises(SpecError, match=cause):
        agent_for("CartPole-v1", wrappers=[wrapper])
    assert "this" not in sys.modules


def test_two_wrappers_of_one_name_need_their_full_names():
    twins = [type("Twin", (gym.Wrapper,), {"__module__": name}) for name in ("left", "right")]
    with pytest.raises(SpecError, match=r"names both left\.Twin and right\.Twin"):
        agent_for("CartPole-v1", wrappers=["Twin"])
    assert agent_for("CartPole-v1", wrappers=[f"{twins[1].__module__}.Twin"])


def test_text_is_left_out_by_the_preprocessor_that_the_error_suggests(tmp_path):
    with pytest.raises(BuildError, match="'note', a Text space") as refusal:
        agent_for("worlds/Sign-v0")
    suggested = json.loads("{" + str(refusal.value).partition("leave it out with ")[2] + "}")
    agent = agent_for("worlds/Sign-v0", SMALL | suggested | {"optimizer": {"learning_rate": 0.02}})
    graphrl.train(agent, steps=300, out=tmp_path)
    loaded = Agent.load(tmp_path)
    assert graphrl.evaluate(loaded).mean_return == 1
    vector = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Sign] * 5))
    assert graphrl.evaluate(loaded, vector).mean_return == 1
    seen, _ = vector.reset(seed=0)
    assert loaded.act_batch(seen).tolist() == seen["cue"].tolist()


def test_select_gives_the_network_only_its_keys():
    def selecting(*keys):
        return agent_for(Sign(), SMALL | {"preprocessors": [{"type": "select", "keys": keys}]})

    widths = (selecting(*keys).get_weights() for keys in (["cue"], ["noise", "cue"]))
    assert [len(weights["online/network/0/kernel"]) for weights in widths] == [2, 4]
    with pytest.raises(BuildError, match="did you mean 'noise'"):
        selecting("nose")
    with pytest.raises(BuildError, match="cannot take the observation's 'note'"):
        selecting("cue", "note")


def test_a_factory_makes_copies_and_evaluations_and_all_are_closed_once():
    made, closed = [], []

    class Counted(gym.Wrapper):
        def close(self):
            closed.append(self)

    def factory():
        made.append(Counted(gym.make("CartPole-v1")))
        return made[-1]

    run = {"num_envs": 3, "evaluate_every_steps": 30, "wrappers": ["FlattenObservation"]}
    agent, twin = agent_for(factory, **run), agent_for("CartPole-v1", **run)
    assert graphrl.train(agent, steps=60).evaluation == graphrl.train(twin, steps=60).evaluation
    np.testing.assert_equal(agent.get_weights(), twin.get_weights())
    assert agent.to_spec()["run"]["env"] is None
    agent.close()
    assert len(made) == 1 + 3 + 2
    assert sorted(map(id, closed)) == sorted(map(id, made))


def test_factories_that_make_nothing_new_are_refused():
    shared = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="a new environment each time"):
        graphrl.train(agent_for(lambda: shared, evaluate_every_steps=5), steps=10)
    with pytest.raises(DataError, match="stands in several rows"):
        graphrl.train(agent_for(lambda: shared), steps=10, num_envs=2)
    with pytest.raises(TypeError, match="must return an environment, got None"):
        agent_for(lambda: None)


@pytest.mark.filterwarnings("error")
def test_a_team_in_tuples_learns_with_its_masks(tmp_path):
    spec = SMALL | {"type": "vdn", "optimizer": {"learning_rate": 0.02}, "update_every_steps": 2}
    agent = agent_for("worlds/Pair-v0", spec, evaluate_every_steps=600)
    assert graphrl.train(agent, steps=600, out=tmp_path).evaluation.returns == [(1 + 3) / 2] * 20
    assert read_metrics(tmp_path)[-1]["evaluation_success_rate"] == 1
    assert agent.act({"agent_0": 1, "agent_1": 2}, False, info={}) == {"agent_0": 1, "agent_1": 2}


def test_a_team_in_tuples_and_a_lone_agent_name_the_algorithms_that_fit():
    with pytest.raises(DataError, match="use vdn or qmix"):
        graphrl.train(agent_for("worlds/Pair-v0", env_options={"disable_env_checker": True}))
    with pytest.raises(BuildError, match="is for one agent"):
        agent_for("CartPole-v1", {"type": "vdn"})


def children():
    return {child.pid for child in psutil.Process().children()}


def test_subprocesses_make_the_same_run_and_resume_it(tmp_path, capsys):
    run = {"env": "worlds/Walk-v0", "num_envs": 3, "wrappers": [{"type": "Bonus", "amount": 2}]}
    whole, parted = agent_for(**run), agent_for(**run, env_processes=2)
    expected, found, before = Kept(), Kept(), children()
    graphrl.train(whole, steps=180, callbacks=[expected])
    graphrl.train(parted, steps=60, callbacks=[found])
    assert len(pids := {episode.info["pid"] for episode in found.episodes}) == 2
    assert pids == children() - before
    parted.save(tmp_path)
    parted.close()
    assert children() <= before

    # The state goes from processes to processes, and then into a plain list.
    for processes in (1, 0):
        parted = Agent.load(tmp_path, spec=SMALL | {"run": run | {"env_processes": processes}})
        graphrl.train(parted, steps=60, callbacks=[found])
        parted.save(tmp_path)
        parted.close()
    assert "graphrl:" not in capsys.readouterr().err
    assert parted.uses_masks
    np.testing.assert_equal(parted.get_weights(), whole.get_weights())
    assert [(*x[:3], x.info["age"]) for x in found.episodes] == [
        (*x[:3], x.length) for x in expected.episodes
    ]


def test_a_bad_value_in_a_subprocess_is_blamed_on_its_row():
    def refusal(processes):
        agent = agent_for(lambda: Walk("nan"), num_envs=4, env_processes=processes)
        with pytest.raises(DataError) as error:
            graphrl.train(agent, steps=400)
        return str(error.value)

    assert refusal(2) == refusal(0)


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [("raise", KeyError, "no such door"), ("exit", DataError, "status 3")],
)
def test_a_failing_subprocess_ends_the_run_and_leaves_no_process(fault, kind, cause):
    agent, before = agent_for(lambda: Walk(fault), env_processes=1), children()
    with pytest.raises(kind, match=cause):
        graphrl.train(agent, steps=5)
    assert children() <= before


@pytest.mark.parametrize(
    ("module", "kind", "run"),
    [
        ("minigrid", "ppo", {"env": "MiniGrid-Empty-5x5-v0", "wrappers": ["ImgObsWrapper"]}),
        ("lbforaging", "vdn", {"env": "Foraging-5x5-2p-1f-v3", "num_envs": 2, "env_processes": 1}),
    ],
)
def test_minigrid_and_lbforaging_train_from_the_command_line(tmp_path, module, kind, run):
    pytest.importorskip(module)
    soon = {"rollout_steps": 64, "epochs": 1} if kind == "ppo" else {"warmup_steps": 64}
    (tmp_path / "spec.json").write_text(json.dumps({"type": kind, **soon, "run": run}))
    command = (
        f"train spec.json --import {module} --steps 128 --episodes 1 --backend numpy --out run"
    )
    subprocess.run([sys.executable, "-m", "graphrl", *command.split()], cwd=tmp_path, check=True)
    row = read_metrics(tmp_path / "run")[-1]
    assert row["updates"] > 0
    assert 0 <= row["evaluation_return"] <= 1
