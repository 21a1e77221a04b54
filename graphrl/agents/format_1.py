"""The training state of a checkpoint of format 1, in today's form.

There the memory was kept by the learner, beside the executor's variables, and each mode had one
random stream for all its draws.
"""

from typing import Any

import numpy as np

from graphrl import tree
from graphrl.algorithms import Algorithm, OffPolicy
from graphrl.components import Memory, Prioritized
from graphrl.components.memories.memory import NO_RECORD
from graphrl.graph import Graph, Storage
from graphrl.host import SAMPLERS
from graphrl.storage import Chunks

State = dict[str, Any]


def _whole(chunks: Chunks) -> np.ndarray:
    return np.concatenate([*chunks.pieces] or [np.zeros(0, np.int64)])


class _Ring:
    """The saved steps."""

    def __init__(self, saved: State, capacity: int, margins: np.ndarray) -> None:
        self.size, self.permanent, self.inserted = saved["counts"]
        self.observations, self.length = saved["observations"], capacity - self.permanent
        self.columns: dict[str, np.ndarray] = {k: _whole(x) for k, x in saved["columns"].items()}
        self.columns["margin"] = np.pad(margins, (0, self.size - len(margins)))

    def previous(self) -> np.ndarray:
        """For each slot, the number of the step before it."""
        slots, successor = np.arange(self.size), self.columns["successor"]
        newest = self.inserted - 1
        numbers = np.where(slots < self.permanent, slots, newest - (newest - slots) % self.length)
        previous = np.full(self.size, NO_RECORD)
        previous[successor[successor != slots]] = numbers[successor != slots]
        return previous

    def of_steps(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """A column's entries for some steps, or zero where there is no step."""
        slots = self.permanent + (numbers - self.permanent) % self.length
        column = np.pad(self.columns[name], (0, 1))
        return column[np.where(numbers == NO_RECORD, self.size, slots)]


def _storages(ring: _Ring, memory: Memory) -> State:
    arrays: dict[Storage, np.ndarray | Chunks] = {}
    pools, columns = [], memory.columns
    pairs = zip(
        tree.leaves(columns.observation), tree.leaves(columns.next_observation), strict=True
    )
    for (before, after), saved in zip(pairs, ring.observations, strict=True):
        if "frames" not in saved:
            arrays |= {before: saved["before"], after: saved["after"]}
            continue
        frames = saved["frames"]
        if before.dtype == "bool":
            frames = Chunks(np.packbits(piece, 1) for piece in frames.pieces)
        numbers = dict(zip((before.path, after.path), saved["numbers"], strict=True))
        pools.append({"frames": frames, "numbers": numbers})
    named = columns._asdict() | (columns.extras or {})
    for name, rows in ring.columns.items():
        if isinstance(storage := named.get(name), Storage):
            arrays[storage] = rows.reshape(-1, *storage.shape[1:])
    if memory.is_linked:
        arrays |= {memory.successor: ring.columns["successor"], memory.previous: ring.previous()}
    chunked = {x.path: y if isinstance(y, Chunks) else Chunks.of(y) for x, y in arrays.items()}
    return {"arrays": chunked, "pools": pools}


def _sum_tree(levels: list[Storage], masses: np.ndarray) -> dict[str, Chunks]:
    arrays = {}
    for level, parents in zip(levels, [*levels[1:], None], strict=True):
        arrays[level.path] = Chunks.of(masses)
        if parents is not None:
            masses = np.pad(masses, (0, -len(masses) % 16)).reshape(-1, 16).sum(1)
    return arrays


def _episodes(actor: State, ring: _Ring, algorithm: Algorithm) -> State:
    previous, (observation, mask) = actor["previous"], actor["seen"]
    links = algorithm.first_links(len(previous))
    if "previous" in links:
        links["previous"] = previous
    if "running_return" in links:
        links["running_return"] = ring.of_steps("running_return", previous)
    if isinstance(algorithm, OffPolicy) and (window := algorithm.window()):
        links["place"] = (
            ring.of_steps("place", previous) + (previous != NO_RECORD)
        ) % window.length
    zeros = {
        path: np.zeros((len(previous) * shape[0], *shape[1:]), dtype)
        for path, (shape, dtype) in algorithm.state_shapes["collect"].items()
    }
    return {
        "observation": observation,
        "mask": mask,
        "preprocessor_state": actor["preprocessor_state"],
        "network_state": zeros | actor["network_state"],
        "links": links,
    }


def upgraded_training(training: State, steps: int, algorithm: Algorithm, graph: Graph) -> State:
    """The state, for an algorithm that was built from its spec."""
    learner, executor, memory = training["learner"], training["executor"], algorithm.steps_memory
    prefix, variables = graph.paths[memory], dict(executor["variables"])
    if isinstance(algorithm, OffPolicy):
        own = dict(learner["memory"])
        ring = _Ring(own.pop("steps"), memory.capacity, learner["margins"])
        clock = {"warm_at": learner["warm_at"], "due_at": learner["due_at"]}
    else:
        own = {"used": learner["used"]}
        ring = _Ring(learner["rollouts"], learner["capacity"], np.zeros(0))
        due_at = steps - (ring.inserted - learner["used"]) + memory.capacity // 2
        clock = {"capacity": learner["capacity"], "due_at": due_at}
    storages = _storages(ring, memory)
    if isinstance(memory, Prioritized):
        storages["arrays"] |= _sum_tree(memory.tree, _whole(own.pop("masses")))
    own |= {"inserted": ring.inserted, "permanent": ring.permanent}
    for path, variable in graph.variables.items():
        if path.startswith((f"{prefix}/", "other_optimizer/")):
            variables[path] = own.get(
                path.removeprefix(f"{prefix}/"), graph.initial_values[variable]
            )

    streams = {
        f"{x}/{kind}": state for x, state in executor["generators"].items() for kind in SAMPLERS
    }
    streams |= dict.fromkeys(("learn/double", "learn/permutation"), learner["generator"])
    streams["warm-up/uniform"] = training["exploration"]

    def with_episodes(holder: State | None) -> State | None:
        if holder is None or "actor" not in holder:
            return holder
        return holder | {"actor": _episodes(holder["actor"], ring, algorithm)}

    return {
        "executor": executor | {"variables": variables, "storages": storages, "streams": streams},
        "learner": clock | {"metrics": learner["metrics"], "keeps_masks": "mask" in ring.columns},
        "episodes": with_episodes(training["episodes"]),
        "own_loop": with_episodes(training["own_loop"]),
    }
