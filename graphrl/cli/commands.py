"""What each command does. The docstrings are their help texts."""

import inspect
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import graphrl
from graphrl import Agent, Algorithm, Evaluation, GraphRLError, SpecError, Training
from graphrl.agents import checkpoints, scheduling
from graphrl.cli import experiments
from graphrl.cli.catalog import describe_fields, kinds, reference, summary_of
from graphrl.execution.choosing import Device, cheapest_backend
from graphrl.experiments.jobs import env_of, train_to_the_end
from graphrl.overrides import changed_for_resuming, parse_assignment, read_spec
from graphrl.runs import diagrams, video
from graphrl.schema import json_schema
from graphrl.spec import normalise, unknown
from graphrl.spec_files import shipped_specs, with_least_memory


def _read_spec(options: Namespace) -> Algorithm:
    return read_spec(options.spec, map(parse_assignment, options.set), options.env)


def _built(spec: Algorithm) -> Agent:
    spec.device = "cpu"
    return Agent.from_spec(spec, env_of(spec), backend=cheapest_backend(spec))


def _loaded(
    folder: Path,
    backend: str | None = None,
    device: Device | None = None,
    changes: Sequence[str] = (),
    env: str | None = None,
) -> Agent:
    """The saved agent without its memory, which may not even fit this machine."""
    state = checkpoints.policy_of(checkpoints.read(folder))
    spec = Algorithm.from_spec(with_least_memory(state["spec"]))
    spec = read_spec(spec, map(parse_assignment, changes), env) if changes else spec
    backend = backend or ("auto" if device == "cuda" else cheapest_backend(spec))
    return checkpoints.load(Agent, state, backend, spec, device)


def _new_run(options: Namespace) -> tuple[Agent, Path]:
    spec = _read_spec(options)
    spec.run = spec.run.changed(steps=options.steps, seed=options.seed)
    spec.device = options.device or spec.device
    backend = options.backend or "auto"
    agent = Agent.from_spec(spec, env_of(spec), backend=backend, weights=options.weights)
    return agent, options.out or experiments.new_folder(options.spec)


def _resumed_run(options: Namespace) -> tuple[Agent, Path]:
    given = options.spec, options.env, options.seed, options.seeds, options.weights, options.out
    if any(x is not None for x in given):
        raise GraphRLError("--resume takes no SPEC, --env, --seed, --seeds, --from or --out")
    if not checkpoints.is_run(options.resume):
        raise GraphRLError(
            f"{options.resume} is not a run folder; a sweep goes on when you repeat its command"
        )
    state = checkpoints.read(options.resume)
    spec = changed_for_resuming(state["spec"], options.set)
    spec.run = spec.run.changed(steps=options.steps)
    has_new_total = options.steps is not None or spec.run.steps != state["spec"]["run"]["steps"]
    if has_new_total and spec.run.steps < (done := checkpoints.run_steps(state)):
        raise GraphRLError(f"--steps is the run's total, and it has {done:,} already")
    device = options.device or (spec.device if spec.device != state["spec"]["device"] else None)
    agent = checkpoints.load(Agent, state, options.backend or "auto", spec, device)
    if has_new_total:
        scheduling.stretch(agent, spec.run.steps)
    return agent, options.resume


def _summary(scores: Evaluation) -> str:
    spread = f"{scores.mean_return:.1f} +/- {scores.std_return:.1f}"
    summary = f"Mean return over {len(scores.returns)} evaluation episodes: {spread}"
    own = ", ".join(f"{agent} {mean:.1f}" for agent, mean in scores.mean_agent_returns.items())
    return f"{summary}\nBy agent: {own}" if own else summary


def _print_work(agent: Agent, result: Training) -> None:
    (steps, updates, seconds), work = result.steady, f"{result.updates:,} updates"
    if agent.spec.runs_offline:
        place, rate = "offline", f"{updates / seconds:,.0f} updates/s ({updates:,} updates)"
    else:
        place, work = f"on {agent.spec.run.env}", f"{result.steps:,} steps and {work}"
        rate = f"{steps / seconds:,.0f} steps/s ({steps:,} steps, {updates:,} updates)"
    print(f"Trained {place} with {agent.backend}: {work} in {result.seconds:.1f} s")
    if updates:
        print(f"Steady speed: {rate}")


