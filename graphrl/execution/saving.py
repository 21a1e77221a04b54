"""Storages as a checkpoint holds them. The functions here run on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphrl.graph import Storage
from graphrl.graph.frame_columns import FramePool
from graphrl.storage import PART_BYTES, Chunks


def save_storages(storages: Mapping[str, Storage]) -> dict[str, Any]:
    """The rows that have been written. Each frame is stored once here too, a few at a time."""
    arrays: dict[str, Chunks] = {}
    by_pool: dict[FramePool, list[Storage]] = {}
    for path, storage in storages.items():
        if not storage.in_use:
            continue
        if storage.pool is None:
            arrays[path] = Chunks.of(storage.value[: storage.filled()])
        else:
            by_pool.setdefault(storage.pool, []).append(storage)
    return {"arrays": arrays, "pools": [_save_pool(*pair) for pair in by_pool.items()]}


def _save_pool(pool: FramePool, storages: list[Storage]) -> dict[str, Any]:
    tables = [storage.value.frames[: storage.filled()] for storage in storages]
    frames = np.concatenate(tables).ravel()
    identities = np.fromiter(map(id, frames), np.int64, len(frames))
    _, first_use, numbers = np.unique(identities, return_index=True, return_inverse=True)
    count = max(1, PART_BYTES // pool.frame_bytes)
    groups = (frames[first_use[start : start + count]] for start in range(0, len(first_use), count))
    pieces = (np.frombuffer(b"".join(x), np.uint8).reshape(len(x), -1) for x in groups)
    by_table = np.split(numbers.reshape(-1, pool.count), np.cumsum(list(map(len, tables))))
    paths = (storage.path for storage in storages)
    return {"frames": Chunks(pieces), "numbers": dict(zip(paths, by_table, strict=False))}


def load_storages(storages: Mapping[str, Storage], saved: dict[str, Any]) -> None:
    """The inverse of `save_storages`."""
    for path, chunks in saved["arrays"].items():
        chunks.fill(storages[path].value)
    for pool in saved["pools"]:
        rows = (row.tobytes() for piece in pool["frames"].pieces for row in piece)
        frames = np.fromiter(rows, object)
        for path, numbers in pool["numbers"].items():
            storages[path].value[: len(numbers)] = frames[numbers]
