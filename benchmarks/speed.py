"""Times workloads beside the peers: python -m benchmarks.speed [WORKLOAD...]"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
_PACKAGES = {
    "sb3": [
        "stable-baselines3",
        "sb3-contrib",
        "sbx-rl",
        "cpprb",
        "ale-py",
        "opencv-python-headless",
    ],
    "tianshou": ["tianshou"],
    "xuance": [
        "numpy<2",
        "gymnasium<1.3",
        "pettingzoo==1.25.0",
        "opencv-python-headless<4.12",
        "torch",
        "scipy",
        "PyYAML",
        "pygame",
        "tqdm",
        "pyglet==1.5.15",
        "tensorboard",
        "wandb",
        "imageio",
    ],
}
_JAX_PEERS = {"sbx"}

Figures = dict[str, float]
Command = tuple[list[str], dict[str, str]]


def peer_python(peer: str) -> str:
    """The interpreter of a peer's own environment, which is made on first use."""
    name = peer if peer in _PACKAGES else "sb3"
    folder = ROOT / "benchmarks" / ".peers" / name
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-m", "pip", "install", "-q", "-c", str(ROOT / "constraints.txt")]
        subprocess.run([*install, *_PACKAGES[name]], check=True)
        if name == "xuance":  # Its own list asks for torchvision, which brings another PyTorch.
            subprocess.run([*install, "--no-deps", "xuance==1.4.4"], check=True)
        (folder / "installed").touch()
    return python


def measure(command: Command) -> Figures:
    """The figures of one fresh process."""
    arguments, variables = command
    done = subprocess.run(
        arguments, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def medians(commands: dict[str, Command], repeats: int) -> dict[str, Figures]:
    """The median figures of each command, run in turn."""
    rounds = [
        {name: measure(command) for name, command in commands.items()} for _ in range(repeats)
    ]
    return {
        name: {key: statistics.median(run[name][key] for run in rounds) for key in rounds[0][name]}
        for name in commands
    }


def with_better_threads(arguments: list[str], peer: str) -> Command:
    """A peer's command with one thread or all, whichever is faster."""
    one = (
        {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "NPROC": "1"}
        if peer in _JAX_PEERS
        else {}
    )
    options = [(arguments, one | {"OMP_NUM_THREADS": "1"}), (arguments, {})]
    return max(options, key=lambda command: measure(command)["rate"])


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def training(name: str, backends: list[str], interfaces: list[str], repeats: int) -> None:
    workload = WORKLOADS[name]
    commands = {
        peer: with_better_threads(
            [peer_python(peer), "-m", "benchmarks.time_peer", name, peer], peer
        )
        for peer in workload.peers
    }
    for backend in backends:
        for interface in interfaces:
            # The own loop is written for a plain Gymnasium id.
            if interface != "loop" or "/" not in workload.env:
                arguments = [
                    sys.executable,
                    "-m",
                    "benchmarks.time_graphrl",
                    name,
                    interface,
                    backend,
                ]
                commands[f"graphrl {backend}, {interface}"] = arguments, {}
    results = medians(commands, repeats)
    print(f"\n### {name}\n")
    row(
        "",
        "Steps/s",
        "Over fastest peer",
        "Over fastest PyTorch peer",
        "Updates per 1,000 steps",
        "Start-up (s)",
        "Peak (MB)",
    )
    row("---", *["---:"] * 6)
    peers = {peer: results[peer]["rate"] for peer in workload.peers}
    fastest = max(peers.values(), default=0)
    fastest_torch = max((rate for peer, rate in peers.items() if peer not in _JAX_PEERS), default=0)
    for label, figures in results.items():
        rate = figures["rate"]
        ratios = [f"{rate / fastest:.2f}" if peers and label not in peers else ""]
        ratios += [f"{rate / fastest_torch:.2f}" if peers and "torch" in label else ""]
        row(
            label,
            f"{rate:,.0f}",
            *ratios,
            f"{figures['updates']:.0f}",
            f"{figures['startup']:.1f}",
            f"{figures['memory']:.0f}",
        )


def replay(repeats: int) -> None:
    pythons = {"cpprb": peer_python("cpprb"), "graphrl": sys.executable}
    commands: dict[str, Command] = {
        f"{library}, {capacity:,} steps": (
            [python, "-m", "benchmarks.time_replay", library, str(capacity)],
            {},
        )
        for capacity in (10**5, 10**6, 10**7)
        for library, python in pythons.items()
    }
    results = medians(commands, repeats)
    print("\n### replay\n")
    row("", "Add one (µs)", "Over cpprb", "Sample 64 and update (µs)", "Over cpprb")
    row("---", *["---:"] * 4)
    for label, figures in results.items():
        peer = results[label.replace("graphrl", "cpprb")]
        cells = [
            (f"{x:.1f}", "" if figures is peer else f"{peer[key] / x:.2f}")
            for key, x in figures.items()
        ]
        row(label, *cells[0], *cells[1])


def main() -> None:
    names = [*WORKLOADS, "replay"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(names)}; default: all"
    )
    parser.add_argument(
        "--backends", nargs="+", default=["tensorflow", "torch", "torch_compiled", "numpy"]
    )
    parser.add_argument(
        "--interfaces", nargs="+", default=["train"], choices=["train", "folder", "cli", "loop"]
    )
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if wrong := set(options.workloads) - set(names):
        parser.error(f"unknown workloads: {', '.join(wrong)}")
    for name in options.workloads or names:
        if name == "replay":
            replay(options.repeats)
        else:
            training(name, options.backends, options.interfaces, options.repeats)


if __name__ == "__main__":
    main()
