"""Times workloads beside the peers: python -m benchmarks.speed [WORKLOAD...]"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys

from benchmarks.peers import ROOT, peer_python
from benchmarks.workloads import SWEEP, TABLE, WORKLOADS
from graphrl.execution.processor import has_bfloat16

_BACKENDS = ["tensorflow", "torch", "torch_compiled", "numpy"]
_WITH_GOALS = _BACKENDS[:2]
"""The other backends are run once, and through `train` alone."""
_IN_BFLOAT16 = " in bfloat16"
"""Follows a backend's name, for its rows in that precision."""
_JAX_PEERS = {"sbx", "rejax", "rejax-2000"}
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "NPROC": "1",
}

Figures = dict[str, float]
Rows = dict[str, list[Figures]]
Command = tuple[list[str], dict[str, str]]


def measure(command: Command) -> Figures:
    """The figures of one fresh process."""
    arguments, variables = command
    variables = variables | {"PYTHONDONTWRITEBYTECODE": ""}  # Else start-up includes compiling.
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
        if workload.in_graph:
            arguments = [peer_python("rejax"), "-m", "benchmarks.time_rejax", name, peer]
        else:
            arguments = [*prefix, peer_python(peer), "-m", "benchmarks.time_peer", name, peer]
        commands[peer], commands[f"{peer}, one thread"] = (arguments, {}), (arguments, ONE_THREAD)
    # The own loop is written for one plain Gymnasium environment.
    has_loop = "/" not in workload.env and workload.num_envs == 1
    # Over Ray, and with the environment in the graph, only the first backend is timed.
    only_first = prefix or workload.in_graph
    timed = [label for label in backends if not only_first or label.split()[0] == backends[0]]
    for label, interface in itertools.product(timed, interfaces):
        backend, precision = label.split()[0], "bfloat16" if _IN_BFLOAT16 in label else "float32"
        is_offered = backend in _WITH_GOALS and (interface != "loop" or has_loop)
        if interface == "train" or (is_offered and not (workload.samplers or workload.is_offline)):
            arguments = [*prefix, sys.executable, "-m", "benchmarks.time_graphrl", name]
            arguments += [interface, backend, precision]
            commands[f"graphrl {label}, {interface}"] = arguments, {}
    return commands


def _on_jax(label: str) -> bool:
    return label.split(",")[0] in _JAX_PEERS


def _is_own(label: str) -> bool:
    return label.startswith("graphrl")


def _matters(label: str, first: dict[str, Figures]) -> bool:
    """Whether a row has a goal, or is a peer's that may be the fastest of all or on PyTorch."""
    if _is_own(label):
        return label.split(",")[0].split()[1] in _WITH_GOALS
    if label.startswith("rejax"):  # There is a goal for each of its capacities.
        return True
    rivals = [
        figures["rate"]
        for other, figures in first.items()
        if not _is_own(other) and (_on_jax(label) or not _on_jax(other))
    ]
    return first[label]["rate"] >= 0.75 * max(rivals)


def training(name: str, options: argparse.Namespace, repeats: int) -> tuple[Rows, Rows]:
    """The peers' figures, and for each backend those of each interface."""
    commands = commands_of(name, options.backends, options.interfaces)
    first = {label: measure(command) for label, command in commands.items()}
    for peer in WORKLOADS[name].peers:  # Each goes on with its better number of threads.
        del first[min([peer, f"{peer}, one thread"], key=lambda label: first[label]["rate"])]
    repeated = {label: commands[label] for label in first if _matters(label, first)}
    results = first | medians(repeated, repeats, {label: first[label] for label in repeated})
    own: Rows = {}
    for label in filter(_is_own, results):
        own.setdefault(label.split(",")[0], []).append(results[label])
    return {label: [x] for label, x in results.items() if not _is_own(label)}, own


def _rates(runs: list[Figures], over: float = 1, form: str = ",.0f") -> str:
    return " / ".join(format(run["rate"] / over, form) for run in runs) if over else ""


def _fastest(rows: Rows) -> float:
    return max((runs[0]["rate"] for runs in rows.values()), default=0)


def table(name: str, options: argparse.Namespace) -> None:
    peers, own = training(name, options, options.repeats or 3)
    on_torch = _fastest({label: runs for label, runs in peers.items() if not _on_jax(label)})
    print(f"\n### {name}\n")
    ratios = "Over fastest peer", "Over fastest PyTorch peer"
    row("", "Steps/s", *ratios, "Updates per 1,000 steps", "Start-up (s)", "Peak (MB)")
    row("---", *["---:"] * 6)
    for label, runs in (peers | own).items():
        row(
            label,
            _rates(runs),
            _rates(runs, _fastest(peers), ".2f") if label in own else "",
            _rates(runs, on_torch, ".2f") if label in own and "torch" in label else "",
            f"{runs[0]['updates']:.0f}",
            f"{runs[0]['startup']:.1f}",
            f"{runs[0]['memory']:.0f}",
        )


def sweep(names: list[str], options: argparse.Namespace) -> None:
    print("\n### sweep\n")
    row("", "Fastest peer", *options.backends, "Best over peer", "Updates per 1,000 steps")
    row("---", *["---:"] * (3 + len(options.backends)))
    for name in names:
        peers, own = training(name, options, options.repeats or 1)
        best = max(peers, key=lambda label: peers[label][0]["rate"], default=None)
        updates = {f"{runs[0]['updates']:.0f}" for runs in (peers | own).values()}
        in_float32 = {label: runs for label, runs in own.items() if _IN_BFLOAT16 not in label}
        row(
            name,
            f"{best}: {_rates(peers[best])}" if best else "none",
            *(_rates(own.get(f"graphrl {backend}", [])) for backend in options.backends),
            f"{_fastest(in_float32) / _fastest(peers):.2f}" if best else "",
            ", ".join(sorted(updates)),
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
        help=f"of {', '.join(names)}; default: all",
    )
    parser.add_argument("--backends", nargs="+", default=_BACKENDS, choices=_BACKENDS)
    interfaces = ["train", "cli", "loop"]
    parser.add_argument(
        "--interfaces", nargs="+", default=interfaces, choices=[*interfaces, "folder"]
    )
    parser.add_argument("--repeats", type=int, help="default: 3, and 1 in the sweep")
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16"],
        default="float32",
        help="bfloat16 adds rows for graphrl beside those in float32",
    )
    options = parser.parse_args()
    if options.precision == "bfloat16" and not has_bfloat16():
        print("This processor has no bfloat16 instructions, so those rows are left out.")
    elif options.precision == "bfloat16":  # NumPy would only round.
        lowered = [name + _IN_BFLOAT16 for name in options.backends if name != "numpy"]
        options.backends = [*options.backends, *lowered]
    if wrong := set(options.workloads) - set(names):
        parser.error(f"unknown workloads: {', '.join(wrong)}")
    chosen = options.workloads or [*TABLE, "replay", "sweep"]
    for name in filter(TABLE.__contains__, chosen):
        table(name, options)
    if "replay" in chosen:
        replay(options.repeats or 3)
    if wide := [name for name in SWEEP if name in chosen or "sweep" in chosen]:
        sweep(wide, options)


if __name__ == "__main__":
    main()
