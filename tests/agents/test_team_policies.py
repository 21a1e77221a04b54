"""IPPO, MAPPO and HAPPO."""

import json
import math
import pickle

import numpy as np
import pytest

import graphrl
from graphrl import Agent, BuildError, DataError, SpecError, graph_fn, ops
from graphrl.components import Assessment, RolloutBatch
from graphrl.distributed.sampler import Job, Sampler
from graphrl.distributed.shard import Store
from graphrl.envs.registrations import Registrations
from graphrl.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from graphrl.testing import ComponentTest
from tests.helpers import Crowd, assert_same_weights, dense, f32, floats, make_agent, records

pytest.importorskip("pettingzoo")

KINDS = ("ippo", "mappo", "happo")
RAW = {"normalize_rewards": False, "normalize_advantages": False, "entropy_bonus": 0}
GRU = {"network": [{"type": "gru", "units": 4}], "sequence_steps": 3}
# Adam would blow rounding errors up wherever a gradient is zero but for them.
SMALL = {"network": dense(4), "rollout_steps": 12, "batch_size": 7, "epochs": 1}
SMALL |= {"optimizer": {"type": "sgd", "learning_rate": 0.05, "max_grad_norm": 1}}
PAIR = Dict(a=floats(1), b=floats(1)), Dict(a=Discrete(2), b=Discrete(2))


class Motley(graphrl.TeamEnvironment):
    """Agents with a continuous, a mixed and a discrete action, two of whom leave on the way.

    An illegal choice, or any push by an agent that has left, costs 1,000.
    """

    max_episode_steps: int | None = 5

    observation_space = Dict(
        car=floats(2),
        crane=Dict(action_mask=MultiBinary(5), load=floats(1)),
        guard=Discrete(6),
    )
    action_space = Dict(
        car=Box(-2, 2, (2,)),
        crane=Dict(gears=MultiDiscrete([2, 3]), lift=Box(0, 1, (1,))),
        guard=Discrete(4, start=1),
    )

    @graph_fn
    def reset(self, count):
        return {"time": ops.zeros((count,), "int64"), "luck": ops.random_uniform((count, 2))}

    @graph_fn
    def observe(self, state):
        banned = 2 + ops.cast(3 * state["luck"][:, :1], "int64")
        crane = {"action_mask": ops.arange(5) != banned, "load": state["luck"][:, 1:]}
        return {"car": state["luck"], "crane": crane, "guard": state["time"]}

    @graph_fn
    def present(self, state):
        time = state["time"]
        return {
            "car": time < 3,
            "crane": (time < 2) | (state["luck"][:, 1] < 0.5),
            "guard": time >= 0,
        }

    @graph_fn
    def global_state(self, state):
        return state["luck"] + ops.cast(state["time"], "float32")[:, None]

    @graph_fn
    def step(self, state, action):
        present, push = self.present(state), action["car"][:, 0]
        is_banned = action["crane"]["gears"][:, 1] == ops.cast(3 * state["luck"][:, 0], "int64")
        is_foul = (present["crane"] & is_banned) | (~present["car"] & (push != 0))
        guard = ops.cast(action["guard"], "float32") - 1000 * ops.cast(is_foul, "float32")
        rewards = {"car": push, "crane": action["crane"]["lift"][:, 0], "guard": guard}
        return state | {"time": state["time"] + 1}, rewards, False


class Batches(graphrl.Callback):
    def __init__(self):
        self.seen = []

    def on_update_start(self, session, batch):
        self.seen.append(batch)


def batches_of(agent, env, steps):
    graphrl.train(agent, env, steps, callbacks=[callback := Batches()])
    return callback.seen


def test_happos_second_agent_allows_for_the_firsts_step(backend):
    # At an observation of 0, only the biases count. With an advantage of 2, a step of this size
    # takes the first agent from 1/2 to 3/4. With M = 3, it takes the second to 1.3 times its start.
    step, start = {"type": "sgd", "learning_rate": math.log(3) / 2}, 0.6583
    fields = RAW | {"network": [], "optimizer": step, "epochs": 2, "random_order": False}
    agent = make_agent(PAIR, backend, type="happo", rollout_steps=1, **fields)
    agent.set_weights({"online/policy/heads/1/output/bias": np.log([1 - start, start])})
    seen, both = {"a": [0], "b": [0]}, dict.fromkeys("ab", True)
    agent.observe(seen, {"a": 1, "b": 1}, {"a": 1, "b": 3}, seen, both, {})
    assert agent.update()["policy_loss"] == pytest.approx(-3.6)
    after = agent.action_probabilities(seen)
    assert [after["a"][1] / 0.5, after["b"][1] / start] == pytest.approx([1.5, 1.3], abs=1e-3)
    assert agent.updates == 4


