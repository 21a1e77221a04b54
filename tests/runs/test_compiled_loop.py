"""Training on environment components: compiled on TensorFlow, and step by step elsewhere."""

import math
import os
import signal
import threading
import time

import numpy as np
import pytest

import graphrl
from graphrl import Agent, DataError, DivergenceError, Environment, graph_fn, ops
from graphrl.components.environments.control import CartPole
from graphrl.runs.metrics import read_metrics
from graphrl.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import assert_same_weights, dense, make_agent, memory_size, records, stored

pytest.importorskip("tensorflow")

SMALL = {"network": dense(8), "batch_size": 4, "warmup_steps": 30, "target_sync_updates": 7}
GRU = {"network": [{"type": "gru", "units": 4}], "sequence_steps": 3}
CASES = {
    "dqn with all options": (
        "graphrl/CartPole-v1",
        SMALL
        | {
            "network": dense(8, kind="noisy_dense"),
            "exploration": {"epsilon": {"type": "linear", "start": 1, "end": 0, "steps": 60}},
            "preprocessors": [{"type": "frame_stack", "frames": 2}, {"type": "standardize"}],
            "value": {"type": "iqn", "quantiles": 3, "acting_quantiles": 3, "cosines": 4},
            "memory": {"type": "prioritized", "capacity": 40},
            "n_step": 3,
            "dueling": True,
            "update_every_steps": 1,
            "warmup_steps": 91,
        },
    ),
    "recurrent dqn": ("graphrl/Recall-v0", SMALL | GRU | {"burn_in_steps": 1}),
    "ppo": (
        "graphrl/Pendulum-v1",
        {"type": "ppo", "network": dense(8), "rollout_steps": 22, "batch_size": 12, "epochs": 2}
        | {"normalize_rewards": True},
    ),
    "recurrent ppo": (
        "graphrl/Recall-v0",
        GRU | {"type": "ppo", "rollout_steps": 22, "batch_size": 4, "epochs": 2},
    ),
    "sac": ("graphrl/Pendulum-v1", SMALL | {"type": "sac", "update_every_steps": 4}),
    "qmix": ("graphrl/simple_spread-v4", SMALL | {"type": "qmix", "n_step": 2}),
    "pqn on pixels": (
        "graphrl/Breakout-v1",
        {"type": "pqn", "rollout_steps": 22, "batch_size": 12, "epochs": 2}
        | {"network": [{"type": "conv2d", "filters": 2, "stride": 2}]},
    ),
}
# Adam would blow rounding errors up wherever a gradient is zero but for them.
SGD = {"optimizer": {"type": "sgd", "learning_rate": 0.01, "max_grad_norm": 1}}


def is_compiled(agent):
    return "loop" in agent.graph.entry_points


@pytest.mark.parametrize("name", CASES)
def test_the_compiled_loop_agrees_with_single_steps_after_20_updates(name):
    env, fields = CASES[name]
    fields = fields if name in ("ppo", "sac") else fields | SGD
    agents = [make_agent(env, backend, **fields) for backend in ("numpy", "tensorflow")]
    single, compiled = (graphrl.train(agent, steps=111, num_envs=3) for agent in agents)
    assert list(map(is_compiled, agents)) == [False, True]
    assert (compiled.steps, compiled.updates) == (single.steps, single.updates) == (111, 20)
    assert compiled.returns == pytest.approx(single.returns, rel=1e-4)
    assert compiled.metrics == pytest.approx(single.metrics, rel=1e-3, abs=1e-5)
    ours, theirs = (agent.get_weights() for agent in agents)
    for path, value in ours.items():
        np.testing.assert_allclose(theirs[path], value, rtol=1e-5, atol=1e-4, err_msg=path)


