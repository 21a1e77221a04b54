"""Times graphrl through one of its interfaces: WORKLOAD INTERFACE BACKEND [PRECISION]."""

import contextlib
import io
import json
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import benchmarks.envs  # noqa: F401 (it registers them)
from benchmarks.offline_task import random_episodes
from benchmarks.specs import spec_of
from benchmarks.workloads import STARTED, WORKLOADS, Workload, report, time_training


def through_train(workload: Workload, backend: str, out: str | None = None) -> None:
    import graphrl

    agent = graphrl.Agent.from_spec(spec_of(workload), backend=backend)
    if workload.is_offline:
        episodes = zip(*random_episodes(workload.capacity).values(), strict=True)
        agent.add_demonstrations(graphrl.demonstrations.Episode(*x, False) for x in episodes)

    def train(steps: int) -> int:
        if workload.is_offline:
            graphrl.train_offline(agent, steps, out=out)
        else:
            graphrl.train(agent, steps=steps, out=out)
        return agent.updates

    if not workload.samplers:
        time_training(train, workload)
        return
    rate, updates, steps, started = time_one_run(agent, workload.untimed_steps, workload.steps)
    report(rate, updates, steps, started - STARTED)


def time_one_run(agent: Any, untimed_steps: int, steps: int) -> tuple[float, int, int, float]:
    """The rate, updates, steps and start of a stretch within one call, which starts Ray once."""
    import graphrl

    marks = []

    class Clock(graphrl.Callback):
        def on_log(self, session: Any, metrics: Any) -> None:
            if agent.steps >= untimed_steps and (not marks or marks[-1][0] < agent.steps):
                marks.append((agent.steps, agent.updates, time.perf_counter()))

    agent.spec.run.log_every_steps = 256
    graphrl.train(agent, steps=untimed_steps + steps, callbacks=[Clock()])
    steps, updates, seconds = (
        last - first for first, last in zip(marks[0], marks[-1], strict=True)
    )
    return steps / seconds, updates, steps, marks[0][2]


def through_run_folder(workload: Workload, backend: str) -> None:
    """With metrics, and with the checkpoint at the end inside the timed part."""
    with tempfile.TemporaryDirectory() as folder:
        through_train(workload, backend, folder)


def through_loop(workload: Workload, backend: str) -> None:
    import gymnasium

    import graphrl

    env = gymnasium.make(workload.env)
    agent = graphrl.Agent.from_spec(spec_of(workload), env, backend=backend)

    def train(steps: int) -> int:
        observation, _ = env.reset(seed=0)
        for _ in range(steps):
            action = agent.act(observation)
            following, reward, terminated, truncated, _ = env.step(action)
            agent.observe(observation, action, reward, following, terminated, truncated)
            agent.update_if_due()
            observation = env.reset()[0] if terminated or truncated else following
        return agent.updates

    time_training(train, workload)


def through_cli(workload: Workload, backend: str) -> None:
    """The command's own figure: steps per second after its first two rounds."""
    started, printed = time.perf_counter(), io.StringIO()
    from graphrl.cli import main

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(printed),
    ):
        Path("spec.json").write_text(json.dumps(spec_of(workload)))
        total = str(workload.untimed_steps + workload.steps)
        main(["train", "spec.json", "--backend", backend, "--steps", total, "--episodes", "0"])
    pattern = r"Steady speed: ([\d,]+) steps/s \(([\d,]+) steps, ([\d,]+) updates\)"
    rate, steps, updates = (
        int(x.replace(",", "")) for x in re.findall(pattern, printed.getvalue())[0]
    )
    report(rate, updates, steps, time.perf_counter() - started - steps / rate)


if __name__ == "__main__":
    name, interface, backend, precision = [*sys.argv[1:], "float32"][:4]
    interfaces = {
        "train": through_train,
        "folder": through_run_folder,
        "loop": through_loop,
        "cli": through_cli,
    }
    interfaces[interface](replace(WORKLOADS[name], precision=precision), backend)
