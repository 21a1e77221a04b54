"""A whole agent spec: converted, checked by a build, and written."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from graphrl.agents import Agent
from graphrl.algorithms import Algorithm, Run
from graphrl.conversion import off_policy, on_policy
from graphrl.conversion.blocks import Block, Json, Note
from graphrl.conversion.execution import drop_machine_settings, run_settings
from graphrl.conversion.preprocessors import preprocessors
from graphrl.conversion.updates import update_block
from graphrl.envs.making import inspect_environment, is_atari
from graphrl.errors import BuildError, DataError, SpecError
from graphrl.spaces import Branches
from graphrl.spaces.codec import Codec
from graphrl.spec_files import SpecSource, open_spec, with_least_memory

_AGENTS: dict[str, Callable[[Block, Branches], Json]] = {
    "actor_critic": on_policy.actor_critic,
    "apex": off_policy.apex,
    "dqfd": off_policy.dqfd,
    "dqn": off_policy.dqn,
    "impala": on_policy.impala,
    "ppo": on_policy.ppo,
    "sac": off_policy.sac,
    "single_impala": on_policy.impala,
}
_DROPPED = {
    "the environment is the one that was named, and gives the spaces": (
        "environment_spec",
        "state_space",
        "action_space",
        "internal_states_space",
    ),
    "a run folder has the checkpoints and metrics": ("saver_spec", "summary_spec"),
    "the run's length is the one that was named": ("max_timesteps",),
    "it is for debugging RLgraph": (
        "auto_build",
        "visualize",
        "store_last_memory_batch",
        "store_last_q_table",
    ),
    "graphrl's agent of this type has no use for it": (
        "exploration_spec",
        "value_function_spec",
        "value_function_optimizer_spec",
    ),
}


class Conversion(NamedTuple):
    """A spec for graphrl, and what did not carry over into it."""

    spec: dict[str, Any]
    notes: list[Note]


def _translated(agent: Block, run: Run, codec: Codec) -> dict[str, Any]:
    if own := sorted(agent.data.keys() & Algorithm.model_fields.keys() - {"discount", "device"}):
        raise agent.refusal(own[0], "this is a key of graphrl's specs, which need no converting")
    translate = _AGENTS[agent.choice("type", _AGENTS, suffix="agent")]
    fields: dict[str, Any] = translate(agent, codec.branches)
    discount = agent.number("discount", 0.99 if fields["type"] == "impala" else 0.98, high=1)
    steps = preprocessors(agent, codec.observation_space, is_atari(run.env))
    settings = {"env": run.env, "steps": run.steps} | run_settings(agent) | fields.pop("run", {})

    drop_machine_settings(agent)
    agent.block("observe_spec").drop_rest("each step is stored at once")
    update_block(agent).drop_rest("graphrl's agent of this type has no use for it")
    for reason, keys in _DROPPED.items():
        agent.drop(reason, *keys)
    agent.refuse_unread()

    spec = {"type": fields["type"], "discount": discount, "preprocessors": steps or None}
    spec |= {"auto_scale": False} | fields  # The spec's learning rates were chosen without it.
    return {key: x for key, x in spec.items() if x is not None} | {"run": settings}


def _check(spec: dict[str, Any], codec: Codec) -> None:
    """Build the agent, but without its memory, which need not fit this machine."""
    try:
        Algorithm.from_spec(spec)
        Agent(Algorithm.from_spec(with_least_memory(spec)), codec, "numpy")
    except (BuildError, SpecError) as error:
        problem = f"the converted spec does not build for {spec['run']['env']}"
        raise SpecError(f"{problem}: {error}") from error


def _write(spec: dict[str, Any], path: Path) -> None:
    if os.path.lexists(path):
        raise DataError(f"{path} exists; remove it, or choose another file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(json.dumps(spec, indent=2) + "\n")
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error}") from error


def convert(
    source: SpecSource, env: str, steps: int, out: str | os.PathLike[str] | None = None
) -> Conversion:
    """Turn one of RLgraph's agent specs into a spec that builds, with RLgraph's defaults.

    A key that would change the algorithm, or that is unknown, is refused with a `SpecError`.

    Args:
        source: RLgraph's spec, as a dict or a JSON file.
        env: The id of the environment to train on.
        steps: The length of the run, which the schedules span.
        out: A new file to write the spec to.
    """
    run = Run(env=env, steps=steps)
    with open_spec(source) as data:
        agent = Block(data)
    codec, _ = inspect_environment(run.env_id(), run.making, for_team=False)
    spec = _translated(agent, run, codec)
    _check(spec, codec)
    if out is not None:
        _write(spec, Path(out))
    return Conversion(spec, sorted(set(agent.notes)))
