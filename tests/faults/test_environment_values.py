"""Masks, scores, spaces and the ordinary forms that environments give their values in."""

import json
import re
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import graphrl
from graphrl import Agent, DataError, demonstrations
from graphrl.cli import main
from graphrl.demonstrations import Episode
from tests.faults.worlds import DRAWS_ALL, VECTORS, Clock, Samples, small_agent, stored_steps
from tests.helpers import Counter, Noise, floats, make_agent


class OneDoor(Clock):
    """Only the action with the number of the time is legal, and it insists on that."""

    action_space = Discrete(5)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, render_mode=None):
        super().__init__(3)
        self.render_mode = render_mode

    def legal(self):
        return np.arange(5) == self.time

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class ByMethod(OneDoor):
    def action_masks(self):
        return self.legal()


class ByInfo(OneDoor):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.legal()}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.legal()}


@pytest.mark.parametrize(("kind", "mode"), VECTORS)
@pytest.mark.parametrize(
    ("make", "wrap"), [(ByMethod, VectorWrapper), (ByInfo, wrappers.vector.DictInfoToList)]
)
def test_masks_hold_in_any_vector_environment(kind, mode, make, wrap, capsys):
    env = wrap(kind([make] * 2, autoreset_mode=mode))
    agent = small_agent(env, **DRAWS_ALL)
    graphrl.train(agent, env, 14, callbacks=[samples := Samples()])
    assert graphrl.evaluate(agent, env, 2).returns == [3, 3]
    env.close()
    outcome = samples.batches[-1].outcome
    times, masks = outcome.observation[:, 0], outcome.mask[:, 0]
    if (kind, mode.value, make) == (AsyncVectorEnv, "SameStep", ByMethod):
        assert "cannot be called where an episode is cut" in capsys.readouterr().err
        times, masks = times[times < 3], masks[times < 3]
    np.testing.assert_array_equal(masks, np.arange(5) == times[:, None])


def test_masks_hold_in_a_video(tmp_path, monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Door-v0", gymnasium.envs.registration.EnvSpec("Door-v0", ByMethod)
    )
    small_agent("Door-v0").save(tmp_path / "agent")
    main(["evaluate", str(tmp_path / "agent"), "--video", str(tmp_path / "play.mp4")])
    assert (tmp_path / "play.mp4").stat().st_size


def test_recording_keeps_the_masks_though_the_last_step_has_none():
    class Silent(ByInfo):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {} if self.time == 3 else info

    (episode,) = demonstrations.record(lambda time: int(time[0]), Silent(), 1)
    assert np.sum(episode.action_masks, 1).tolist() == [1, 1, 1, 5]


def test_a_wrapped_vector_environment_may_reuse_its_arrays_in_same_step_mode():
    env = VectorWrapper(SyncVectorEnv([lambda: Counter(2)] * 2, autoreset_mode="SameStep"))
    assert stored_steps(small_agent(env, **DRAWS_ALL), env, 8) == {(0, 1), (1, 2)}


def scaled(length=4, **options):
    return wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(Clock(length), **options))


@pytest.mark.parametrize(
    "make", [scaled, lambda: scaled(stats_key="own"), lambda: wrappers.TimeLimit(scaled(9), 4)]
)
def test_the_recorded_return_is_reported(make):
    agent = small_agent(env := make())
    assert graphrl.train(agent, env, 8).returns == graphrl.evaluate(agent, env, 2).returns == [4, 4]


@pytest.mark.parametrize(("kind", "mode"), VECTORS)
@pytest.mark.parametrize("inside", [False, True])
def test_the_recorded_return_of_a_vector_environment_is_reported(kind, mode, inside):
    env = kind([lambda n=n: (scaled if inside else Clock)(n) for n in (2, 5)], autoreset_mode=mode)
    env = env if inside else wrappers.vector.RecordEpisodeStatistics(env)
    env = wrappers.vector.TransformReward(env, lambda rewards: rewards / 10)
    assert set(graphrl.train(small_agent(env), env, 30).returns) == {2, 5}
    env.close()


class Lives(gymnasium.Wrapper):
    """Ends an episode at every second step, but restarts the game only when that is over."""

    is_over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else (self.latest, {})

    def step(self, action):
        self.latest, reward, _, self.is_over, info = self.env.step(action)
        return self.latest, reward, self.latest[0] % 2 == 0, self.is_over, info


def test_a_recorded_game_of_several_lives_has_one_return():
    env = Lives(wrappers.RecordEpisodeStatistics(Clock(6)))
    assert graphrl.train(small_agent(env), env, 12).returns == [6, 6]


class Referee(VectorWrapper):
    """Counts the real steps and the scores of ale-py's games, by their frame numbers."""

    def reset(self, **options):
        observations, info = self.env.reset(**options)
        self.frame, self.steps, self.score, self.scores = info["episode_frame_number"][0], 0, 0, []
        return observations, info

    def step(self, actions):
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self.score += rewards[0]
        is_new = info["episode_frame_number"][0] < self.frame
        self.steps += bool(terminated[0] or not is_new)
        if is_new:
            self.scores, self.score = [*self.scores, self.score], 0
        self.frame = info["episode_frame_number"][0]
        return observations, rewards, terminated, truncated, info


