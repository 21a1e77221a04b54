"""Draws the time until PPO solves CartPole, beside the peers: python -m benchmarks.solved

The clock runs from the launch of a process until the greedy policy first averages the target in a
periodic evaluation, whose own time is left out. The start-up is the part up to the end of the first
rollout's updates, so it includes imports and compiling. All libraries have the same settings and
Gymnasium's own environment. Each peer gets one thread or all, whichever is faster for it.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers import ROOT, peer_python
from benchmarks.speed import ONE_THREAD, Figures, Rows, measure, row
from benchmarks.time_to_solve import ENV, TARGET

_BACKENDS = {"numpy": "NumPy", "tensorflow": "TensorFlow", "torch": "PyTorch"}
_PEERS = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}
_OWN_COLOUR, _PEER_COLOUR = "tab:blue", "dimgrey"


def _run(name: str, seed: int, variables: dict[str, str]) -> Figures:
    python = peer_python("sb3") if name in _PEERS else sys.executable
    arguments = [python, "-m", "benchmarks.time_to_solve", name, str(seed), str(time.time())]
    return measure((arguments, variables))


def _median(runs: list[Figures], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def timed(backends: list[str], seeds: int) -> Rows:
    """Each library's runs. They take turns, so that a drift in the machine's speed hits all."""
    labels = {name: f"graphrl on {_BACKENDS[name]}" for name in backends} | _PEERS
    ways = [(name, {}) for name in labels] + [(name, ONE_THREAD) for name in _PEERS]
    rounds = [[_run(name, seed, variables) for name, variables in ways] for seed in range(seeds)]
    rows: Rows = {}
    for (name, _), runs in zip(ways, map(list, zip(*rounds, strict=True)), strict=True):
        both = runs, rows.get(labels[name], runs)
        rows[labels[name]] = min(both, key=lambda runs: _median(runs, "seconds"))
    return rows


def print_table(rows: Rows) -> None:
    """Medians over the seeds. A run that never reaches the target counts with its whole length."""
    row("Library", "Seconds", "Of which start-up", "Steps", "Solved", "Each seed (s)")
    row("---", *["---:"] * 4, "---")
    for label, runs in rows.items():
        times = (f"{_median(runs, key):.1f}" for key in ("seconds", "startup"))
        solved = f"{sum(run['solved'] for run in runs)} of {len(runs)}"
        each = ", ".join(f"{run['seconds']:.1f}" for run in runs)
        row(label, *times, f"{_median(runs, 'steps'):,.0f}", solved, each)


def draw(rows: Rows, path: Path) -> None:
    """A bar for each library's median, with a dot for each seed."""
    figure = Figure(figsize=(7.5, 1.3 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (label, runs) in enumerate(rows.items()):
        colour = _PEER_COLOUR if label in _PEERS.values() else _OWN_COLOUR
        startup, whole = _median(runs, "startup"), _median(runs, "seconds")
        each = [run["seconds"] for run in runs]
        marks = [
            axes.barh(place, startup, 0.6, color=colour, alpha=0.35),
            axes.barh(place, whole - startup, 0.6, left=startup, color=colour),
            axes.scatter(each, [place] * len(each), 18, "black", edgecolors="white", zorder=3),
        ]
        unsolved = sum(not run["solved"] for run in runs)
        text = f"  median {whole:.1f} s" + (f" ({unsolved} never solved it)" if unsolved else "")
        axes.text(max(each), place, text, va="center")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.margins(x=0.22)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"PPO on {ENV}, with the same settings in each library", loc="left")
    axes.set_xlabel(f"Seconds from launch until the greedy policy averages {TARGET}")
    names = ["Start-up", "Training", "One seed"]
    figure.legend(marks, names, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=_BACKENDS, default=list(_BACKENDS))
    parser.add_argument("--seeds", type=int, default=5, help="how many, from 0 on")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images" / "time_to_solve.png")
    options = parser.parse_args()
    rows = timed(options.backends, options.seeds)
    print_table(rows)
    draw(rows, options.out)


if __name__ == "__main__":
    main()
