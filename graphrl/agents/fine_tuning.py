"""Starting a new agent from the weights of a saved one."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrl.agents import checkpoints
from graphrl.algorithms import Algorithm
from graphrl.errors import DataError
from graphrl.spec_files import SpecSource

if TYPE_CHECKING:
    from graphrl.agents.agent import Agent

_TARGET = "target/"
_FORM = ("auto_scale", "dueling", "mixing_weights")
"""The keys that decide what weights mean, and whose defaults differ between releases."""
_TRAINING_STATE = re.compile(r"(memory|rollouts|target_sync|(.*/)?\w*optimizer)/")
"""A full checkpoint holds these beside the weights, and the new spec may have other kinds."""


def spec_for(spec: SpecSource | Algorithm, state: dict[str, Any]) -> Algorithm:
    """A copy of a spec, whose networks have a checkpoint's form unless it says otherwise."""
    return checkpoints.completed(spec, {k: x for k, x in state["spec"].items() if k in _FORM})


def start_from(agent: "Agent", state: dict[str, Any], folder: checkpoints.Folder) -> None:
    """Give a new agent all the weights and statistics in a checkpoint's content, or refuse."""
    state, weights = checkpoints.policy_of(state), agent.get_weights()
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
    for key in _FORM:
        if key in saved_spec.keys() & spec.keys() and saved_spec[key] != spec[key]:
            yield f"they were trained with {key}={saved_spec[key]!r}"
    for path, value in own.items():
        if path not in saved:
            yield f"the saved {saved_spec['type']} agent has no {path}"
        elif saved[path].shape != value.shape:
            yield f"{path} was saved with the shape {saved[path].shape}, but needs {value.shape}"
    for path in sorted(saved.keys() - own.keys()):
        yield f"this {spec['type']} agent has no place for {path}"
