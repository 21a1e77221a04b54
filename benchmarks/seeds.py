"""Times many seeds, as whole commands with their start-up: python -m benchmarks.seeds WHAT"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers import ROOT, peer_python
from benchmarks.specs import spec_of
from benchmarks.speed import ONE_THREAD, measure, row
from benchmarks.workloads import SEED_STEPS, SEEDS, WORKLOADS

_WORKLOAD = "graph-ppo-4"
_COMMANDS = 8


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _train(spec: str, out: Path, *options: str) -> None:
    command = [sys.executable, "-m", "graphrl", "train", spec, "--out", str(out), *options]
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # Else start-up includes compiling.
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")


def _graphrl(folder: Path, backend: str) -> tuple[float, float]:
    """Steps per second, and updates per 1,000 steps. Each seed writes its run folder."""
    spec = spec_of(WORKLOADS[_WORKLOAD])
    spec["run"] |= {"steps": SEED_STEPS, "log_every_steps": SEED_STEPS // 10}
    (file := folder / "spec.json").write_text(json.dumps(spec))
    options = "--seeds", f"0-{SEEDS - 1}", "--episodes", "0", "--backend", backend
    seconds = _seconds(lambda: _train(str(file), folder / "runs", *options))
    ends = [json.loads(x.read_text().splitlines()[-1]) for x in folder.rglob("metrics.jsonl")]
    steps, updates = (sum(end[key] for end in ends) for key in ("steps", "updates"))
    assert steps == SEEDS * SEED_STEPS, steps
    return steps / seconds, 1000 * updates / steps


def beside_rejax(repeats: int, backend: str) -> None:
    """The "seeds" row. Rejax is timed on all threads and on one, and its better rate counts."""
    arguments = [peer_python("rejax"), "-m", "benchmarks.time_rejax", _WORKLOAD, "vmap"]
    results: dict[str, list[tuple[float, float]]] = {}
    for _ in range(repeats):
        for threads, variables in {"": {}, ", one thread": ONE_THREAD}.items():
            started, figures = time.perf_counter(), measure((arguments, variables))
            whole = SEEDS * SEED_STEPS / (time.perf_counter() - started)
            for label, rate in {"whole process": whole, "once compiled": figures["rate"]}.items():
                results.setdefault(f"rejax{threads}, {label}", []).append(
                    (rate, figures["updates"])
                )
        with tempfile.TemporaryDirectory() as folder:
            results.setdefault("graphrl, whole command", []).append(_graphrl(Path(folder), backend))
    rates = {label: statistics.median(x for x, _ in runs) for label, runs in results.items()}
    row("", "Steps/s", "graphrl over it", "Updates per 1,000 steps")
    row("---", *["---:"] * 3)
    for label, rate in rates.items():
        ratio = rates["graphrl, whole command"] / rate
        row(label, f"{rate:,.0f}", f"{ratio:.2f}", f"{results[label][0][1]:.1f}")


def beside_commands(repeats: int, backend: str) -> None:
    """Eight seeds of dqn_cartpole in one command, and in eight commands one after another."""

    def timed(*options: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            return _seconds(
                lambda: _train("dqn_cartpole", Path(out), "--backend", backend, *options)
            )

    rounds = [
        (
            timed("--seeds", f"0-{_COMMANDS - 1}"),
            sum(timed("--seed", str(seed)) for seed in range(_COMMANDS)),
        )
        for _ in range(repeats)
    ]
    together, apart = map(statistics.median, zip(*rounds, strict=True))
    row("One command (s)", f"{_COMMANDS} commands (s)", "Share")
    row(*["---:"] * 3)
    row(f"{together:.1f}", f"{apart:.1f}", f"{together / apart:.2f}")


def main() -> None:
    comparisons = {"rejax": beside_rejax, "commands": beside_commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=comparisons, help="what to compare with")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    comparisons[options.what](options.repeats, options.backend)


if __name__ == "__main__":
    main()
