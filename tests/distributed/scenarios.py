"""Runs on a real Ray. `test_ray.py` starts each in a network namespace of its own."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import graphrl
from graphrl import demonstrations
from graphrl.execution.ray_cluster import Pool, confined
from tests.helpers import Crowd, dense, make_agent, memory_size, on_host, records, stored


class Echo(gymnasium.Env):
    """Shows one of four numbers near 100 at each of five steps. Naming it earns 1."""

    observation_space = gymnasium.spaces.Box(99, 104, (1,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, sign_in=None, fails_with=None):
        self.sign_in, self.fails_with = sign_in, fails_with

    def _show(self):
        self.shown = self.np_random.integers(4)
        return np.array([100 + self.shown], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.sign_in and seed is not None and "ray" in sys.modules:
            node = sys.modules["ray"].get_runtime_context().get_node_id()
            Path(self.sign_in, node).touch()
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        if self.fails_with:
            raise self.fails_with
        self.steps, reward = self.steps + 1, float(action == self.shown)
        return self._show(), reward, self.steps == 5, False, {}


gymnasium.register("Echo-v0", Echo)
COMMON = {"preprocessors": [{"type": "standardize"}], "network": dense(32), "discount": 0.3}
APEX = COMMON | {
    "n_step": 2,
    "memory": {"type": "prioritized", "capacity": 5000},
    "exploration": {"epsilon": 0.9},
    "optimizer": {"learning_rate": 0.01},
    "warmup_steps": 400,
    "execution": {"samplers": 2, "replay_shards": 2, "fragment_steps": 100},
}


def descendants():
    return psutil.Process().children(recursive=True)


def named(title):
    own = descendants()
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if p in own and title in " ".join(p.info["cmdline"] or ())]


def assert_none_left(processes):
    deadline = time.monotonic() + 30
    while left := [
        p.info["name"]
        for p in psutil.process_iter(["name", "status"])
        if p in processes and p.info["status"] != psutil.STATUS_ZOMBIE
    ]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


def assert_solved(agent):
    assert graphrl.evaluate(agent, Echo()).mean_return == 5


class Saboteur(graphrl.Callback):
    def on_start(self, session):
        self.victims, self.seen = ["ray::Sampler", "ray::Shard"], []
        session.every(800, self.strike)

    def strike(self, session):
        self.seen += descendants()
        listening = [c.laddr.ip for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening
        assert set(listening) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert not named("dashboard/dashboard.py")
        if self.victims:
            victim = named(self.victims.pop(0))[0]
            assert not any(
                "libtorch" in m.path or "libtensorflow" in m.path for m in victim.memory_maps()
            )
            victim.kill()


def own_ray_survives_losses():
    agent = make_agent("Echo-v0", "torch", **APEX)
    result = graphrl.train(agent, steps=8000, callbacks=[saboteur := Saboteur()])
    assert (result.steps, result.updates, len(result.returns)) == (8000, 1900, 1600)
    assert_solved(agent)
    assert_none_left(saboteur.seen)


def ctrl_c_saves_and_leaves_no_process():
    command = [sys.executable, "-m", "graphrl", "train", "apex_cartpole", "--out", "run"]
    changes = ["--backend", "numpy", "--set", "execution.samplers=1"]
    process = psutil.Popen([*command, *changes], start_new_session=True)
    while not (
        Path("run/metrics.jsonl").exists() and "loss" in Path("run/metrics.jsonl").read_text()
    ):
        assert process.poll() is None
        time.sleep(0.1)
    started = descendants()
    assert len(started) > 4
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert_none_left(started)
    agent = graphrl.Agent.load("run", "numpy")
    assert memory_size(agent) == agent.steps > 1000


def on_a_cluster_of_two_nodes():
    import ray
    from ray.cluster_utils import Cluster

    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    with confined():
        cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            cluster.add_node(num_cpus=1)
            ray.init(cluster.address)
            for case in (two_nodes_share, policy_gradients, other_memories, failing_environments):
                case()
            ray.shutdown()
            apex_joins_and_resumes(cluster.address)
        finally:
            ray.shutdown()
            cluster.shutdown()


def apex_joins_and_resumes(address):
    Path("nodes").mkdir()
    fields = APEX | {
        "run": {"env": "Echo-v0", "env_options": {"sign_in": os.path.abspath("nodes")}}
    }
    agent = make_agent(None, **fields | {"execution": APEX["execution"] | {"address": address}})
    graphrl.train(agent, steps=1000, out="run")
    assert len(list(Path("nodes").iterdir())) == 2
    agent = graphrl.Agent.load("run", "numpy")
    assert (memory_size(agent), agent.updates) == (1000, 150)
    assert on_host(agent, agent.algorithm.memory.priorities, np.arange(1000)).std() > 0.01
    assert np.isin(stored(agent).outcome.discount.round(4), np.float32([0, 0.09])).all()
    graphrl.train(agent, steps=1400, out="run")
    assert memory_size(agent) == 2400
    assert agent.updates == 500
    assert_solved(agent)


def two_nodes_share():
    import ray

    large, waits = np.ones(250_000, np.uint8), []
    methods = {"give": lambda _: large, "node": lambda _: ray.get_runtime_context().get_node_id()}
    pool = Pool("source", type("Source", (), methods), 4, lambda _: ())
    nodes = [pool.result(pool.call(number, "node")) for number in range(4)]
    assert nodes[0] == nodes[2] != nodes[1] == nodes[3]
    # A plain `ray.get` of a large result from another node often takes a second after a `ray.put`.
    for number in [0, 1] * 20:
        call = pool.first_done([pool.call(number, "give")])
        shared, started = pool.share(large), time.monotonic()
        assert pool.result(call).sum() == large.size
        waits.append(time.monotonic() - started)
        del shared
    pool.close()
    assert sum(wait > 1 for wait in waits) <= 1, waits


def policy_gradients():
    fields = COMMON | {"execution": {"samplers": 2}, "optimizer": {"learning_rate": 0.03}}
    ppo = make_agent("Echo-v0", type="ppo", rollout_steps=200, epochs=4, batch_size=64, **fields)
    assert graphrl.train(ppo, steps=4000, num_envs=2).updates == 20 * 4 * 4
    assert_solved(ppo)
    impala = make_agent("Echo-v0", type="impala", rollout_steps=128, **fields)
    assert graphrl.train(impala, steps=128 * 150, num_envs=4).updates == 150
    assert np.isfinite(records(impala).extras["log_prob"]).all()
    assert_solved(impala)


def other_memories():
    spread = {
        "execution": {"samplers": 1, "fragment_steps": 50},
        "warmup_steps": 100,
        "batch_size": 4,
    }
    recurrent = {"network": [{"type": "gru", "units": 4}], "sequence_steps": 3}
    fields = spread | recurrent | {"memory": APEX["memory"]}
    team = make_agent(Crowd(), type="qmix", **fields)
    assert graphrl.train(team, Crowd(), 200).updates == 25
    agent = make_agent(
        "Echo-v0", value={"type": "iqn", "quantiles": 4}, demonstrations={}, **fields
    )
    agent.add_demonstrations(demonstrations.record(lambda x: int(x[0] - 100), Echo(), 2))
    assert graphrl.train(agent, steps=200).metrics["margin_loss"] >= 0
    assert (agent.learner.clock.held().permanent, memory_size(agent)) == (10, 210)


def failing_environments():
    class Failing(graphrl.Callback):
        def on_log(self, session, metrics):
            raise KeyError

    agent = make_agent(Crowd(), type="vdn", execution={"samplers": 1}, warmup_steps=9999)
    with pytest.raises(KeyError):
        graphrl.train(agent, Crowd(), 5000, callbacks=[Failing()])
    assert (memory_size(agent), agent.steps, agent.uses_masks) == (1024, 1024, True)
    agent = make_agent(Echo(), execution={"samplers": 1})
    with pytest.raises(ZeroDivisionError, match="its own words"):
        graphrl.train(agent, Echo(fails_with=ZeroDivisionError("its own words")), 1000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    sent = psutil.net_io_counters(pernic=True)["outward"].packets_sent
    assert not sent, f"{sent} packets were sent outward"