class Counting(Environment):
    """Counts its steps. Rows of even number end after 2, and the others are cut after 3.

    Only the action that equals the count's parity is legal; any other costs 1,000.
    """

    max_episode_steps: int | None = 3
    pay: float = 1.0
    spoils_at: int = -1

    observation_space = property(lambda _: Dict(count=Box(0, 9, (2,)), action_mask=MultiBinary(2)))
    action_space = property(lambda _: Discrete(2, start=-1))

    @graph_fn
    def reset(self, count):
        return ops.zeros((count,), "int64")

    @graph_fn
    def observe(self, state):
        row = ops.arange(state.shape[0])
        count = ops.cast(ops.stack([state, row], 1), "float32")
        return {"count": count, "action_mask": ops.one_hot(state % 2, 2) > 0}

    @graph_fn
    def step(self, state, action):
        reward = ops.where(action + 1 == state % 2, self.pay, ops.zeros(state.shape) - 1000)
        is_even = ops.arange(state.shape[0]) % 2 == 0
        reward = ops.where((state == self.spoils_at) & ~is_even, math.nan, reward)
        return state + 1, reward, (state == 1) & is_even


COUNTING = {"network": [], "batch_size": 4, "warmup_steps": 12, "n_step": 3, "discount": 0.5}
COUNTING |= {"memory": {"capacity": 25}, "run": {"num_envs": 3, "log_every_steps": 120}}


def counting(env=None, **fields):
    return make_agent(env or Counting(), "tensorflow", **COUNTING | fields)


def test_episodes_are_stored_as_they_were_played():
    episodes = []

    class Episodes(graphrl.Callback):
        def on_episode_end(self, session, episode):
            episodes.append(episode[:3])

    agent = counting()
    result = graphrl.train(agent, steps=12 + 1200, callbacks=[Episodes()])
    assert is_compiled(agent)
    assert result.updates == 300
    assert episodes[:5] == [(0, 2, 2), (2, 2, 2), (1, 3, 3), (0, 2, 2), (2, 2, 2)]
    assert set(result.returns) == {2, 3}  # No action was illegal, also in the warm-up.
    steps = records(agent)
    (count, row), following = steps.observation["count"].T, steps.next_observation["count"]
    np.testing.assert_array_equal(following, np.stack([count + 1, row], 1))
    np.testing.assert_array_equal(steps.terminated, (count == 1) & (row != 1))
    # The last tick is the 404th, so the odd row is two steps into an episode.
    outcome, is_newest = (
        stored(agent).outcome,
        np.isin(np.arange(25), (1212 - np.arange(1, 7)) % 25),
    )
    for slot in np.flatnonzero(~is_newest):
        left = (3 if row[slot] == 1 else 2) - int(count[slot])
        expected = [1, 1.5, 1.75][left - 1], 0.5**left if row[slot] == 1 else 0
        assert (outcome.reward[slot], outcome.discount[slot]) == expected


class Endless(Environment):
    max_episode_steps: int | None = 5
    observation_space = action_space = property(lambda _: Discrete(1))

    @graph_fn
    def reset(self, count):
        return ops.zeros((count,), "int64")

    @graph_fn
    def observe(self, state):
        return state

    @graph_fn
    def step(self, state, action):
        return state, ops.zeros(state.shape) + 1, state > 0


def test_a_time_limit_is_not_the_end():
    fields = {"discount": 0.9, "network": [], "target_sync_updates": 1, "warmup_steps": 10}
    agent = make_agent(
        Endless(), "tensorflow", optimizer={"type": "sgd", "learning_rate": 0.3}, **fields
    )
    graphrl.train(agent, steps=2000)
    assert is_compiled(agent)
    assert agent.q_values(0)[0] == pytest.approx(10, abs=0.01)


def test_calls_evaluations_and_a_reload_change_nothing(tmp_path):
    fields = SMALL | {"memory": {"type": "prioritized", "capacity": 50}, "n_step": 2}
    run = {"env": "graphrl/CartPole-v1", "num_envs": 3}
    whole, parts = (make_agent(None, "tensorflow", run=run, **fields) for _ in range(2))
    returns = graphrl.train(whole, steps=300).returns
    found = graphrl.train(parts, steps=21).returns
    found += graphrl.train(parts, steps=99, callbacks=[graphrl.Evaluate(None, 50, 2)]).returns
    parts.save(tmp_path)
    found += graphrl.train(parts := Agent.load(tmp_path), steps=180).returns
    assert found == returns
    assert_same_weights(whole, parts)
    np.testing.assert_equal(stored(parts), stored(whole))


