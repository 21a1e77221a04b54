"""What a checkpoint holds, and how an agent is made from one."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl import spaces, storage, tree
from graphrl.agents import scheduling
from graphrl.agents.format_1 import upgraded_training
from graphrl.algorithms.base import Algorithm
from graphrl.errors import DataError
from graphrl.execution.choosing import Device, is_installed
from graphrl.spaces.codec import Codec
from graphrl.spaces.team_codec import TeamCodec
from graphrl.spec_files import SpecSource, upgraded

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent

FORMAT_VERSION = 2
LATEST, BEST = "latest", "best"
"""The checkpoints' folders inside a run folder."""

Folder = str | os.PathLike[str]


def content(agent: "Agent", policy_only: bool, notes: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint holds. `notes` are for the run that the agent belongs to."""
    codec = agent.codec
    named = {
        "observation": codec.observation_space,
        "action": codec.action_space,
        "state": codec.state_space,
    }
    state = {
        "spec": agent.to_spec(),
        "backend": agent.backend,
        "spaces": {
            name: spaces.to_json(space) for name, space in named.items() if space is not None
        },
        "steps": agent.steps,
        "updates": agent.updates,
        "offline_updates": agent.executor.host.offline_updates,
        "span": scheduling.span_of(agent).steps,
        "uses_masks": agent.uses_masks,
        "masks_come_in_info": codec.masks_come_in_info,
        "notes": notes,
    }
    if policy_only:
        state["weights"] = _without_target(agent.get_weights())
    else:
        state["training"] = {
            "executor": agent.executor.get_state(),
            "learner": agent.learner.get_state(),
            "episodes": agent.episodes,
            "own_loop": agent.own_loop.get_state(),
        }
    return state


def in_memory(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content that no longer refers to the agent's memory."""

    def copied(value: object) -> object:
        if not isinstance(value, storage.Chunks):
            return value
        return storage.Chunks(list(map(np.array, value.pieces)))

    return tree.map_leaves(copied, state)


def save(agent: "Agent", folder: Folder, policy_only: bool, notes: dict[str, Any]) -> None:
    """Write a checkpoint."""
    state = content(agent, policy_only, notes)
    for path, value in policy_of(state)["weights"].items():
        if not np.isfinite(value).all():  # It would not load.
            raise DataError(f"{path} holds NaN or infinity, so {folder} was left as it was")
    storage.write(Path(folder), FORMAT_VERSION, state)


def _without_target(weights: dict[str, Any]) -> dict[str, Any]:
    return {path: x for path, x in weights.items() if not path.startswith("target/")}


def policy_of(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, such that loading it leaves out the memory."""
    return (
        state
        if "weights" in state
        else state | {"weights": state["training"]["executor"]["variables"]}
    )


def run_steps(state: dict[str, Any]) -> int:
    """The `run_steps` of the agent in a checkpoint's content."""
    return int(state["steps"] + state.get("offline_updates", 0))


def is_run(folder: Folder) -> bool:
    """Whether a folder is a run folder."""
    return (
        Path(folder, LATEST, storage.MANIFEST).exists()
        and not Path(folder, storage.MANIFEST).exists()
    )


def read(folder: Folder) -> dict[str, Any]:
    """The content of a checkpoint, or of a run folder's latest one."""
    path = Path(folder, LATEST) if is_run(folder) else Path(folder)
    state, checksum = storage.read(path, FORMAT_VERSION)
    state["notes"].setdefault("mark", str(checksum))  # Only a run gives its checkpoints one.
    return state | {"spec": upgraded(state["spec"])}


def _backend_for(state: dict[str, Any], backend: str, device: Device) -> str:
    """For "auto", the backend that saved this, as only there does a run go on exactly."""
    can_stay = is_installed(state["backend"]) and (state["backend"], device) != ("numpy", "cuda")
    return state["backend"] if backend == "auto" and can_stay else backend


def completed(spec: SpecSource | Algorithm, saved: dict[str, Any]) -> Algorithm:
    """A copy of a spec, with saved values in place of today's defaults for keys that it omits."""
    given = Algorithm.from_spec(spec)
    omitted = (given.fields().keys() - given.model_fields_set) & saved.keys()
    if not omitted:
        return given.clone()
    return type(given)(**given.fields() | {key: saved[key] for key in omitted}).clone()


def load(
    kind: type["Agent"],
    state: dict[str, Any],
    backend: str,
    spec: SpecSource | Algorithm | None,
    device: Device | None = None,
) -> "Agent":
    """An agent as it was when `state` was saved."""
    algorithm = completed(state["spec"] if spec is None else spec, state["spec"])
    observations, actions, *rest = map(spaces.from_json, state["spaces"].values())
    codec = (
        TeamCodec(observations, actions, rest[0] if rest else None)
        if algorithm.for_teams
        else Codec(observations, actions)
    )
    device = device or ("cpu" if algorithm.device == "cpu" else "auto")
    agent = kind(algorithm, codec, _backend_for(state, backend, device), device)
    if spec is not None and "weights" not in state:
        saved, given = state["spec"], agent.to_spec()
        for key in ("memory", "n_step", "sequence_steps", "burn_in_steps", "rollout_steps"):
            if _layout(given.get(key)) != _layout(saved.get(key)):
                raise DataError(
                    f"the saved memory needs the saved spec's {key!r}: {saved.get(key)}"
                )
    restore(agent, state)
    return agent


def restore(agent: "Agent", state: dict[str, Any]) -> None:
    """Put a checkpoint's content into an agent that was built for it."""
    agent.executor.host.steps, agent.executor.host.updates = state["steps"], state["updates"]
    agent.executor.host.offline_updates = state.get("offline_updates", 0)
    if "span" in state and agent.spec.run.steps == state["spec"]["run"]["steps"]:
        scheduling.stretch(agent, state["span"])
    agent.had_masks, agent.mark = state["uses_masks"], state["notes"].get("mark")
    agent.codec.masks_come_in_info = state["masks_come_in_info"]
    if "weights" in state:
        weights, own = state["weights"], agent.get_weights()
        _check_paths(weights, _without_target(own))
        is_whole = "training" in state  # Then it has the memory's and optimizers' variables too.
        agent.set_weights({path: x for path, x in weights.items() if path in own or not is_whole})
        agent.learner.clock.restart()
        return
    training = state["training"]
    if "exploration" in training:
        training = upgraded_training(training, state["steps"], agent.algorithm, agent.graph)
    _check_paths(training["executor"]["variables"], agent.graph.variables)
    agent.learner.set_state(training["learner"])
    agent.executor.set_state(training["executor"])
    agent.episodes = training["episodes"]
    agent.own_loop.set_state(training["own_loop"])


def _layout(setting: Any) -> Any:
    """A setting without what matters only when the memory is drawn from."""
    return setting | {"beta": None} if isinstance(setting, dict) else setting


def _check_paths(saved: dict[str, Any], needed: dict[str, Any]) -> None:
    if missing := sorted(needed.keys() - saved.keys()):
        raise DataError(f"the checkpoint has no value for {missing[0]}; has its component changed?")