SMALL_FRAMES = {"img_height": 8, "img_width": 8}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_lost_life_loses_no_step_and_ends_no_game(mode):
    pytest.importorskip("ale_py")
    options = {"life_loss_info": True, "reward_clipping": False, "autoreset_mode": mode}
    env = Referee(gymnasium.make_vec("ALE/Breakout-v5", 1, **SMALL_FRAMES, **options))
    agent = small_agent(env, warmup_steps=10**6)
    returns = graphrl.train(agent, env, 700).returns
    assert len(returns) >= 2
    assert (returns, agent.steps) == (env.scores, env.steps)


def test_episodic_life_from_an_id_plays_whole_games():
    pytest.importorskip("ale_py")

    def returns(**options):
        run = {"env": "ALE/Breakout-v5", "env_options": SMALL_FRAMES | options}
        return graphrl.train(small_agent(None, warmup_steps=10**6, run=run), steps=450).returns

    # Both play the same random actions, so the first game is the same.
    whole, by_life = returns(), returns(episodic_life=True)
    assert (by_life[0], len(by_life) <= 3) == (whole[0], True)


def test_stacks_of_frames_are_recognised():
    def stacked():
        return gymnasium.Wrapper(wrappers.FrameStackObservation(Clock(), 2))

    def stacks(source):
        return graphrl.envs.inspect_environment(source, graphrl.envs.Making(), False)[1]

    assert all(
        map(stacks, ["ALE/Pong-v5", stacked, stacked(), [stacked()], SyncVectorEnv([stacked])])
    )
    assert not any(map(stacks, ["CartPole-v1", Clock(), SyncVectorEnv([Clock])]))


@pytest.mark.parametrize(
    "other", [Box(0, 255, (4, 4), np.uint8), Box(0, 255, (4, 4)), Box(0, 1, (4, 4), np.int64)]
)
def test_other_observations_are_refused_with_both_spaces(other):
    own = Box(0, 1, (4, 4))
    agent = small_agent(Noise(own, Discrete(2)))
    with pytest.raises(DataError, match=re.escape(f"{own}, not for {other}")):
        graphrl.evaluate(agent, Noise(other, Discrete(2)))
    graphrl.evaluate(agent, Noise(Box(-1, 2, (4, 4), np.float64), Discrete(2)), 1)


