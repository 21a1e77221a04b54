"""An agent's schedules as a whole: the run that they span, and whether they let it learn."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from graphrl.components import EpsilonGreedy, Optimizer, Schedule
from graphrl.components.schedules import Span, set_span
from graphrl.errors import SpecError
from graphrl.notices import notice

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent

_PROBES = 64


def span_of(agent: "Agent") -> Span:
    """The run that the agent's schedules follow: `run.steps`, until training goes past that."""
    return agent.algorithm.optimizer.learning_rate.run_span


def stretch(agent: "Agent", steps: int) -> None:
    """Have the agent's schedules follow a run of so many steps."""
    set_span([*agent.graph.paths, *agent.spec.walk()], Span(steps))


@contextlib.contextmanager
def training_for(agent: "Agent", steps: int, is_saved: bool) -> Iterator[None]:
    """Stretch the schedules over so many more steps, or refuse those if they could teach nothing.

    Inside, clones of the agent's spec have the same span, so samplers do.
    """
    start, length = agent.run_steps, span_of(agent).steps
    span = Span(Span(length).reaching(start, start + steps) if steps else length, is_fixed=True)
    set_span([*agent.graph.paths, *agent.spec.walk()], span)
    try:
        if steps:
            _check_learns(_brakes(agent, is_saved), start, start + steps)
        length = span.steps
        yield
    finally:
        stretch(agent, length)


def _brakes(agent: "Agent", is_saved: bool) -> dict[tuple[str, ...], Schedule]:
    """By their place in the spec, the schedules that stop all learning when they are 0.

    A constant 0 freezes on purpose: one part while others learn, or all of an agent in order to
    watch its updates. Only a run that is saved has no use for the latter.
    """
    algorithm, brakes = agent.algorithm, dict[tuple[str, ...], Schedule]()
    rates = [part.learning_rate for part in agent.graph.paths if isinstance(part, Optimizer)]
    main = algorithm.optimizer.learning_rate
    if not main.is_zero() or all(rate.is_zero() for rate in rates):
        brakes["optimizer", "learning_rate"] = main
    if isinstance(clip_ratio := getattr(algorithm, "clip_ratio", None), Schedule):
        brakes["clip_ratio",] = clip_ratio
    return {path: x for path, x in brakes.items() if is_saved or not x.is_zero()}


def _check_learns(brakes: dict[tuple[str, ...], Schedule], start: int, end: int) -> None:
    probes = np.linspace(start, end, _PROBES).astype(int).tolist()
    values = {path: [x.at(n) for n in probes] for path, x in brakes.items()}
    if stuck := [path for path, probed in values.items() if not any(probed)]:
        changes = " ".join(_way_out(path, brakes[path]) for path in stuck)
        raise SpecError(
            f"is 0 from step {start:,} to {end:,}, so nothing would be learned; change it with "
            f"`{changes}`, which --resume takes too, or with Agent.load(folder, spec=...)",
            stuck[0],
        )
    for path, probed in values.items():
        if not any(probed[-3:]) and end - start > _PROBES:
            advice = 'leave out its "steps", and it spans the run'
            notice(f"{'.'.join(path)} is 0 before the run ends; {advice}")


def _way_out(path: tuple[str, ...], schedule: Schedule) -> str:
    can_span = "steps" in schedule.fields() and schedule.at(0) > 0
    return f"--set {'.'.join(path)}{'.steps=100%' if can_span else '=VALUE'}"


def values_at(agent: "Agent", steps: int) -> dict[str, float]:
    """The learning rate and any epsilon, for the logs."""
    values = {"learning_rate": agent.algorithm.optimizer.learning_rate.at(steps)}
    if isinstance(exploration := agent.algorithm.explorer, EpsilonGreedy):
        values["epsilon"] = exploration.epsilon.at(steps)
    return values
