"""What a user's own parts get from the builder, and what copies of an agent share."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import graphrl
from graphrl import BuildError, Component, DivergenceError, NotInstalledError, graph_fn, ops
from graphrl.components import Dense, Layer, Sequential
from graphrl.components.memories import room
from graphrl.spaces import Box, Discrete, MultiDiscrete, Ranked
from graphrl.testing import ComponentTest
from tests.agents.test_agent import own_loop
from tests.agents.test_research import changed_by_training
from tests.helpers import (
    Counter,
    Noise,
    assert_same_weights,
    dense,
    floats,
    make_agent,
    on_backends,
    records,
)
from tests.runs.test_checkpoints import built

SMALL = {"network": dense(4), "warmup_steps": 10, "batch_size": 4}


class Predicting(graphrl.DQN, type=None):
    used: Layer = Dense(units=1)
    only_read: Layer = Dense(units=1)

    def loss(self, batch):
        loss, extras = super().loss(batch)
        target = ops.stop_gradient(self.only_read(batch.observation))
        return loss + ops.mean((self.used(batch.observation) - target) ** 2), extras


def test_a_network_in_the_loss_is_trained(backend):
    agent = graphrl.Agent.from_spec(Predicting(**SMALL), "CartPole-v1", backend=backend)
    changed = changed_by_training(agent, None, 30)
    assert {x for x in changed if not x.startswith("online/")} == {"used/kernel", "used/bias"}


class CountingLegal(graphrl.DQN, type=None):
    def loss(self, batch):
        loss, (metrics, errors) = super().loss(batch)
        masks = {"now": batch.mask, "next": batch.outcome.mask}
        legal = {key: ops.mean(ops.cast(mask, "float32")) for key, mask in masks.items()}
        return loss, (metrics | legal, errors)


def test_a_loss_gets_the_masks_that_it_was_built_with(backend):
    agent = graphrl.Agent.from_spec(CountingLegal(**SMALL), (env := "Taxi-v4"), backend=backend)
    assert 1 / 6 <= graphrl.train(agent, env, 20).metrics["now"] <= 5 / 6

    agent = graphrl.Agent.from_spec(CountingLegal(**SMALL), Counter(9), backend=backend)
    agent.observe([0], 0, 0, [1], False, True)
    assert (agent.update()["now"], agent.update()["next"]) == (1, 1)


@pytest.mark.parametrize("rows", [1, 7, 11, 14, 27, 28, 77])
def test_no_size_is_taken_for_a_batch(rows):
    class Rows(Component, type=None):
        def create_variables(self, inputs):
            self.offset = graphrl.Variable(inputs.shape)

        @graph_fn
        def __call__(self, x):
            return x + self.offset.value

    class Doubled(Component, type=None):
        part: Rows = Rows()

        @graph_fn
        def __call__(self, x):
            return self.part(2 * x)

    test = ComponentTest(Doubled(), Ranked(floats(rows, 3), batch=False))
    assert test.get_weights()["part/offset"].shape == test(np.ones((rows, 3))).shape == (rows, 3)


def test_a_batch_of_draws_stays_a_batch_through_layers():
    def from_noise(self, x):
        return self(ops.random_normal(x.shape))

    test = ComponentTest(Sequential(layers=dense(5, 2)), floats(3), method=from_noise)
    assert test(np.zeros((4, 3))).shape == (4, 2)


def test_a_wrapped_model_in_the_loss_is_trained():
    used = graphrl.TorchModule(model=pytest.importorskip("torch").nn.Linear(4, 1))
    agent = graphrl.Agent.from_spec(Predicting(used=used, **SMALL), "CartPole-v1", backend="torch")
    assert "used/weights/weight" in changed_by_training(agent, None, 30)


class Tally(Component, type=None):
    def create_variables(self, inputs):
        self.count = graphrl.Variable((), trainable=False, dtype="int64")

    @graph_fn
    def __call__(self, x):
        if graphrl.graph.mode() == "collect":
            self.count.assign(self.count.value + 1)
        return x


def test_integers_are_copied_to_a_polyak_target(backend):
    fields = SMALL | {"network": [Tally(), *dense(4)]}
    agent = make_agent("Pendulum-v1", backend, type="sac", **fields)
    graphrl.train(agent, steps=15)
    assert agent.get_weights()["target/encoder/0/count"] == 15


@pytest.mark.parametrize("backend", ["torch", "tensorflow"], indirect=True)
def test_a_wrapped_model_with_counts_has_a_polyak_target(backend):
    if backend == "torch":
        layer = graphrl.TorchModule(model=pytest.importorskip("torch").nn.BatchNorm1d(3))
    else:
        layer = graphrl.KerasLayer(model=pytest.importorskip("keras").layers.Dropout(0.5))
    agent = make_agent(
        "Pendulum-v1", backend, type="sac", **SMALL | {"network": [layer, *dense(4)]}
    )
    assert any(path.startswith("target/") for path in changed_by_training(agent, None, 12))


def test_comparing_nothing_is_an_error(monkeypatch):
    test = ComponentTest(Dense(units=2), floats(3))
    for backends in ([], ["numpy"]):
        with pytest.raises(NotInstalledError, match="nothing was compared"):
            test.assert_backends_agree(backends=backends)
    monkeypatch.setattr("graphrl.testing.installed_backends", lambda: ["numpy"])
    with pytest.raises(NotInstalledError, match="nothing was compared"):
        test.assert_backends_agree()


class Length(Component, type=None):
    @graph_fn
    def __call__(self, x):
        return ops.sqrt(x * x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("act_on", ["host", "backend"])
@on_backends("kind", numpy=["dqn", "a2c"], torch=["dqn", "a2c"], tensorflow=["dqn"])
def test_a_nan_is_traced_to_the_users_line(backend, kind, act_on):
    network = [Dense(units=2), Length()]
    agent = make_agent((floats(), Discrete(2)), backend, type=kind, network=network, act_on=act_on)
    agent.observe(0, 0, 1, 0, True, False)
    place = r"gradient of sqrt .* online/\S*network/1 \(Length\)\n.*building.py, line \d+: return"
    with pytest.raises(DivergenceError, match=place) as caught:
        agent.update()
    assert "learning rate" not in str(caught.value)


def bytes_after(env, steps, **fields):
    """What an agent's steps take, with its memory's tables."""
    agent = make_agent(env, network=[], warmup_steps=10**6, **fields)
    tracemalloc.start()
    try:
        graphrl.train(agent, env, steps)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("actions", "masks", "most"),
    [(MultiDiscrete([500, 2, 2, 2, 2, 2]), False, 10e6), (Discrete(10_000), True, 10e6)],
)
def test_masks_take_only_the_room_that_they_need(actions, masks, most):
    assert bytes_after(Noise(floats(2), actions, masks), 20, memory={"capacity": 100_000}) < most


@pytest.mark.parametrize("shape", [(16, 32, 32), (32, 32, 3), (40, 40)])
@pytest.mark.parametrize("preprocessors", [[], [{"type": "frame_stack"}]])
def test_the_capacity_check_knows_what_a_full_memory_takes(shape, preprocessors, monkeypatch):
    env = Noise(Box(0, 255, shape, np.uint8), Discrete(2))
    fields = {"memory": {"capacity": 300}, "preprocessors": preprocessors}
    used = bytes_after(env, 300, **fields)
    monkeypatch.setattr(room, "machine_bytes", lambda: used * 1.2)
    make_agent(env, network=[], **fields)
    monkeypatch.setattr(room, "machine_bytes", lambda: used / 2)
    with pytest.raises(BuildError, match=r"memory.capacity: 300 steps need"):
        make_agent(env, network=[], **fields)


COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda agent: pickle.loads(pickle.dumps(agent))}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("name", ["rainbow", "ppo", "sac"])
def test_a_copy_is_independent_and_trains_on_identically(name, how):
    graphrl.train(agent := built(name), steps=60)
    twin, weights, held = COPIES[how](agent), agent.get_weights(), records(agent)
    returns = graphrl.train(twin, steps=60).returns
    np.testing.assert_equal((agent.steps, agent.get_weights(), records(agent)), (60, weights, held))
    assert graphrl.train(agent, steps=60).returns == returns
    assert_same_weights(agent, twin)


@pytest.mark.parametrize("how", [*COPIES.values(), copy.copy])
def test_a_copy_keeps_its_backend_its_frames_and_its_own_loop(backend, how):
    def env():
        return Noise(Box(0, 255, (16, 16), np.uint8), Discrete(3), masks=True)

    agent = make_agent(env(), backend, n_step=2, **SMALL | {"memory": {"capacity": 15}})
    own_loop(agent, env(), 20)
    twin = how(agent)
    for each in (agent, twin):
        own_loop(each, env(), 12)
    assert twin.backend == backend
    assert_same_weights(agent, twin)
    np.testing.assert_equal(records(twin), records(agent))
