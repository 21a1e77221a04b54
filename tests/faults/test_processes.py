"""The user's process is left as it was, and replicas and statistics stay sound."""

import itertools
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import graphrl
from graphrl import Agent, DataError, TorchModule
from graphrl.spaces import Discrete
from tests.helpers import assert_same_weights, dense, floats, make_agent

REPLAY = {"warmup_steps": 20, "batch_size": 8, "target_sync_updates": 3, "network": dense(4)}
TWO = {"execution": {"replicas": 2}}


def test_torch_replicas_leave_no_socket_whose_threads_could_abort_the_exit():
    pytest.importorskip("torch")
    before = psutil.Process().net_connections()
    graphrl.train(agent := make_agent("CartPole-v1", "torch", **REPLAY, **TWO), steps=28)
    assert agent.updates == 2
    assert psutil.Process().net_connections() == before


def test_compiled_torch_replicas_sync_their_target_as_one_does():
    pytest.importorskip("torch")
    one = make_agent("CartPole-v1", **REPLAY)
    two = make_agent("CartPole-v1", "torch_compiled", **REPLAY, **TWO)
    for agent in (one, two):
        graphrl.train(agent, steps=40)
    assert_same_weights(one, two, 1e-5)


def test_torch_replicas_do_not_mix_up_a_wrapped_modules_weights():
    torch = pytest.importorskip("torch")

    class Slow(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.002)  # The other replica gets its turn.
            return super().forward(x)

    spec = REPLAY | {"network": [TorchModule(model=Slow(4, 3))]}
    one, two = (make_agent("CartPole-v1", "torch", **spec | more) for more in ({}, TWO))
    for agent in (one, two):
        graphrl.train(agent, steps=40)
    assert_same_weights(one, two, 1e-5)


def test_a_wrapped_torch_module_does_not_seed_the_gpus(monkeypatch):
    torch, seeds = pytest.importorskip("torch"), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    make_agent("CartPole-v1", "torch", network=[TorchModule(model=torch.nn.Linear(4, 3))])
    assert seeds == []


def test_a_thread_limit_holds_beside_torch():
    pytest.importorskip("torch")
    agent = make_agent("CartPole-v1", "torch", network=dense(512, 512), act_on="host")
    for limit in (2, 1):
        with threadpool_limits(limit, "blas"):
            agent.act(np.zeros(4))
            found = [x["num_threads"] for x in threadpool_info() if x["internal_api"] == "openblas"]
            assert max(found) == limit


def test_tensorflow_keeps_its_devices_and_trains_with_xlas_usual_optimisation():
    """The test script turns that optimisation off, so this takes a process of its own."""
    pytest.importorskip("tensorflow")
    code = f"""if True:
        import graphrl, numpy as np
        spec = {REPLAY} | {{"type": "dqn", "updates_per_round": 2}}
        backends = "numpy", "tensorflow"
        agents = [graphrl.Agent.from_spec(spec, "CartPole-v1", backend=b) for b in backends]
        for agent in agents:
            assert graphrl.train(agent, steps=60).updates == 20
        for path, expected in agents[0].get_weights().items():
            np.testing.assert_allclose(agents[1].get_weights()[path], expected, atol=1e-4)
        import tensorflow as tf
        assert len(tf.config.list_logical_devices("CPU")) == 1
    """
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


@pytest.mark.parametrize(
    ("format", "module", "writer"),
    [("onnx", "torch.onnx", "ONNXProgram"), ("saved_model", "tensorflow", "saved_model")],
)
def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch, format, module, writer):
    owner = pytest.importorskip(module)
    path = tmp_path / "policy"
    name = "" if format == "onnx" else "saved_model.pb"
    (path / name).parent.mkdir(exist_ok=True)
    (path / name).write_text("good")

    def fill_the_disk(*arguments, **options):
        (file := type(path)(arguments[-1], name)).parent.mkdir(exist_ok=True)
        file.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(getattr(owner, writer), "save", fill_the_disk)
    with pytest.raises(DataError, match="No space left"):
        graphrl.export(make_agent("CartPole-v1", network=[]), path, format)
    assert ((path / name).read_text(), list(tmp_path.iterdir())) == ("good", [path])


@settings(max_examples=10)
@given(st.floats(1e18, 3e38), st.sampled_from([-1, 1]), st.integers(0, 8))
def test_one_huge_value_does_not_spoil_the_statistics(tmp_path_factory, size, sign, place):
    fields = {"preprocessors": [{"type": "standardize"}], "auto_scale": False}
    agent = make_agent((floats(2), Discrete(2)), **fields)
    seen = np.tile(np.float32([[1, 1], [3, 3]]), (20, 1))
    seen[place, 0] = sign * size
    with np.errstate(over="ignore"):
        for before, after in itertools.pairwise(seen):
            agent.observe(before, 0, 0.0, after, False, False)
    agent.save(folder := tmp_path_factory.mktemp("saved"))
    weights = Agent.load(folder).get_weights()
    (variance,) = (x for path, x in weights.items() if "variance" in path)
    assert variance == pytest.approx([1, 1], abs=0.2)


def test_what_would_not_load_is_not_saved(tmp_path):
    class Overflowing(graphrl.Component, type=None):
        def create_variables(self, inputs):
            self.total = graphrl.Variable((), 1e38, trainable=False)

        @graphrl.graph_fn
        def __call__(self, x):
            self.total.assign(self.total.value * 2)
            return x

    agent = make_agent("CartPole-v1", preprocessors=[Overflowing()])
    agent.save(tmp_path)
    with np.errstate(over="ignore"):
        graphrl.train(agent, steps=5)
    with pytest.raises(DataError, match="total holds NaN or infinity"):
        agent.save(tmp_path)
    assert Agent.load(tmp_path, spec=agent.spec).steps == 0
