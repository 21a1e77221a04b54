"""How much room a memory and its batches take."""

import psutil

from graphrl import tree
from graphrl.components.memories.memory import Memory
from graphrl.errors import BuildError
from graphrl.graph import Storage
from graphrl.graph.frame_columns import FramePool

MAX_CALL_BYTES = 2**24
_USUAL_STACK = 4


def storages(memory: Memory, in_use_only: bool = True) -> list[Storage]:
    """The tables of a memory."""
    tables = (x for x in memory.variables() if isinstance(x, Storage))
    return [x for x in tables if x.in_use or not in_use_only]


def steps_per_call(memory: Memory) -> int:
    """How many steps' observations to hand to a backend at once."""
    row_bytes = sum(column.row_bytes for column in tree.leaves(memory.columns.observation))
    return max(1, MAX_CALL_BYTES // (2 * row_bytes))


def _new_frames(pool: FramePool, stack: int | None) -> int:
    """How many frames of an observation are not in the one before."""
    if stack is None:  # The environment stacks them, in grey or in colour.
        return 3 if pool.count % 3 == 0 and len(pool.shape) == 3 else 1
    if stack > 1 and pool.count % stack == 0:
        return pool.count // stack
    return 1 if pool.count == _USUAL_STACK else pool.count


def bytes_on_host(memory: Memory, stack: int | None) -> int:
    """About what a full memory takes, if preprocessors stack so many frames.

    With None, the environment does that.
    """
    total, observations, pools = 0, tree.leaves(memory.columns.observation), set()
    for storage in storages(memory):
        row_bytes = storage.row_bytes
        if (pool := storage.pool) is not None:
            new = _new_frames(pool, stack) if storage in observations else pool.count
            row_bytes = pool.bytes_per_row(0 if pool in pools else new)
            pools.add(pool)
        total += row_bytes * storage.shape[0]
    return total


def bytes_on_backend(memory: Memory) -> int:
    """What a memory takes inside a backend's graph, where frames are not shared."""
    return sum(storage.row_bytes * storage.shape[0] for storage in storages(memory))


def machine_bytes() -> int:
    """The size of this machine's memory."""
    return int(psutil.virtual_memory().total)


def check_room(key: str, memory: Memory, stack: int | None, capacity: int | None = None) -> int:
    """The bytes of a memory, at any other `capacity`. If they do not fit, the error names `key`."""
    capacity = capacity or memory.capacity
    needed = bytes_on_host(memory, stack) * capacity // memory.capacity
    if needed > (present := machine_bytes()):
        raise BuildError(
            f"{key}: {capacity:,} steps need {needed / 1e9:,.1f} GB, "
            f"but this machine has {present / 1e9:,.1f} GB"
        )
    return needed
