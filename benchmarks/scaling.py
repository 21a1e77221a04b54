"""How costs grow: python -m benchmarks.scaling [MEASUREMENT...]

Those that start Ray belong in a network namespace: scripts/isolated python -m ...
"""

import functools
import pickle
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import graphrl
from benchmarks.specs import spec_of
from benchmarks.time_graphrl import time_one_run
from benchmarks.workloads import WORKLOADS
from examples.stock_control import StockControl
from graphrl.algorithms import OffPolicy
from graphrl.distributed.sampler import Job, Sampler
from graphrl.distributed.shard import PriorityUpdate, Shard, parts_of_shard
from graphrl.execution.ray_cluster import connected
from graphrl.spaces import Dict, Discrete, unbounded

ATARI_STEPS = 100_000


def update_microseconds(spec: dict[str, str], size: int, backend: str) -> float:
    """For a team that shares parameters, whose agents each see 18 numbers and have 5 actions."""
    names, rng = [f"agent_{i}" for i in range(size)], np.random.default_rng(0)
    spaces = [Dict(dict.fromkeys(names, space)) for space in (unbounded((18,)), Discrete(5))]
    agent = graphrl.Agent.from_spec(
        spec, observation_space=spaces[0], action_space=spaces[1], backend=backend
    )
    for _ in range(200):
        seen, following = ({name: rng.normal(size=18) for name in names} for _ in range(2))
        agent.observe(seen, agent.act(seen), {names[0]: rng.normal()}, following, {}, {})
    return min(timeit.repeat(agent.update, number=50, repeat=4)) / 50 * 1e6


def teams() -> None:
    print("| Algorithm | Backend | 3 agents (µs) | 30 agents (µs) | Growth |")
    print("| --- | --- | ---: | ---: | ---: |")
    for spec in (
        {"type": "vdn"},
        {"type": "qmix"},
        {"type": "qtran"},
        {"type": "qtran", "variant": "alt"},
    ):
        for backend in ("tensorflow", "torch"):
            few, many = (update_microseconds(spec, size, backend) for size in (3, 30))
            name = " ".join(spec.values())
            print(f"| {name} | {backend} | {few:,.0f} | {many:,.0f} | {many / few:.1f} |")


def stock_control() -> None:
    """The example's component beside the same task in plain Python."""
    specs = {
        "dqn, 4 environments": {"type": "dqn", "run": {"num_envs": 4}},
        "ppo, 32 environments": {
            "type": "ppo",
            "rollout_steps": 1024,
            "batch_size": 256,
            "epochs": 4,
            "run": {"num_envs": 32},
        },
    }
    print("| Agent | Plain Python (steps/s) | Component (steps/s) | Gain |")
    print("| --- | ---: | ---: | ---: |")
    for name, spec in specs.items():
        plain, component = (
            steady_rate(spec, env, 61_440) for env in ("PlainStockControl-v0", StockControl())
        )
        print(f"| {name} | {plain:,.0f} | {component:,.0f} | {component / plain:.1f} |")


def steady_rate(spec: dict[str, object], env: str | graphrl.Environment, steps: int) -> float:
    agent = graphrl.Agent.from_spec(spec, env, backend="tensorflow")
    graphrl.train(agent, steps=4096)
    return steps / graphrl.train(agent, steps=steps).seconds


def capacity() -> None:
    """The compiled loop with ever larger memories."""
    print("| Capacity | Uniform (steps/s) | With dqn-extras' options (steps/s) |")
    print("| ---: | ---: | ---: |")
    workload = WORKLOADS["graph-dqn"]
    sizes, kinds = (10**4, 10**7), (False, True)
    agents = {
        (size, x): graphrl.Agent.from_spec(
            spec_of(replace(workload, capacity=size, extras=x)), backend="tensorflow"
        )
        for x in kinds
        for size in sizes
    }
    # In turns, as the machine's speed drifts. The median leaves out the round that compiles.
    rounds = [
        {key: 40_000 / graphrl.train(agent, steps=40_000).seconds for key, agent in agents.items()}
        for _ in range(7)
    ]
    for size in sizes:
        uniform, extras = (statistics.median(rates[size, x] for rates in rounds) for x in kinds)
        print(f"| {size:,} | {uniform:,.0f} | {extras:,.0f} |")


def atari_memory() -> None:
    spec = {
        "type": "dqn",
        "network": [],
        "warmup_steps": 10**9,
        "memory": {"capacity": ATARI_STEPS},
    }
    graphrl.train(graphrl.Agent.from_spec(spec, "ALE/Pong-v5", backend="numpy"), steps=10)
    before = psutil.Process().memory_info().rss
    agent = graphrl.Agent.from_spec(spec, "ALE/Pong-v5", backend="numpy")
    graphrl.train(agent, steps=ATARI_STEPS)
    grown = psutil.Process().memory_info().rss - before
    print(f"Pong: the process grew by {grown / ATARI_STEPS:,.0f} bytes for each step")