def test_each_of_happos_agents_has_one_turn_in_a_random_order():
    agent = make_agent(env := Crowd(), type="happo", **SMALL | {"rollout_steps": 5})
    orders = set()
    for _ in range(12):
        turns = [batch.assessment for batch in batches_of(agent, env, 5)]
        assert [turn.is_last[0] for turn in turns] == [False, False, True]
        orders.add(order := tuple(turn.agent[0] for turn in turns))
        assert sorted(order) == [0, 1, 2]
        # The third is absent from the first three steps, so its turn leaves their M as it is.
        if (place := order.index(2)) < 2:
            then, now = (turn.advantage[:, 0] for turn in turns[place : place + 2])
            assert (then == now).tolist() == [True, True, True, False, False]
    assert len(orders) > 2


@pytest.mark.parametrize("kind", ["ippo", "mappo"])
def test_absent_agents_are_left_out_of_every_mean(backend, kind):
    test = ComponentTest(graphrl.Algorithm.from_spec({"type": kind}), *PAIR, backend=backend)
    test.set_weights({path: 0 * x for path, x in test.get_weights().items() if "online" in path})
    # The policies are uniform, so the ratios are 2, 1 and 1/2, and the values are 0.
    before = Assessment(
        log_prob=[np.log([1 / 4, 1 / 2]), [0, -1e6]],
        value=[[0, 0], [0, 0]],
        advantage=[[3, -1], [4, 99]],
        value_target=[[1, 2], [4, 99]],
    )
    observation = {"agents": np.zeros((2, 2, 1)), "alive": [[True, True], [True, False]]}
    observation |= {"cut_off": np.zeros((2, 2), bool)} if kind == "ippo" else {}
    loss, values = test(RolloutBatch(observation, [[1, 0], [0, 0]], before))
    assert values["policy_loss"] == pytest.approx(-(1.2 * 3 - 1 + 0.5 * 4) / 3)
    assert values["value_loss"] == pytest.approx((1 + 4 + 16) / 3)
    assert values["clip_fraction"] == pytest.approx(1 / 3)
    assert loss == pytest.approx(-4.6 / 3 + 0.5 * 7 - 0.01 * math.log(2))


# In `Crowd`, agents earn 1, 2 and 3. The critics say 10, 20 and 30, and the discount is 1/2.
TARGETS = {
    "own returns": (
        {"type": "ippo", "advantages": {"decay": 1}},
        [[2.25, 2.5, 3, 4, 6], [3, 2], [12, 18]],
    ),
    "the team's next step": (
        {"type": "ippo", "reward": "team", "advantages": {"decay": 0}},
        [[6, 6, 16 / 3, 19 / 3, 19 / 3], [11, 6], [49 / 3, 49 / 3]],
    ),
    "the team's returns": (
        {"type": "mappo", "advantages": {"decay": 1}},
        [[103 / 48, 55 / 24, 31 / 12, 4.5, 19 / 3], [103 / 48, 55 / 24], [4.5, 19 / 3]],
    ),
}


@pytest.mark.parametrize("case", TARGETS)
def test_value_targets_of_agents_that_leave_and_join(case):
    fields, expected = TARGETS[case]
    common = RAW | {"network": [], "discount": 0.5, "rollout_steps": 5, "epochs": 1}
    agent = make_agent(Crowd(), share_parameters=False, **common | fields)
    for path, x in agent.get_weights().items():
        if "value_outputs" in path:
            agent.set_weights({path: 0 * x + ("bias" in path) * 10 * (1 + int(path.split("/")[2]))})
    (batch,) = batches_of(agent, Crowd(), 5)
    before, alive = batch.assessment, batch.observation["alive"]
    for column, targets in enumerate(expected):
        assert before.value_target[alive[:, column], column] == pytest.approx(targets)
    assert before.advantage == pytest.approx(alive * (before.value_target - before.value))
    targets, values = before.value_target[alive], before.value[alive]
    explained = 1 - np.var(targets - values) / np.var(targets)
    assert agent.learner.metrics["explained_variance"] == pytest.approx(explained, abs=1e-4)


