"""Starting a new agent from the weights of a saved one."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl.agents import checkpoints
from graphrl.errors import DataError

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent

_TARGET = "target/"
_TRAINING_STATE = re.compile(r"(memory|rollouts|target_sync|(.*/)?\w*optimizer)/")
"""A full checkpoint holds these beside the weights, and the new spec may have other kinds."""


def start_from(agent: "Agent", folder: checkpoints.Folder) -> None:
    """Give a new agent all of a checkpoint's weights and statistics, or refuse."""
    state, weights = checkpoints.policy_of(checkpoints.read(folder)), agent.get_weights()
    own = {path: x for path, x in weights.items() if not path.startswith(_TARGET)}
    others = agent.graph.variables.keys() - weights.keys()
    saved = {
        path: x
        for path, x in state["weights"].items()
        if path in own
        or not (path in others or path.startswith(_TARGET) or _TRAINING_STATE.match(path))
    }
    for misfit in _misfits(saved, own, state["spec"], agent.to_spec()):
        advice = "the networks, preprocessors and spaces must be those of the saved agent"
        raise DataError(f"the weights in {folder} do not fit: {misfit}; {advice}")
    agent.set_weights(saved)
    if "reset_target" in agent.graph.entry_points:
        agent.executor.function("reset_target", on_host=True)()


def _misfits(
    saved: dict[str, np.ndarray],
    own: dict[str, np.ndarray],
    saved_spec: dict[str, Any],
    spec: dict[str, Any],
) -> Iterator[str]:
    for path, value in own.items():
        if path not in saved:
            yield f"the saved {saved_spec['type']} agent has no {path}"
        elif saved[path].shape != value.shape:
            yield f"{path} was saved with the shape {saved[path].shape}, but needs {value.shape}"
    for path in sorted(saved.keys() - own.keys()):
        yield f"this {spec['type']} agent has no place for {path}"
    if (form := saved_spec.get("mixing_weights")) != spec.get("mixing_weights"):
        yield f"they were trained with mixing_weights={form!r}"
