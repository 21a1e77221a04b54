"""Data-parallel updates give what one replica gives with the whole batch."""

import numpy as np
import pytest

import graphrl
from graphrl import SpecError
from tests.helpers import Crowd, assert_same_weights, dense, make_agent, on_backends

REPLAY = {"warmup_steps": 40, "batch_size": 8, "target_sync_updates": 3, "network": dense(8)}
PRIORITIZED = {"memory": {"type": "prioritized", "capacity": 99}}
CASES = {
    "qrdqn": REPLAY | PRIORITIZED | {"value": {"type": "qr", "quantiles": 5}},
    "qtran": REPLAY
    | {"type": "qtran", "joint_units": 8, "update_every_steps": 8, "updates_per_round": 2}
    | {"optimizer": {"epsilon": 1e-4}},  # Else Adam makes a whole step of a gradient's rounding.
    "draws": REPLAY
    | {"value": {"type": "iqn", "quantiles": 3}, "network": dense(8, kind="noisy_dense")},
    "windows": REPLAY
    | PRIORITIZED
    | {"network": [{"type": "gru", "units": 4}], "sequence_steps": 3},
    "ppo": {"type": "ppo", "rollout_steps": 39, "batch_size": 14, "epochs": 2, "network": dense(8)},
}


def trained(name, backend, replicas, callbacks=()):
    env = Crowd() if name == "qtran" else "CartPole-v1"
    agent = make_agent(env, backend, execution={"replicas": replicas}, **CASES[name])
    assert graphrl.train(agent, env, 80, callbacks=callbacks).updates >= 10
    return agent


@on_backends("name", numpy=CASES, torch=CASES, tensorflow=["qrdqn", "draws", "windows", "ppo"])
def test_two_replicas_equal_one(backend, name):
    one, two = (
        trained(name, "numpy" if name not in ("qrdqn", "qtran") else backend, 1),
        trained(name, backend, 2),
    )
    assert_same_weights(one, two, 1e-5)
    assert two.learner.metrics == pytest.approx(one.learner.metrics, rel=1e-3, abs=1e-5)


def test_weights_set_from_outside_reach_every_replica(backend):
    agents = [trained("qrdqn", backend, replicas) for replicas in (1, 2)]
    for agent in agents:
        agent.set_weights({"online/network/0/bias": np.ones(8)})
        agent.update()
    assert_same_weights(*agents, 1e-5)


def test_each_replica_gets_its_part_of_the_batch():
    class Watch(graphrl.Callback):
        def on_update_end(self, session, batch, values):
            self.shapes = batch.observation.shape, values["td_errors"].shape, values["loss"].shape

    trained("qrdqn", "numpy", 2, [watch := Watch()])
    assert watch.shapes == ((2, 4, 4), (2, 4, 1), ())


def test_a_batch_that_does_not_split_is_refused():
    with pytest.raises(SpecError, match="batch_size: must split evenly over 3 replicas"):
        make_agent("CartPole-v1", execution={"replicas": 3})


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_replica_that_fails_ends_the_update_with_its_error(name, monkeypatch):
    agent = trained("qrdqn", name, 2)
    with monkeypatch.context() as patch:
        patch.setattr(
            agent.learner._learn,
            "functions",
            [agent.learner._learn.functions[0], lambda _: 1 / 0],
        )
        with pytest.raises(ZeroDivisionError):
            agent.update()
    assert np.isfinite(agent.update()["loss"])