def long_run() -> None:
    """A million steps of dqn-small with a run folder. Its memory is full after the first 20,000."""

    class Watch(graphrl.Callback):
        def on_log(self, session: graphrl.Session, metrics: dict[str, float]) -> None:
            if metrics["steps"] % 100_000 == 0:
                megabytes = psutil.Process().memory_info().rss / 1e6
                print(f"{metrics['steps']:,} steps: {megabytes:,.1f} MB")

    agent = graphrl.Agent.from_spec(spec_of(WORKLOADS["dqn-small"]))
    with tempfile.TemporaryDirectory() as folder:
        graphrl.train(agent, steps=1_000_000, out=folder, callbacks=[Watch()])


def milliseconds(function: Callable[[], object], number: int = 5) -> float:
    return min(timeit.repeat(function, number=number, repeat=3)) / number * 1e3


def checkpoints() -> None:
    """Saving, loading and evaluating, with a full memory of the usual size and ten times that."""
    print("| Steps in the memory | Save (ms) | Load (ms) | Size (MB) | Evaluation (steps/s) |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    for steps in (10**5, 10**6):
        spec = {
            "type": "dqn",
            "warmup_steps": 10**9,
            "memory": {"type": "prioritized", "capacity": steps},
        }
        agent = graphrl.Agent.from_spec(spec, "CartPole-v1", backend="numpy")
        graphrl.train(agent, steps=steps, num_envs=100)
        with tempfile.TemporaryDirectory() as folder:
            save = milliseconds(functools.partial(agent.save, folder), 1)
            load = milliseconds(functools.partial(graphrl.Agent.load, folder, "numpy"), 1)
            size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
        started = time.perf_counter()
        rate = sum(graphrl.evaluate(agent, episodes=500).lengths) / (time.perf_counter() - started)
        print(f"| {steps:,} | {save:.0f} | {load:.0f} | {size:.0f} | {rate:,.0f} |")


def samplers() -> None:
    """Steps per second with an environment that waits 5 ms in each."""
    print("| Agent | 1 sampler | 8 samplers | Ratio |")
    print("| --- | ---: | ---: | ---: |")
    for name in ("ppo", "impala", "dqn"):
        rates = []
        for count in (1, 8):
            spec = {"type": name, "execution": {"samplers": count}}
            agent = graphrl.Agent.from_spec(spec, "SlowCartPole-v0")
            rates.append(time_one_run(agent, 2048 if count == 1 else 8192, 2048 * count)[0])
        print(
            f"| {name} | {rates[0]:,.0f} | {rates[1]:,.0f} | {rates[1] / rates[0]:.1f} |",
            flush=True,
        )


def apex_costs() -> None:
    """What each part of Ape-X spends on a fragment of 256 steps, or on one update."""
    for name in ("dqn-small", "atari"):
        spec = spec_of(WORKLOADS[name]) | {
            "memory": {"type": "prioritized", "capacity": 2000},
            "n_step": 3,
        }
        agent = graphrl.Agent.from_spec(spec | {"warmup_steps": 0})
        job = Job(agent.spec.clone(), agent.codec, "numpy", None, 1, {}, 1, False)
        weights, algorithm = agent.get_weights(), agent.algorithm
        assert isinstance(algorithm, OffPolicy)
        shard = Shard(*parts_of_shard(algorithm, 2000), 0, None)
        sample = functools.partial(Sampler(job).sample, weights, 0, 0, 256)
        fragment, count = sample()[1], min(64, algorithm.updates_per_call)
        shard.add(0, fragment)
        shape = algorithm.batch_shape(count, 1)
        batch, (slots, _), inserted = drawn = shard.draw([], shape, 0)
        updates = [PriorityUpdate(slots.ravel(), np.ones(slots.size, np.float32), inserted)]
        costs = {
            "sampler, ms a fragment": milliseconds(sample, 1),
            "shard, ms a fragment": milliseconds(functools.partial(shard.add, 0, fragment)),
            "shard, ms an update": milliseconds(functools.partial(shard.draw, updates, shape, 0))
            / count,
            "learner, ms an update": milliseconds(
                functools.partial(agent.learner.learn_from, batch, count)
            )
            / count,
            "fragment, kB": len(pickle.dumps(fragment)) / 1e3,
            "batch, kB": len(pickle.dumps(drawn)) / count / 1e3,
            "weights, kB": len(pickle.dumps(weights)) / 1e3,
        }
        print(name, *(f"  {label}: {value:,.3f}" for label, value in costs.items()), sep="\n")
    spec = {"type": "dqn", "warmup_steps": 10**9, "execution": {"samplers": 2, "fragment_steps": 8}}
    with connected(None, 3):
        agent, used = (
            graphrl.Agent.from_spec(spec, "CartPole-v1", backend="numpy"),
            time.process_time(),
        )
        graphrl.train(agent, steps=8 * 2000)
        print(f"learner, ms of Ray's calls a fragment: {(time.process_time() - used) / 2:.2f}")


if __name__ == "__main__":
    functions = atari_memory, teams, long_run, checkpoints, capacity, stock_control
    on_ray = samplers, apex_costs
    measurements = {x.__name__.replace("_", "-"): x for x in (*functions, *on_ray)}
    for name in sys.argv[1:] or list(measurements)[: len(functions)]:
        measurements[name]()
