"""The greedy policy, preprocessing included, as a function of named tensors, for other runtimes."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from graphrl import ops, seeding, spaces, tree
from graphrl.agents.agent import Agent, check_is_agent
from graphrl.components import Select
from graphrl.execution.exporting import write_policy
from graphrl.graph import with_episode_state
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict
from graphrl.spaces.codec import MASK_KEY
from graphrl.spaces.team_codec import CUT_OFF, TeamCodec
from graphrl.tree import Tree

Format = Literal["onnx", "saved_model"]


def _named(prefix: str, values: Tree) -> dict[str, np.ndarray]:
    """Leaves by names that both formats allow, such as `observation_camera_0`."""
    named: dict[str, np.ndarray] = {}
    for key, value in tree.keyed_leaves(values).items():
        name = re.sub(r"[^A-Za-z0-9_]", "_", f"{prefix}_{key}" if key else prefix)
        named[f"{name}_{len(named)}" if name in named else name] = value
    return named


def _team_action(codec: TeamCodec, members: tuple[Tree, ...]) -> Tree:
    """One tensor [B, agents, ...] if the agents' actions have one form, and else each by name."""
    forms = {None if isinstance(x, dict | tuple) else (tuple(x.shape), x.dtype) for x in members}
    if len(forms) == 1 and None not in forms:
        return ops.stack(members, 1)
    return dict(zip(codec.agents, members, strict=True))


def export(
    agent: Agent, path: str | Path, format: Format = "onnx", batch_size: int | None = None
) -> dict[str, np.ndarray]:
    """Write the policy as an ONNX file or a SavedModel folder. Returns an example of its inputs.

    It takes batches of any size, unless `batch_size` fixes one.
    """
    check_is_agent(agent)
    is_free, rows = batch_size is None, 1 if batch_size is None else batch_size
    if rows < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    algorithm, branches, space = agent.algorithm, agent.codec.branches, agent.codec.input_space
    unused: dict[str, AnySpace] = {}
    if algorithm.for_teams and isinstance(space, Dict):
        unused = {key: x for key, x in space.items() if key in ("state", CUT_OFF)}  # By acting.
        space = Dict([pair for pair in space.items() if pair[0] not in unused])
    elif isinstance(space, Dict) and isinstance(
        first := next(iter(algorithm.preprocessors), None), Select
    ):
        space = Dict([pair for pair in space.items() if str(pair[0]) in first.keys])
    observation = spaces.sample(space, (rows,), seeding.generator(0, "export"))
    legal = agent.codec.legal(None, rows)

    def act(states: Tree, observation: Tree, mask: Tensor) -> tuple[Tensor, Tree]:
        for key, x in unused.items():
            zeros = ops.zeros((rows, *(x.shape or ())), spaces.graph_dtype(x).name)
            observation = observation | {key: zeros}
        return with_episode_state(
            states,
            lambda: algorithm.choose(
                algorithm.network_input(algorithm.before_memory(observation)), mask
            ),
        )

    states = agent.executor.call_on_host(act, {}, observation, legal)[1]
    inputs = _named("observation", observation) | _named(
        "state", [np.zeros_like(x) for x in states.values()]
    )
    inputs |= {MASK_KEY: legal} if agent.uses_masks else {}

    def policy(given: dict[str, Tensor]) -> dict[str, np.ndarray]:
        values = (given[name] for name in inputs)
        seen, before = tree.unflatten(observation, values), tree.unflatten(states, values)
        real = ops.constant(legal)
        indices, after = act(before, seen, given[MASK_KEY] & real if MASK_KEY in given else real)
        members = branches.members(indices)
        if isinstance(agent.codec, TeamCodec):
            members = _team_action(agent.codec, members)
        outputs = _named("action", members)
        return outputs | _named("next_state", [after[key] for key in states])

    write_policy(format, agent.executor, policy, inputs, Path(path), is_free)
    return inputs