def train(options: Namespace) -> None:
    """train an agent into a run folder, then evaluate it"""
    if options.spec is None and options.resume is None:
        raise GraphRLError("give a SPEC, or --resume DIR")
    if options.seeds is None and options.workers is not None:
        raise GraphRLError("--workers is for several runs; add --seeds")
    if options.seeds is not None and options.resume is None:
        experiments.sweep(options)
        return
    agent, folder = _new_run(options) if options.resume is None else _resumed_run(options)
    try:
        result = train_to_the_end(agent, folder, options.episodes, progress=True)
    except (KeyboardInterrupt, SystemExit):
        imports = [word for module in options.modules for word in ("--import", module)]
        print(
            f"To go on: graphrl train --resume {shlex.join([str(folder), *imports])}",
            file=sys.stderr,
        )
        raise
    _print_work(agent, result)
    print(f"Saved in {folder}")
    if result.evaluation is not None:
        print(_summary(result.evaluation))


def evaluate(options: Namespace) -> None:
    """measure a saved agent's policy"""
    if not options.episodes:
        raise GraphRLError("--episodes must be at least 1")
    agent = _loaded(options.folder, options.backend, options.device, options.set, options.env)
    agent.spec.run = agent.spec.run.changed(evaluate_by_sampling=options.sample)
    if not options.json:
        print(f"Evaluating the agent that was saved after {agent.run_steps:,} steps")
    scores = graphrl.evaluate(agent, options.env, options.episodes, seed=options.seed)
    figures = {
        "mean_return": scores.mean_return,
        "std_return": scores.std_return,
        "steps": agent.run_steps,
    }
    episodes = {"returns": scores.returns, "lengths": scores.lengths}
    own = {str(name): returns for name, returns in scores.agent_returns.items()}
    data = figures | episodes | ({"agent_returns": own} if own else {})
    print(json.dumps(data) if options.json else _summary(scores))
    if options.video is not None:
        video.record_video(agent, options.video, options.env, options.seed)


def validate(options: Namespace) -> None:
    """check a spec, and build it for its environment"""
    if (spec := _read_spec(options)).run.env is None:
        print(f"{options.spec} is valid. Pass --env to check that it also builds.")
        return
    size = _built(spec).parameter_count
    print(f"{options.spec} is valid, and builds for {spec.run.env} with {size:,} parameters.")


def convert(options: Namespace) -> None:
    """turn an agent spec of RLgraph's into a spec for graphrl"""
    notes = graphrl.convert(options.file, options.env, options.steps, options.out).notes
    keys: dict[tuple[str, str], list[str]] = {}
    for note in notes:
        keys.setdefault((note.kind, note.reason), []).append(note.key)
    for (kind, reason), alike in keys.items():
        print(f"{kind.capitalize()} {', '.join(alike)}: {reason}.")
    print(f"Wrote {options.out}, which builds for {options.env}.")


def graph(options: Namespace) -> None:
    """show a spec's components, with their spaces and parameters"""
    agent = _built(_read_spec(options))
    print(diagrams.component_tree(agent))
    if options.out is not None:
        diagrams.draw_dataflow(agent, options.of, options.out)


def export(options: Namespace) -> None:
    """write a saved agent's greedy policy as ONNX and as a SavedModel"""
    if options.batch_size == 0:
        raise GraphRLError("--batch-size must be at least 1")
    agent, folder = _loaded(options.folder), options.out or options.folder / "export"
    for form in options.format or ("onnx", "saved_model"):
        path = folder / ("policy.onnx" if form == "onnx" else "saved_model")
        inputs = graphrl.export(agent, path, form, options.batch_size)
        rows = "" if options.batch_size else " for a batch of 1, and any other size"
        shapes = ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in inputs.items())
        print(f"Wrote {path}, which takes {shapes}{rows}")


def list_types(options: Namespace) -> None:
    """show the shipped specs and component types"""
    if options.markdown:
        print(reference(), end="")
        return
    groups = kinds()
    if options.name is None:
        print("shipped specs:", *shipped_specs(), sep="\n  ")
        for group, members in groups.items():
            print(f"\n{group}:")
            for kind in members:
                print(f"  {kind.type_name:<20}{summary_of(kind)}")
        return
    named = [(str(kind.type_name), kind) for members in groups.values() for kind in members]
    named += [("run", graphrl.Run), ("execution", graphrl.Execution)]
    if not (matches := [pair for pair in named if normalise(pair[0]) == normalise(options.name)]):
        raise SpecError(unknown("type", options.name, dict(named)))
    for name, kind in matches:
        print(f"{name}: {inspect.getdoc(kind)}\n")
        for field, default, description in describe_fields(kind):
            print(f"  {field} ({default})\n      {description}")


def schema(options: Namespace) -> None:
    """print the JSON Schema of specs, for editors"""
    print(json.dumps(json_schema(), indent=1))