def test_advantages_are_normalised_over_the_steps_that_each_agent_took():
    agent = make_agent(Crowd(), type="ippo", rollout_steps=20, epochs=1)
    (batch,) = batches_of(agent, Crowd(), 20)
    for advantage, alive in zip(
        batch.assessment.advantage.T, batch.observation["alive"].T, strict=True
    ):
        assert [advantage[alive].mean(), advantage[alive].std()] == pytest.approx([0, 1], abs=1e-5)


def test_what_each_critic_sees():
    seen, _ = Crowd().reset(seed=0)
    moved = seen | {"first": [5, 5]}
    independent = make_agent(Crowd(), type="ippo")
    one, other = independent.state_value(seen), independent.state_value(moved)
    assert (one["first"] != other["first"], one["second"] == other["second"]) == (True, True)
    central = make_agent(Crowd(), type="mappo")
    assert central.state_value(seen, [0, 1]) == central.state_value(moved, [0, 1])
    assert central.state_value(seen, [0, 1]) != central.state_value(seen, [3, 1])
    with pytest.raises(DataError, match="pass state="):
        central.state_value(seen)
    joined = make_agent(Crowd(has_state=False), type="mappo")
    assert joined.state_value(seen)["second"] != joined.state_value(moved)["second"]


class Signals(graphrl.TeamEnvironment):
    """One step. One agent sees a coin and should name it; the other should push as far as it says.

    In a `duel`, each pays what the other earns, so the team's reward is always zero.
    """

    duel: bool = False

    observation_space = Dict(caller=Discrete(2), pusher=floats(1))
    action_space = Dict(caller=Discrete(2), pusher=Box(0, 2, (1,)))

    @graph_fn
    def reset(self, count):
        return ops.random_uniform((count, 2))

    @graph_fn
    def observe(self, state):
        return {"caller": state[:, 0] > 0.5, "pusher": state[:, 1:]}

    @graph_fn
    def step(self, state, action):
        call = ops.cast((action["caller"] == 1) == (state[:, 0] > 0.5), "float32")
        push = -ops.abs(action["pusher"][:, 0] - 2 * state[:, 1])
        duel = {"caller": call - push, "pusher": push - call}
        return state, duel if self.duel else call + push, True


@pytest.mark.parametrize("kind", KINDS)
def test_learning_a_discrete_and_a_continuous_task(kind):
    env = Signals(duel=kind == "ippo")
    falling = {"learning_rate": {"type": "linear", "start": 0.03, "end": 0, "steps": 5120}}
    fields = {"network": [16], "rollout_steps": 256, "epochs": 4, "optimizer": falling}
    agent = make_agent(env, type=kind, **fields)
    graphrl.train(agent, env, 5120, num_envs=256)
    places = np.linspace(0.1, 0.9, 8)
    actions = agent.act_batch([{"caller": i % 2, "pusher": [x]} for i, x in enumerate(places)])
    assert [action["caller"] for action in actions] == [0, 1] * 4
    # The best constant push is off by 0.46.
    assert np.abs([action["pusher"][0] for action in actions] - 2 * places).mean() < 0.2


@pytest.mark.parametrize(
    ("kind", "share"), [("ippo", False), ("mappo", True), ("happo", False), ("happo", True)]
)
def test_any_agents_train_legally_and_resume_exactly(kind, share, tmp_path):
    fields = SMALL | GRU | {"type": kind, "share_parameters": share, "optimizer": {}}
    whole, first = (make_agent(Motley(), **fields) for _ in range(2))
    start = whole.get_weights()
    returns = graphrl.train(whole, Motley(), 48, num_envs=2).returns
    assert min(returns) > -100
    assert all(
        (x != start[path]).any() for path, x in whole.get_weights().items() if "kernel" in path
    )
    earlier = graphrl.train(first, Motley(), 18, num_envs=2).returns
    first.save(tmp_path)
    second = Agent.load(tmp_path)
    assert earlier + graphrl.train(second, Motley(), 30, num_envs=2).returns == returns
    assert_same_weights(whole, second)