class Pair:
    """The first earns 1 a step. The second earns 0.2, and quits with action 1."""

    def __init__(self, names=("a", "b"), state=None):
        self.possible_agents, self.own_state = list(names), state

    def observation_space(self, agent):
        return Box(0, 1, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        if self.own_state is None:
            raise NotImplementedError
        return self.own_state

    def _observe(self, agents):
        return {agent: np.float32([self.time / 4, len(self.agents) - 1]) for agent in agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self._observe(self.agents), {}

    def step(self, actions):
        self.time, present, weak = self.time + 1, self.agents, self.possible_agents[1]
        left = {x: self.time == 4 or (x == weak and actions[x] == 1) for x in present}
        self.agents = [agent for agent in present if not left[agent]]
        rewards = {agent: 0.2 if agent == weak else 1.0 for agent in present}
        return self._observe(present), rewards, left, dict.fromkeys(present, False), {}


def test_a_team_gains_nothing_by_losing_a_member():
    fields = {"optimizer": {"learning_rate": 0.003}, "target_sync_updates": 20, "warmup_steps": 50}
    agent = make_agent(Pair(), type="vdn", exploration={"epsilon": 0.5}, **fields)
    assert max(graphrl.train(agent, Pair(), 2000).returns) == pytest.approx(4 * 1.2 / 2)
    assert graphrl.evaluate(agent, Pair(), 1).returns == pytest.approx([4 * 1.2 / 2])


def test_pong_from_an_id_shows_real_frames_and_a_blank_one_is_refused():
    pettingzoo = pytest.importorskip("pettingzoo")
    name, options = "butterfly/cooperative_pong-v6", {"render_ratio": 10}
    fields = {"type": "vdn", "warmup_steps": 0, "memory": {"capacity": 8}, "batch_size": 2}
    agent = small_agent(None, run={"env": name, "env_options": options}, **fields)
    graphrl.train(agent, steps=4, callbacks=[samples := Samples()])
    assert samples.batches[0].observation["agents"].any()
    with pytest.raises(DataError, match='render_mode="rgb_array"'):
        graphrl.train(agent, pettingzoo.make("parallel", name, **options), 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pair(state={"map": np.full((2, 2), 255, np.uint8), "turn": 3, "x": (0.5, [1, 2])}),
        lambda: Pair(names=[("red", 0), ("red", 1)]),
        lambda: Pair(names=np.arange(2)),
        lambda: Noise(Dict([((0, "a"), floats(2)), (np.int64(1), Discrete(3))]), Discrete(2)),
        lambda: Noise(Dict({0: Box(0, 255, (6, 6, 3), np.uint8), 1: floats(2)}), Discrete(2)),
        lambda: Noise(Dict({0: floats(2), 1: Discrete(3)}), Dict({0: Discrete(2), 7: Discrete(3)})),
    ],
)
def test_any_keys_and_a_nested_state_train_save_and_load(make, tmp_path):
    agent = small_agent(make(), type="qmix" if isinstance(make(), Pair) else "dqn")
    graphrl.train(agent, make(), 30)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    first, second = (graphrl.train(each, make(), 30) for each in (agent, loaded))
    assert first.updates
    assert (first.returns, first.metrics) == (second.returns, second.metrics)


def test_any_keys_survive_in_the_json_form_of_a_space():
    space = Dict([(3, floats(2)), (("red", 0), Discrete(2)), ("3", Dict({1: Discrete(4)}))])
    text = json.dumps(graphrl.spaces.to_json(space))
    assert list(graphrl.spaces.from_json(json.loads(text)).items()) == list(space.items())


def test_integer_keys_survive_in_a_file_of_demonstrations(tmp_path):
    env = Noise(Dict({0: floats(2), 1: Discrete(3)}), Discrete(2))
    episodes = demonstrations.record(lambda observation: 0, env, 2)
    demonstrations.save(episodes, tmp_path / "shown.npz")
    loaded = demonstrations.load(tmp_path / "shown.npz")
    np.testing.assert_equal(loaded[0].observations, episodes[0].observations)


class Reshaped(Clock):
    """Gives its steps in another form."""

    def __init__(self, reshape):
        super().__init__(3)
        self.reshape = reshape

    def step(self, action):
        return self.reshape(*super().step(action))


@pytest.mark.parametrize("box", [np.atleast_1d, lambda value: [value]])
def test_flags_and_rewards_may_have_one_element(box):
    envs = [
        Reshaped(lambda x, r, _, end, info: (x, box(r), box(end), box(False), info)) for _ in "ab"
    ]
    agent = small_agent(envs, **DRAWS_ALL)
    samples = Samples()
    assert graphrl.train(agent, envs, 12, callbacks=[samples]).returns == [3] * 4
    outcome = samples.batches[-1].outcome
    np.testing.assert_array_equal(outcome.discount == 0, outcome.observation[:, 0] == 3)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: wrappers.TimeLimit(x, 5),
        lambda x: VectorWrapper(SyncVectorEnv([lambda: x])),
    ],
)
def test_a_step_of_four_values_is_named(wrap):
    env = wrap(Reshaped(lambda x, reward, _, end, info: (x, reward, end, info)))
    with pytest.raises(DataError, match="old Gym interface"):
        graphrl.train(small_agent(env), env, 4)


@pytest.mark.parametrize("reset", [lambda: [0.0], lambda seed=None: np.zeros(1)])
def test_an_old_reset_is_named(reset):
    (env := Clock()).reset = reset
    with pytest.raises(DataError, match="old Gym interface"):
        graphrl.train(small_agent(env), env, 4)


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_bad_value_is_placed(vectorised, what):
    def spoil(observation, reward, *rest):
        bad = np.nan if observation[0] == 2 else 1
        return (
            (observation * bad, reward, *rest)
            if what == "observation"
            else (observation, bad, *rest)
        )

    makers = [lambda: Clock(3), lambda: Reshaped(spoil)]
    env = VectorWrapper(SyncVectorEnv(makers)) if vectorised else [make() for make in makers]
    place = rf"after 2 steps of training, step 2 of an episode of environment 1 \(\w+\): {what}"
    with pytest.raises(DataError, match=place):
        graphrl.train(small_agent(env), env, 10)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_a_flag_for_each_step_is_read_by_its_last(form):
    def episode(*flags):
        return Episode([0, 1, 2, 3], [0, 0, 0], [1, 1, 1], form(flags))

    assert episode(False, False, False).terminated is False
    assert episode(False, False, True).terminated is True
    with pytest.raises(DataError, match="true at step 1"):
        episode(False, True, False)
    with pytest.raises(DataError, match="2 flags for 3 rewards"):
        episode(False, False)


@pytest.mark.parametrize(
    "spaces", [{}, {"action_space": '{"type": "Discrete", "n": 2, "start": 0}'}]
)
def test_a_minari_folder_runs_no_code(spaces, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "named_in_metadata", raising=False)
    (tmp_path / "named_in_metadata.py").write_text("from tests.faults.worlds import Clock\n")
    made = gymnasium.envs.registration.EnvSpec("Named-v0", "named_in_metadata:Clock")
    (data := tmp_path / "set" / "data").mkdir(parents=True)
    metadata = {"env_spec": made.to_json(), "data_format": "hdf5", **spaces}
    (data / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(DataError, match="does not state its spaces"):
        make_agent("CartPole-v1", demonstrations={"minari": str(data.parent)})
    assert "named_in_metadata" not in sys.modules
