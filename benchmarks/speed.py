"""Times workloads beside the peers: python -m benchmarks.speed [WORKLOAD...]"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.workloads import SWEEP, TABLE, WORKLOADS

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
    "rllib": [
        "ray[rllib]",
        "torch",
        "--editable",
        f"{ROOT}[ray]",
    ],  # graphrl starts its Ray safely.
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
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "NPROC": "1",
}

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


def medians(
    commands: dict[str, Command], repeats: int, *rounds: dict[str, Figures]
) -> dict[str, Figures]:
    """The median figures of each command, run in turn. Some `rounds` may be done."""
    while len(rounds) < repeats:
        rounds += ({name: measure(command) for name, command in commands.items()},)
    return {
        name: {key: statistics.median(run[name][key] for run in rounds) for key in rounds[0][name]}
        for name in commands
    }


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def commands_of(name: str, backends: list[str], interfaces: list[str]) -> dict[str, Command]:
    """Each peer with one thread and with all, then graphrl on each backend and interface."""
    workload, commands = WORKLOADS[name], {}
    prefix = [str(ROOT / "scripts" / "isolated")] if workload.samplers else []
    for peer in workload.peers:
        arguments = [*prefix, peer_python(peer), "-m", "benchmarks.time_peer", name, peer]
        commands[peer], commands[f"{peer}, one thread"] = (arguments, {}), (arguments, _ONE_THREAD)
    # The own loop is written for one plain Gymnasium environment.
    has_loop = "/" not in workload.env and workload.num_envs == 1
    for backend, interface in itertools.product(backends, interfaces):
        if interface == "train" or (not workload.samplers and (interface != "loop" or has_loop)):
            arguments = [*prefix, sys.executable, "-m", "benchmarks.time_graphrl", name]
            commands[f"graphrl {backend}, {interface}"] = [*arguments, interface, backend], {}
    return commands


def _on_jax(label: str) -> bool:
    return label.split(",")[0] in _JAX_PEERS


def _matters(label: str, first: dict[str, Figures]) -> bool:
    """Whether a row is graphrl's, or a peer's that may be the fastest of all or on PyTorch."""
    rivals = [
        figures["rate"]
        for other, figures in first.items()
        if not other.startswith("graphrl") and (_on_jax(label) or not _on_jax(other))
    ]
    return label.startswith("graphrl") or first[label]["rate"] >= 0.75 * max(rivals)


def training(name: str, backends: list[str], interfaces: list[str], repeats: int) -> None:
    commands, peers = commands_of(name, backends, interfaces), WORKLOADS[name].peers
    first = {label: measure(command) for label, command in commands.items()}
    for peer in peers:  # Each goes on with its better number of threads.
        del first[min([peer, f"{peer}, one thread"], key=lambda label: first[label]["rate"])]
    repeated = {label: commands[label] for label in first if _matters(label, first)}
    results = first | medians(repeated, repeats, {label: first[label] for label in repeated})
    rates = {label: x["rate"] for label, x in results.items() if not label.startswith("graphrl")}
    on_torch = [rate for label, rate in rates.items() if not _on_jax(label)]
    print(f"\n### {name}\n")
    ratios = "Over fastest peer", "Over fastest PyTorch peer"
    row("", "Steps/s", *ratios, "Updates per 1,000 steps", "Start-up (s)", "Peak (MB)")
    row("---", *["---:"] * 6)
    for label, figures in results.items():
        rate, is_compared = figures["rate"], peers and label not in rates
        row(
            label,
            f"{rate:,.0f}",
            f"{rate / max(rates.values()):.2f}" if is_compared else "",
            f"{rate / max(on_torch):.2f}" if is_compared and "torch" in label else "",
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
    names = [*WORKLOADS, "replay", "sweep"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"of {', '.join(names)}; default: all with a goal",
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
    chosen = options.workloads or [*TABLE, "replay"]
    for name in [name for given in chosen for name in (SWEEP if given == "sweep" else [given])]:
        if name == "replay":
            replay(options.repeats)
        else:
            training(name, options.backends, options.interfaces, options.repeats)


if __name__ == "__main__":
    main()
