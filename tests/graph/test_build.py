"""Graphs without an agent."""

import numpy as np
import pytest

import graphrl
from graphrl import BuildError, Component, DataError, Variable, graph_fn, ops
from graphrl.components import (
    Adam,
    Dense,
    Huber,
    Layer,
    Memory,
    Optimizer,
    Prioritized,
    Replay,
    Sequential,
    Standardize,
)
from graphrl.execution.choosing import installed_backends
from graphrl.spaces import Box, Dict, Discrete
from graphrl.testing import ComponentTest
from tests.agents.test_dqn import TABLES
from tests.components.test_optimizers import Point
from tests.helpers import ONLINE, TARGET, batch, dense, f32, floats

RECORD = Dict(x=floats(2), y=floats())
ALL_BACKENDS = [*installed_backends(), *["torch_compiled"] * ("torch" in installed_backends())]


class Regression(Component, type=None):
    memory: Memory
    preprocessor: Layer = Standardize()
    network: Layer = Sequential(layers=[*dense(16), Dense(units=1)])
    penalty: Huber = Huber()
    optimizer: Optimizer = Adam(learning_rate=0.02)

    @graph_fn
    def insert(self, records):
        self.preprocessor(records["x"])
        self.memory.insert(records)

    @graph_fn
    def predict(self, x):
        return self.network(self.preprocessor(x))[:, 0]

    @graph_fn
    def update(self, count):
        records, slots, weights = self.memory.sample(count)

        def loss():
            errors = self.predict(records["x"]) - records["y"]
            return ops.mean(self.penalty(errors) * (1 if weights is None else weights)), errors

        value, errors = self.optimizer.minimize(loss)
        self.memory.update_priorities(slots, ops.abs(errors))
        return value


def regression(memory, backend="numpy"):
    entry_points = {"insert": [RECORD], "predict": [floats(2)], "update": [16]}
    modes = {"insert": "collect", "predict": "evaluate"}
    return graphrl.build(Regression(memory=memory), entry_points, backend=backend, modes=modes)


@pytest.mark.parametrize("memory", [Replay(capacity=50), Prioritized(capacity=50)], ids=type)
def test_parts_compose_and_learn_with_the_same_numbers(backend, memory):
    x = np.random.default_rng(0).normal(100, 10, (10, 8, 2))
    y = (x[..., 0] - x[..., 1]) / 10
    losses = []
    for graph in (regression(memory), regression(memory, backend)):
        for rows in zip(x, y, strict=True):
            graph.insert(dict(zip("xy", rows, strict=True)))
            losses.append([graph.update(16) for _ in range(2)])
        for _ in range(150):
            graph.update(16)
        assert np.abs(graph.predict(x[-1]) - y[-1]).mean() < 0.1 * np.abs(y[-1]).mean()
    np.testing.assert_allclose(losses[10:], losses[:10], atol=1e-4)


def test_mistakes_name_their_cause():
    part = Regression(memory=Replay())
    with pytest.raises(BuildError, match="did you mean 'insert'"):
        graphrl.build(part, {"insret": [RECORD]})
    with pytest.raises(BuildError, match="build `insert` first"):
        graphrl.build(part, {"update": [4]})
    with pytest.raises(DataError, match=r"predict takes .* got the shape \(2,\)"):
        regression(Replay()).predict([1, 2])


class Delayed(Component, type=None):
    optimizer: Optimizer
    point: Point = Point()

    @graph_fn
    def __call__(self, x, is_due):
        def step():
            return self.optimizer.minimize(lambda: self.point(x))[0]

        return ops.cond(is_due[0], step, lambda: ops.zeros(()))


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("weight_decay", [0, 2.0])
def test_a_step_under_a_condition_counts_as_adamw_does(backend, weight_decay):
    torch = pytest.importorskip("torch")
    if backend == "torch_compiled" and not weight_decay:
        pytest.skip("compiling once is enough")
    part = Delayed(optimizer=Adam(learning_rate=0.02, weight_decay=weight_decay))
    test = ComponentTest(part, floats(3), Box(0, 1, (), bool), backend=backend)
    matrix, vector = (
        torch.full((3, 2), 0.5).requires_grad_(),
        torch.full((2,), -1.0).requires_grad_(),
    )
    reference = torch.optim.AdamW([matrix, vector], 0.02, weight_decay=weight_decay)
    for t, x in enumerate(np.random.default_rng(0).normal(size=(20, 4, 3)).astype(np.float32)):
        test(x, [is_due := t % 3 == 1])
        if is_due:
            reference.zero_grad()
            ((torch.tensor(x) @ matrix + vector) ** 2).sum().backward()
            reference.step()
        np.testing.assert_allclose(test.get_weights()["point/matrix"], matrix.detach(), atol=5e-6)
        np.testing.assert_allclose(test.get_weights()["point/vector"], vector.detach(), atol=5e-6)