def test_a_component_and_its_pettingzoo_form_store_the_same_steps():
    class Fixed(Motley):
        @graph_fn
        def reset(self, count):
            return super().reset(count) | {"luck": ops.zeros((count, 2)) + 0.7}

    stored = []
    for env in (Fixed(), Fixed().as_pettingzoo()):
        agent = make_agent(env, type="ippo", **SMALL)
        graphrl.train(agent, env, 10)
        stored.append(graphrl.tree.keyed_leaves(records(agent)))
    assert stored[0]["reward"].shape == (10, 3)
    assert "mask" in stored[0]
    for key, values in stored[0].items():
        np.testing.assert_allclose(stored[1][key], values, atol=1e-6, err_msg=key)


def test_own_rewards_come_through_subprocesses():
    agent = make_agent(Crowd, type="ippo", run={"env_processes": 1})
    graphrl.train(agent, steps=5)
    agent.close()
    assert records(agent).reward.T.tolist() == [[1] * 5, [2, 2, 0, 0, 0], [0, 0, 0, 3, 3]]


@pytest.mark.parametrize(
    ("kind", "env", "fields"),
    [
        (
            "ippo",
            "graphrl/simple_spread-v4",
            {"run": {"env_options": {"continuous_actions": True}}, "batch_size": 12},
        ),
        ("happo", Motley(), {}),
    ],
)
def test_the_compiled_loop_agrees_with_single_steps(kind, env, fields):
    pytest.importorskip("tensorflow")
    agents = [make_agent(env, x, type=kind, **SMALL | fields) for x in ("numpy", "tensorflow")]
    single, compiled = (graphrl.train(agent, steps=51, num_envs=3) for agent in agents)
    assert "loop" in agents[1].graph.entry_points
    assert compiled.updates == single.updates > 0
    assert compiled.metrics == pytest.approx(single.metrics, rel=1e-3, abs=1e-5)
    assert_same_weights(*agents, 1e-4)