def test_logs_come_at_their_steps():
    rows = []

    class Log(graphrl.Callback):
        def on_log(self, session, metrics):
            rows.append(metrics)

    graphrl.train(counting(), steps=360, callbacks=[Log()])
    assert [(row["steps"], row["updates"]) for row in rows] == [(120, 27), (240, 57), (360, 87)]
    assert all(2 < row["episode_return"] < 3 and row["loss"] >= 0 for row in rows)


@pytest.mark.parametrize(
    "fields",
    [
        COUNTING
        | {
            "update_every_steps": 10,
            "optimizer": {
                "learning_rate": {"type": "linear", "start": 0.01, "end": 0, "steps": 900}
            },
        },
        {"type": "ppo", "network": [], "rollout_steps": 40, "batch_size": 20, "epochs": 1},
    ],
)
def test_rows_written_after_a_call_are_those_of_a_run_that_pauses(fields, tmp_path):
    class Pausing(graphrl.Callback):
        def on_log(self, session, metrics):
            assert metrics["steps"] == session.agent.steps

    logs, run = [], {"num_envs": 3, "log_every_steps": 7}
    for name, callbacks in {"late": [], "paused": [Pausing()]}.items():
        agent = make_agent(Counting(), "tensorflow", **fields | {"run": run})
        callbacks.append(graphrl.Evaluate(None, 350, 1))
        graphrl.train(agent, steps=800, out=tmp_path / name, callbacks=callbacks)
        logs.append(read_metrics(tmp_path / name))
        assert all(row.pop("steps_per_second", 1) > 0 for row in logs[-1])
    assert len(logs[0]) > 800 // 7
    assert logs[0] == logs[1]


def test_a_changed_field_takes_effect(backend):
    agent = make_agent(env := Counting(), backend, **COUNTING)
    graphrl.train(agent, steps=90)
    env.pay = 10
    assert set(graphrl.train(agent, steps=90).returns) == {20, 30}


def test_a_bad_step_is_named_and_not_stored(backend):
    agent = make_agent(Counting(spoils_at=2), backend, **COUNTING | {"memory": {"capacity": 5}})
    with pytest.raises(DataError, match=r"after 6 steps.*step 3 of .* environment 1 \(Counting\)"):
        graphrl.train(agent, steps=90)
    assert (agent.steps, memory_size(agent)) == (6, 5)
    assert records(agent).reward.tolist() == [1] * 5
    assert records(agent).observation["count"][:, 0].max() == 1


def test_a_diverging_update_is_undone():
    agent = counting(Counting(pay=1e30), value={"penalty": "squared"})
    before = agent.get_weights()
    with pytest.raises(DivergenceError, match="update 1 gave NaN or infinity"):
        graphrl.train(agent, steps=900)
    assert (agent.steps, agent.updates) == (18, 0)
    np.testing.assert_equal(agent.get_weights(), before)


def test_ctrl_c_comes_between_whole_calls():
    agent = counting()
    graphrl.train(agent, steps=30)

    def interrupt_once_it_runs():
        while agent.steps < 1000:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        graphrl.train(agent, steps=10**9)
    assert agent.learner.clock.held().end == agent.steps > 30
    assert agent.updates == (agent.steps - 12) // 4


def test_a_callback_sees_each_update_with_the_same_numbers():
    sizes = []

    class Batches(graphrl.Callback):
        def on_update_start(self, session, batch):
            sizes.append(len(batch.action))

    watched, plain = counting(), counting()
    graphrl.train(watched, steps=60, callbacks=[Batches()])
    graphrl.train(plain, steps=60)
    assert sizes == [4] * 12
    assert_same_weights(watched, plain, 1e-6)


def test_a_gymnasium_id_is_not_swapped_and_a_component_is_saved_by_its_id():
    agent = make_agent("CartPole-v1", "tensorflow")
    graphrl.train(agent, steps=10)
    assert not is_compiled(agent)
    run = make_agent(CartPole(max_episode_steps=7)).to_spec()["run"]
    assert (run["env"], run["env_options"]) == ("graphrl/CartPole-v1", {"max_episode_steps": 7})


def test_the_users_tensorflow_keeps_its_threads():
    import tensorflow as tf

    graphrl.train(counting(), steps=30)
    assert tf.config.threading.get_intra_op_parallelism_threads() == 0
    assert "TF_OVERRIDE_GLOBAL_THREADPOOL" not in os.environ
