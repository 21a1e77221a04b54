"""Training an agent: in its environment, or from its demonstrations alone."""

import contextlib
import functools
from collections.abc import Callable, Sequence

from graphrl.agents.agent import Agent, check_is_agent
from graphrl.agents.checkpoints import Folder
from graphrl.agents.imitating import add_named_demonstrations, needed_by
from graphrl.algorithms import Run
from graphrl.envs import EnvSource
from graphrl.errors import SpecError
from graphrl.runs.callbacks import Callback, Evaluate, Session
from graphrl.runs.collecting import collecting
from graphrl.runs.folder import RunFolder
from graphrl.runs.loop import Loop, Training


def train(
    agent: Agent,
    env: EnvSource = None,
    steps: int | None = None,
    *,
    num_envs: int | None = None,
    out: Folder | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = False,
) -> Training:
    """Train for `steps` more environment steps, going on with the episodes of the last call.

    Args:
        agent: The agent.
        env: An id, an `Env`, a `VectorEnv`, a `ParallelEnv`, or a function that makes one. By
            default the one that the agent was last trained or built on.
        steps: Summed over all environments. By default `run.steps`. They all step together, so a
            call may take a few more, which count towards the next call's.
        num_envs: How many copies to make from an id or a function. By default `run.num_envs`.
        out: A run folder, for metrics and checkpoints: a new one, or the one this agent continues.
        callbacks: Called in this order.
        progress: Show a progress bar.
    """
    check_is_agent(agent)
    live, run, steps = agent.live, agent.spec.run, agent.spec.run.changed(steps=steps).steps
    callbacks = _with_evaluation(callbacks, run)
    folder = None if out is None else RunFolder(out, agent)
    session = Session(agent, [*callbacks, folder] if folder else callbacks)
    with contextlib.ExitStack() as stack:
        agent.spec.run, envs = stack.enter_context(live.training(run, env, agent.codec, num_envs))
        _check_evaluations(agent, callbacks)
        add_named_demonstrations(agent)  # A policy-only checkpoint does not hold them.
        agent.learner.clock.expect(envs.count)
        if folder is not None:
            agent.spec.run = agent.spec.run.changed(num_envs=envs.count)
            stack.enter_context(folder.writing(session))
        goal = agent.steps - live.surplus + steps
        steps = max(0, goal - agent.steps)
        stack.enter_context(agent.learner.watched(*_update_hooks(session)))
        loop = Loop(session, folder, progress)
        collector = stack.enter_context(collecting(agent, live.env, envs, loop.ended))
        live.surplus = 0
        training = loop.run(collector, steps)
        if agent.spec.execution.samplers:
            live.close()  # The samplers had environments of their own.
        else:
            live.surplus = max(0, agent.steps - goal)
        return training


def train_offline(
    agent: Agent,
    updates: int | None = None,
    *,
    out: Folder | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = False,
) -> Training:
    """Make so many more updates from the agent's demonstrations, without an environment step.

    For schedules, logs and evaluations, each update counts as a step of the run.

    Args:
        agent: An agent with demonstrations.
        updates: By default `run.steps`.
        out: A run folder, for metrics and checkpoints: a new one, or the one this agent continues.
        callbacks: Called in this order.
        progress: Show a progress bar.
    """
    check_is_agent(agent)
    needed_by(agent.algorithm)
    try:
        updates = agent.spec.run.changed(steps=updates).steps
    except SpecError as error:
        raise SpecError(error.problem, ("updates",)) from None
    callbacks = _with_evaluation(callbacks, agent.spec.run)
    _check_evaluations(agent, callbacks)
    add_named_demonstrations(agent)
    agent.learner.clock.expect(0)
    folder = None if out is None else RunFolder(out, agent)
    session = Session(agent, [*callbacks, folder] if folder else callbacks)
    with (
        folder.writing(session) if folder else contextlib.nullcontext(),
        agent.learner.watched(*_update_hooks(session)),
    ):
        return Loop(session, folder, progress).run(None, updates)


class _SpecsEvaluation(Evaluate):
    """The evaluation that `run.evaluate_every_steps` asks for."""


def _with_evaluation(callbacks: Sequence[Callback], run: Run) -> list[Callback]:
    callbacks, every = list(callbacks), run.evaluate_every_steps
    if every and not any(isinstance(x, Evaluate) for x in callbacks):
        callbacks.append(_SpecsEvaluation(None, every, run.evaluation_episodes, run.target_return))
    return callbacks


def _check_evaluations(agent: Agent, callbacks: Sequence[Callback]) -> None:
    """Refuse now what would otherwise fail at the first evaluation."""
    for callback in callbacks:
        if isinstance(callback, Evaluate) and callback.episodes:
            try:
                run, given = agent.live.for_evaluation(agent.spec.run, callback.env)
            except ValueError:
                if not isinstance(callback, _SpecsEvaluation):
                    raise
                advice = "train on an id or a factory, or add graphrl.Evaluate(another_env, ...)"
                path = ("run", "evaluate_every_steps")
                raise SpecError(f"needs an environment of its own; {advice}", path) from None
            if given is None:
                run.env_id()


def _update_hooks(session: Session) -> list[Callable[..., None] | None]:
    names = ("on_update_start", "on_update_end")
    return [functools.partial(session.notify, n) if session.hooks(n) else None for n in names]
