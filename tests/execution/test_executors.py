import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphrl
from graphrl import Component, DataError, SpecError, Variable, graph_fn, ops
from graphrl.execution.choosing import installed_backends
from graphrl.execution.staging import MAX_TRACES
from graphrl.testing import ComponentTest
from tests.helpers import assert_same_weights, beside_numpy, floats, linear, make_agent


class Gate(Component):
    """A user's own component."""

    initial: float = 1.0

    def create_variables(self, inputs):
        self.logits = Variable(inputs.shape, self.initial)

    @graph_fn
    def __call__(self, inputs):
        return inputs * ops.sigmoid(self.logits.value)


def trained(backend, **fields):
    agent = make_agent("CartPole-v1", backend, warmup_steps=100, target_sync_updates=7, **fields)
    graphrl.train(agent, steps=180)
    assert agent.updates == 20
    return agent


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {
            "update_every_steps": 20,
            "updates_per_round": 5,
            "optimizer": {"learning_rate": linear(0.01, 0, 200)},
        },
        {"act_on": "backend", "target_sync_rate": 0.3},
    ],
    ids=["plain", "rounds", "acting on the backend"],
)
@beside_numpy
def test_weights_after_20_updates_agree(backend, fields):
    assert_same_weights(trained("numpy", **fields), trained(backend, **fields), 1e-4)


def test_compiled_torch_agrees():
    pytest.importorskip("torch")
    fields = {
        "network": [{"type": "noisy_dense", "units": 8}],
        "update_every_steps": 8,
        "updates_per_round": 2,
    }
    assert_same_weights(trained("numpy", **fields), trained("torch_compiled", **fields), 1e-4)


def test_a_users_component_trains_from_json(backend):
    agent = trained(backend, network=[{"type": "gate", "initial": 2}])
    assert (agent.get_weights()["online/network/0/logits"] != 2).all()
    assert agent.to_spec()["network"] == [{"type": "gate", "initial": 2}]


def test_agents_train_side_by_side_in_threads():
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(trained, installed_backends()))
    for agent in together:
        assert_same_weights(agent, trained(agent.backend))


def test_acting_on_the_host_uses_the_current_weights(backend):
    agent, observation = trained(backend, network=[], auto_scale=False), np.ones(4)
    for _ in range(2):
        weights = agent.get_weights()
        expected = (
            weights["online/head/actions/0/kernel"].sum(0) + weights["online/head/actions/0/bias"]
        )
        np.testing.assert_allclose(agent.q_values(observation), expected, atol=1e-6)
        agent.update()


def test_weights_move_between_backends(backend):
    source, agent = trained("numpy"), make_agent("CartPole-v1", backend, seed=1, act_on="backend")
    agent.q_values(np.ones(4))
    agent.set_weights(source.get_weights())
    np.testing.assert_allclose(agent.q_values(np.ones(4)), source.q_values(np.ones(4)), atol=1e-5)


def test_wrong_weights_change_nothing():
    agent, same = make_agent("CartPole-v1"), make_agent("CartPole-v1")
    good = {"online/network/0/bias": np.ones(64)}
    for bad, message in [
        ({"online/network/1/bias": [1]}, "has shape"),
        ({"online/network/1/bais": 1}, "did you mean"),
    ]:
        with pytest.raises(DataError, match=message):
            agent.set_weights(good | bad)
    agent.get_weights()["online/network/0/bias"][:] = 5
    assert_same_weights(agent, same)


def test_torch_is_define_by_run():
    torch = pytest.importorskip("torch")
    seen = []
    test = ComponentTest(lambda x: seen.append(x) or x, floats(), backend="torch")
    test([1]), test([2])
    assert [x.item() for x in seen if isinstance(x, torch.Tensor)] == [1, 2]


def test_schedules_do_not_retrace_and_shapes_keep_few_traces():
    pytest.importorskip("tensorflow")
    agent = trained(
        "tensorflow", act_on="backend", optimizer={"learning_rate": linear(0.01, 0, 200)}
    )
    assert len(agent.executor.function("update").traces) == 1
    assert len(agent.placement.acting("collect/act", 1).traces) == 2  # With warm-up, and without.
    test = ComponentTest(lambda x: x + 1, floats(), backend="tensorflow")
    for size in range(1, 2 * MAX_TRACES):
        assert test(np.zeros(size)).sum() == size
    assert len(test.executor.function("__call__").traces) == MAX_TRACES


def test_global_generators_are_left_alone(backend):
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    trained(backend)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002


def test_auto_says_what_it_chose(capsys):
    assert make_agent("CartPole-v1", "auto").backend in capsys.readouterr().err
    with pytest.raises(SpecError, match="did you mean 'torch'"):
        make_agent("CartPole-v1", "pytorch")


def test_component_test_notices_a_disagreement():
    pytest.importorskip("torch")
    test = ComponentTest(lambda x: x if isinstance(x, np.ndarray) else x * 1.001, floats(3))
    with pytest.raises(AssertionError, match="output differs between torch and numpy"):
        test.assert_backends_agree()


@pytest.mark.parametrize(
    ("installed", "fields", "expected"),
    [
        (["numpy", "torch", "tensorflow"], {}, "tensorflow"),
        (
            ["numpy", "torch", "tensorflow"],
            {"value": {"type": "qr", "quantiles": 200}},
            "tensorflow",
        ),
        (["numpy", "torch", "tensorflow"], {"value": {"type": "qr", "quantiles": 600}}, "torch"),
        (["numpy", "torch"], {}, "numpy"),
        (["numpy", "torch"], {"network": [{"type": "gru", "units": 4}]}, "torch"),
        (["numpy", "torch"], {"network": [{"type": "dense", "units": 512}] * 2}, "torch"),
        (["numpy", "tensorflow"], {"value": {"type": "qr", "quantiles": 600}}, "numpy"),
    ],
)
def test_auto_goes_by_the_work_and_by_what_is_installed(monkeypatch, installed, fields, expected):
    pytest.importorskip(expected)
    monkeypatch.setattr("graphrl.execution.choosing.installed_backends", lambda: installed)
    assert make_agent("CartPole-v1", "auto", **fields).backend == expected
