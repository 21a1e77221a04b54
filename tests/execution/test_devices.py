"""Choosing a device, and as much of the CUDA path as runs without a GPU."""

import gc

import pytest

import graphrl
from graphrl import SpecError, tree
from graphrl.execution.choosing import load_backend
from graphrl.execution.torch import backend as torch_backend
from tests.helpers import assert_same_weights, dense, linear, make_agent

torch = pytest.importorskip("torch")
from graphrl.execution.torch.cuda import CudaBackend  # noqa: E402

REPLAY = {"warmup_steps": 40, "batch_size": 4, "network": dense(8), "act_on": "backend"}
CASES = {
    "dqn": REPLAY | {"target_sync_updates": 3, "optimizer": {"learning_rate": linear(0.01, 0, 99)}},
    "rounds": REPLAY
    | {
        "value": {"type": "iqn", "quantiles": 50, "target_quantiles": 50},
        "memory": {"type": "prioritized", "capacity": 99},
        "update_every_steps": 8,
        "updates_per_round": 2,
    },
    "sac": REPLAY | {"type": "sac", "update_every_steps": 4},
    "ppo": {
        "type": "ppo",
        "rollout_steps": 40,
        "epochs": 2,
        "network": [{"type": "gru", "units": 4}],
    },
}


def trained(backend, fields):
    agent = make_agent("CartPole-v1", backend, **fields)
    assert graphrl.train(agent, steps=80).updates
    return agent


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_agrees_with_numpy(backend, name):
    if not load_backend(backend).has_gpu():
        pytest.skip(f"{backend} finds no GPU")
    on_gpu = trained(backend, CASES[name] | {"device": "cuda"})
    assert_same_weights(trained("numpy", CASES[name]), on_gpu, 1e-3)


def test_cuda_is_refused_where_there_is_none(backend):
    if load_backend(backend).has_gpu():
        pytest.skip(f"{backend} finds a GPU")
    with pytest.raises(SpecError, match=f"device: the {backend} backend finds no CUDA device"):
        make_agent("CartPole-v1", backend, device="cuda")


class Rehearsal(CudaBackend):
    """In place of a CUDA graph, it runs the function again into the same output buffers."""

    def staged(self, array):
        return torch.tensor(array)

    def capture(self, function):
        outputs = [x.clone() for x in function()]
        return lambda: tree.map_leaves(torch.Tensor.copy_, outputs, function()), outputs


def pretend(monkeypatch, backend):
    monkeypatch.setattr(torch_backend.TorchBackend, "has_gpu", lambda self: True)
    monkeypatch.setattr(torch_backend.TorchBackend, "on", lambda self, device: backend)


@pytest.mark.parametrize("name", CASES)
def test_updates_through_fixed_buffers_agree_with_numpy(monkeypatch, name):
    pretend(monkeypatch, Rehearsal("cpu"))
    assert_same_weights(trained("numpy", CASES[name]), trained("torch", CASES[name]), 1e-4)


def test_a_memory_on_the_device_agrees_with_numpy(monkeypatch):
    pretend(monkeypatch, Rehearsal("cpu"))
    on_device = trained("torch", CASES["rounds"] | {"memory_on": "backend"})
    assert_same_weights(trained("numpy", CASES["rounds"]), on_device, 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_captured_update_needs_nothing_from_the_host(monkeypatch, name):
    """Tensors on PyTorch's meta device have no values, so reading one or mixing devices fails."""

    class Captured(Exception):
        pass

    class Meta(Rehearsal):
        def capture(self, function):
            self.primitives["constant"] = None
            assert all(x.is_meta for x in function())
            raise Captured

    pretend(monkeypatch, Meta("meta"))
    with pytest.raises(Captured):
        trained("torch", CASES[name] | {"act_on": "host"})


def test_an_agent_from_a_gpu_loads_where_there_is_none(monkeypatch, tmp_path):
    pretend(monkeypatch, Rehearsal("cpu"))
    agent = trained("torch", CASES["dqn"] | {"device": "cuda"})
    agent.save(tmp_path)
    assert_same_weights(agent, graphrl.Agent.load(tmp_path, "numpy"))


def test_replicas_on_gpus_agree_with_one(monkeypatch):
    pretend(monkeypatch, Rehearsal("cpu"))
    monkeypatch.setattr(Rehearsal, "replica_backends", lambda self, count: [self] * count)
    two = trained("torch", CASES["dqn"] | {"execution": {"replicas": 2}})
    assert_same_weights(trained("numpy", CASES["dqn"]), two, 1e-4)


def test_a_capture_runs_without_tf32_and_garbage_collection(monkeypatch):
    def settings():
        return gc.isenabled(), torch.backends.cudnn.conv.fp32_precision

    class Watched(Rehearsal):
        def capture(self, function):
            seen.add(settings())
            return super().capture(function)

    seen, before = set(), settings()
    pretend(monkeypatch, Watched("cpu"))
    trained("torch", CASES["dqn"])
    assert (seen, settings()) == ({(False, "ieee")}, before)
    assert torch.backends.cudnn.allow_tf32  # Reading this fails if the settings were left mixed.