class Centred(Component, type=None):
    """Keeps a running mean of its outputs, as batch normalisation does."""

    optimizer: Optimizer = graphrl.components.SGD(learning_rate=0.1)
    is_trained: bool = False

    def create_variables(self, x):
        self.scale, self.mean = Variable((), 1.0), Variable((), trainable=self.is_trained)

    @graph_fn
    def __call__(self, x):
        def loss():
            y = x * self.scale.value
            self.mean.assign(ops.lerp(self.mean.value, ops.mean(y), 0.5))
            return ops.mean((y - self.mean.value) ** 2), None

        return self.optimizer.minimize(loss)[0]


def test_statistics_are_assigned_inside_a_loss_and_pass_no_gradient(backend):
    test, x, scale, mean = ComponentTest(Centred(), floats(), backend=backend), f32(1, 3), 1, 0
    for _ in range(3):
        mean += (2 * scale - mean) / 2
        assert test(x) == pytest.approx(np.mean((scale * x - mean) ** 2), rel=1e-5)
        scale -= 0.1 * np.mean(2 * (scale * x - mean) * x)
        assert test.get_weights() == pytest.approx({"scale": scale, "mean": mean}, rel=1e-5)
    with pytest.raises(BuildError, match="a statistic needs trainable=False"):
        ComponentTest(Centred(is_trained=True), floats())


class Collatz(Component, type=None):
    def create_variables(self, *spaces):
        self.steps = Variable((), trainable=False, dtype="int64")

    @graph_fn
    def __call__(self, n):
        def step(carry):
            self.steps.assign(self.steps.value + 1)
            n = ops.where(carry[0] % 2 == 0, carry[0] // 2, 3 * carry[0] + 1)
            return n, ops.maximum(carry[1], n)

        return ops.while_loop(lambda carry: carry[0] > 1, step, (n[0], n[0]))[1]

    @graph_fn
    def total(self):
        return self.steps.value


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_a_while_loop_runs_as_long_as_its_data_say(backend):
    test = ComponentTest(Collatz(), methods={"__call__": [Discrete(99)]}, backend=backend)
    assert [test([n]) for n in (1, 6, 27)] == [1, 16, 9232]
    assert test.get_weights()["steps"] == 0 + 8 + 111


def test_several_methods_share_their_state():
    test = ComponentTest(Collatz(), methods={"__call__": [Discrete(9, start=1)], "total": []})
    test([6])
    assert test.total() == 8
    test.assert_backends_agree()


@pytest.mark.parametrize("memory", [Replay(capacity=3), Prioritized(capacity=3)], ids=type)
def test_a_memory_is_tested_alone(memory):
    test = ComponentTest(memory, RECORD)
    test.insert({"x": [[t, t] for t in range(5)], "y": range(5)})
    records = test.sample(99).records
    assert set(records["y"]) == {2, 3, 4}
    assert (records["x"] == records["y"][:, None]).all()
    test.assert_backends_agree()


@pytest.mark.parametrize("fields", [{}, {"sequence_steps": 3}, {"memory": {"type": "prioritized"}}])
def test_an_algorithms_loss_is_tested_on_a_hand_made_batch(backend, fields):
    plain = {"double": False, "dueling": False, "value": {"penalty": "huber"}}
    algorithm = graphrl.DQN(network=[], **plain | fields)
    test = ComponentTest(algorithm, Discrete(3), Discrete(2), backend=backend)
    test.set_weights({f"{ONLINE}/kernel": TABLES[0], f"{TARGET}/kernel": TABLES[1]})
    samples = batch([0, 1], [0, 1], [1, -1], [0.9, 0], [2, 2], weight=f32(0.5, 1))
    loss, values = test(samples)
    assert (loss, *values["td_errors"].ravel()) == pytest.approx((0.8, 1.7, -1.5))
    slopes = test.gradients(samples)
    assert slopes[f"{ONLINE}/kernel"].tolist() == [[-0.25, 0], [0, 0.5], [0, 0]]


def test_the_value_named_loss_is_the_one_that_is_logged():
    class Shifted(graphrl.DQN, type=None):
        @graphrl.graph_fn
        def loss(self, batch):
            loss, rest = super().loss(batch)
            return loss + 1, rest

    test = ComponentTest(Shifted(), Discrete(3), Discrete(2))
    loss, values = test(batch([0, 1], [0, 1], [1, -1], [0.9, 0], [2, 2]))
    assert values["loss"] == loss == pytest.approx(values["td_loss"] + 1)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_an_algorithms_loss_is_compared_across_backends(name):
    spec = {"type": name, "network": dense(4)}
    ComponentTest(spec, floats(3), Box(-1, 1, (2,))).assert_backends_agree()