@pytest.mark.parametrize("kind", ["mappo", "happo"])
def test_replicas_make_the_same_update(kind):
    agents = [
        make_agent(Motley(), type=kind, **SMALL | {"batch_size": 6}, execution={"replicas": count})
        for count in (1, 2)
    ]
    for agent in agents:
        graphrl.train(agent, steps=24)
    assert_same_weights(*agents, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_samplers_fragment_is_learned_from(kind):
    """With the learner's own weights there is no lag, so V-trace gives the whole returns."""
    learners = []
    for advantages in ({"decay": 1}, {"type": "vtrace"}):
        agent = make_agent(Crowd(), type=kind, advantages=advantages, **SMALL | GRU)
        job = Job(
            agent.spec.clone(), agent.codec, "numpy", Crowd, 2, Registrations.of(Crowd, []), 1, True
        )
        report, fragment = pickle.loads(
            pickle.dumps(Sampler(job).sample(agent.get_weights(), 0, 0, 12))
        )
        store = Store(agent.executor, agent.algorithm.steps_memory, agent.placement.keep_masks)
        store.add(0, fragment)
        agent.executor.host.steps += report.steps
        metrics = agent.update_if_due()
        # Its states and masks have arrived, or the first ratios would not be 1.
        assert metrics["approx_kl"] == pytest.approx(0, abs=1e-6)
        assert metrics["gradient_norm"] > 0
        learners.append(agent)
    assert fragment.records.extras["log_prob"].shape == (12, 3)
    assert_same_weights(*learners, 1e-5)


def test_in_an_own_loop_a_recurrent_critic_starts_from_the_real_state():
    by_train, agent = (make_agent(Crowd(), type="mappo", **GRU) for _ in range(2))
    graphrl.train(by_train, Crowd(), 3)
    seen, info = (env := Crowd()).reset(seed=0)
    for _ in range(3):
        actions, state = agent.act(seen, info=info), env.state()
        following, rewards, *ends, info = env.step(actions)
        agent.observe(
            seen, actions, rewards, following, *ends, info=info, states=(state, env.state())
        )
        seen = following
    (key,) = (key for key in records(agent).extras if "value_network" in key)
    np.testing.assert_allclose(records(agent).extras[key], records(by_train).extras[key], atol=1e-6)


def test_an_own_loop_with_mixed_actions_needs_no_state_for_ippo():
    env = Motley().as_pettingzoo()
    agent = make_agent(env, type="ippo", shared_value=True, **SMALL | {"rollout_steps": 5})
    seen, _ = env.reset(seed=0)
    chances = agent.action_probabilities(seen)
    assert {name: x.shape for name, x in chances.items()} == {"crane": (2, 3), "guard": (4,)}
    assert (chances["crane"][1] > 0).tolist() == seen["crane"]["action_mask"][2:].tolist()
    while env.agents:
        actions = agent.act(seen)
        assert list(actions) == env.agents
        assert all(env.action_space(name).contains(x) for name, x in actions.items())
        following, rewards, terminated, truncated, _ = env.step(actions)
        agent.observe(seen, actions, rewards, following, terminated, truncated)
        seen = following
    assert agent.update_if_due()["gradient_norm"] > 0


@pytest.mark.parametrize(
    ("kind", "env", "form"),
    [
        ("ippo", Motley(), "saved_model"),
        ("mappo", None, "saved_model"),
        ("happo", Motley(), "onnx"),
    ],
)
def test_the_exported_team_acts_as_the_agent_does(kind, env, form, tmp_path):
    from tests.runs.test_export import runner

    env = env or graphrl.components.environments.SimpleSpread(continuous_actions=True)
    agent = make_agent(env, type=kind, **SMALL)
    graphrl.train(agent, env, 12)
    inputs = graphrl.export(agent, tmp_path / "policy", form)
    observations = [env.as_pettingzoo().reset(seed=seed)[0] for seed in range(4)]
    seen = agent.codec.encode(observations, [{}] * 4)
    given = {f"observation_{key}": x for key, x in seen.observation.items()} | {
        "action_mask": seen.mask
    }
    outputs = runner(form, tmp_path / "policy")({name: given[name] for name in inputs})
    expected = graphrl.tree.stack(agent.act_batch(observations))
    if kind == "mappo":
        named = {"action": np.stack(list(expected.values()), 1)}
    else:
        leaves = graphrl.tree.keyed_leaves({"action": expected})
        named = {key.replace("/", "_"): x for key, x in leaves.items()}
    assert outputs.keys() == named.keys()
    for name, x in named.items():
        np.testing.assert_allclose(outputs[name], x, atol=1e-5)


def test_pictures_without_a_global_state():
    spaces = Dict(dict.fromkeys("ab", Box(0, 255, (6, 6, 3), np.uint8))), PAIR[1]
    agent = make_agent(spaces, type="mappo", rollout_steps=1, epochs=1)
    seen = dict.fromkeys("ab", np.full((6, 6, 3), 200, np.uint8))
    agent.observe(seen, agent.act(seen), dict(zip("ab", f32(1, 2), strict=True)), seen, {}, {})
    assert agent.update()["gradient_norm"] > 0
    assert agent.get_weights()["online/value_network/network/0/kernel"].shape == (3, 3, 6, 16)


def test_what_does_not_fit_is_explained():
    with pytest.raises(BuildError, match=r"qmix needs a Discrete .* Box.* use ippo"):
        make_agent(Motley(), type="qmix")
    with pytest.raises(SpecError, match="shared_value"):
        make_agent(Motley(), type="mappo", shared_value=True)


class Relay:
    """Both see the time and earn 1 a step. `early` goes after two steps, `late` after four."""

    possible_agents = ["early", "late"]

    def __init__(self, is_cut_off=True, rejoins=False):
        self.is_cut_off, self.rejoins = is_cut_off, rejoins

    def observation_space(self, agent):
        return floats(1)

    def action_space(self, agent):
        return Discrete(2)

    def close(self):
        pass

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, self.possible_agents
        return dict.fromkeys(self.agents, f32(0)), {}

    def step(self, actions):
        self.time += 1
        present = self.possible_agents if self.rejoins and self.time == 3 else self.agents
        goes = {agent: self.time == 4 or (agent, self.time) == ("early", 2) for agent in present}
        truncated = {agent: goes[agent] and self.time == 2 and self.is_cut_off for agent in present}
        terminated = {agent: goes[agent] and not truncated[agent] for agent in present}
        self.agents = [agent for agent in present if not goes[agent]]
        seen, rewards = dict.fromkeys(present, f32(self.time)), dict.fromkeys(actions, 1)
        return seen, rewards, terminated, truncated, {}


@pytest.mark.parametrize("advantages", [{"decay": 1}, {"type": "vtrace"}], ids=["gae", "vtrace"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # The critic says 10 times the time, and the discount is 1/2: 1 + 20 / 2, and 1 + 11 / 2.
        ({}, [6.5, 11]),
        ({"rejoins": True}, [6.5, 11, 1]),
        ({"is_cut_off": False}, [1.5, 1]),
    ],
)
def test_an_agent_that_is_cut_off_alone_bootstraps(options, expected, advantages):
    fields = RAW | {"network": [], "discount": 0.5, "rollout_steps": 4, "epochs": 1}
    env = Relay(**options)
    agent = make_agent(env, type="ippo", share_parameters=False, advantages=advantages, **fields)
    agent.set_weights({f"online/value_outputs/{i}/kernel": [[10]] for i in (0, 1)})
    (batch,) = batches_of(agent, env, 4)
    targets, alive = batch.assessment.value_target, batch.observation["alive"]
    assert targets[alive[:, 0], 0] == pytest.approx(expected)
    assert targets[:, 1] == pytest.approx([1.875, 1.75, 1.5, 1])


def test_in_an_evaluation_a_recurrent_critic_remembers_the_earlier_states():
    fields = GRU | {"type": "mappo", "rollout_steps": 3, "sequence_steps": 1, "epochs": 1}
    agent, trained = (make_agent(Crowd(), **fields) for _ in range(2))
    (batch,) = batches_of(trained, Crowd(), 3)
    seen, info = Crowd().reset(seed=0)
    for time, in_training in enumerate(batch.assessment.value[:, 0]):
        assert agent.state_value(seen, [time, 1])["first"] == pytest.approx(in_training, abs=1e-6)
        agent.act(seen, explore=False, info=info, state=[time, 1])
    agent.act(seen, explore=False, info=info)
    with pytest.raises(DataError, match="pass state= to each act"):
        agent.state_value(seen, [0, 1])
    agent.reset()
    assert agent.state_value(seen, [0, 1])["first"] == pytest.approx(batch.assessment.value[0, 0])


class Toll(graphrl.TeamEnvironment):
    """One agent pays the other 1, 2 and 3 in an episode's three steps."""

    max_episode_steps: int | None = 3

    observation_space, action_space = PAIR

    @graph_fn
    def reset(self, count):
        return ops.zeros((count, 1))

    @graph_fn
    def observe(self, state):
        return {"a": state, "b": state}

    @graph_fn
    def step(self, state, action):
        return state + 1, {"a": state[:, 0] + 1, "b": -1 - state[:, 0]}, False


@pytest.mark.parametrize("form", ["pettingzoo", "numpy", "tensorflow"])
def test_each_agents_own_return_is_reported_in_a_zero_sum_game(form, tmp_path):
    backend = "numpy" if form == "pettingzoo" else pytest.importorskip(form).__name__
    env = Toll().as_pettingzoo if form == "pettingzoo" else Toll()
    agent = make_agent(env, type="ippo", network=[], rollout_steps=16, epochs=1)
    graphrl.train(agent, env, 2, num_envs=2)  # Both calls stop within the first episodes.
    agent.save(tmp_path / "saved")
    agent, evaluation = Agent.load(tmp_path / "saved", backend), graphrl.Evaluate(episodes=2)
    graphrl.train(agent, env, 2, num_envs=2)
    result = graphrl.train(agent, env, 8, num_envs=2, out=tmp_path / "run", callbacks=[evaluation])
    assert ("loop" in agent.graph.entry_points) == (form == "tensorflow")
    assert result.evaluation.agent_returns == {"a": [6, 6], "b": [-6, -6]}
    row = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    for name in ("episode_return", "evaluation_return"):
        assert [row[name], row[f"{name}/a"], row[f"{name}/b"]] == [0, 6, -6]
