"""Training an agent in its environment."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from graphrl.agents.agent import Agent, check_is_agent
from graphrl.agents.checkpoints import Folder
from graphrl.agents.imitating import add_named_demonstrations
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
        env: An id, an `Env`, a `VectorEnv` or a `ParallelEnv`. By default the spec's `run.env`.
        steps: Summed over all environments, which all step together. By default `run.steps`.
        num_envs: How many copies to make from an id. By default `run.num_envs`.
        out: A run folder, for metrics and checkpoints: a new one, or the one this agent continues.
        callbacks: Called in this order.
        progress: Show a progress bar.
    """
    check_is_agent(agent)
    run = agent.spec.run.changed(steps=steps)
    if num_envs is not None and not isinstance(env, str | None):
        raise ValueError("num_envs makes copies from an id; pass a list or a vector environment")
    callbacks = _with_evaluation(agent, env, callbacks)
    folder = None if out is None else RunFolder(out, agent)
    session = Session(agent, [*callbacks, folder] if folder else callbacks)
    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(run.open(env, agent.codec, num_envs))
        add_named_demonstrations(agent)  # A policy-only checkpoint does not hold them.
        agent.learner.check_environments(envs.count)
        if folder is not None:
            agent.spec.run = agent.spec.run.as_trained(env, envs.count)
            stack.enter_context(folder.writing(session))
        bar = stack.enter_context(
            tqdm(total=run.steps, unit="step", disable=not progress, dynamic_ncols=True)
        )
        stack.enter_context(agent.learner.watched(*_update_hooks(session)))
        loop = Loop(session, folder, bar)
        return loop.run(stack.enter_context(collecting(agent, env, envs, loop.ended)), run.steps)


def _with_evaluation(agent: Agent, env: EnvSource, callbacks: Sequence[Callback]) -> list[Callback]:
    """The callbacks, with the evaluation that the spec asks for unless they have their own."""
    run = agent.spec.run
    is_object = env is not None and not isinstance(env, str)
    own = [callback for callback in callbacks if isinstance(callback, Evaluate)]
    if is_object and any(callback.env is env for callback in own):
        raise ValueError("evaluating during training needs an environment of its own")
    if own or run.evaluate_every_steps is None:
        return list(callbacks)
    if is_object:
        advice = "train on an id, or pass graphrl.Evaluate(another_env, ...) as a callback"
        path = ("run", "evaluate_every_steps")
        raise SpecError(f"needs an environment of its own; {advice}", path)
    return [
        *callbacks,
        Evaluate(env, run.evaluate_every_steps, run.evaluation_episodes, run.target_return),
    ]


def _update_hooks(session: Session) -> list[Any]:
    names = ("on_update_start", "on_update_end")
    return [functools.partial(session.notify, n) if session.hooks(n) else None for n in names]
