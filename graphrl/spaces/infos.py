"""The infos that environments give beside their observations."""

import contextlib
import pickle

import numpy as np

from graphrl.spaces.codec import MASK_KEY, Info, Infos


def share_of(info: Infos, row: int) -> Info:
    """One environment's share of a vector environment's info."""
    if isinstance(info, list):
        return info[row]
    flags = {key: f"_{key}" for key in info if f"_{key}" in info}
    share = {}
    for key, value in info.items():
        if key in flags.values() or (key in flags and not info[flags[key]][row]):
            continue
        if isinstance(value, dict):
            share[key] = share_of(value, row)
        elif (isinstance(value, list | tuple) or np.ndim(value)) and row < len(value):
            share[key] = value[row]
    return share


def masks_by_row(info: Infos, count: int) -> list[Info]:
    """An info for each row of a vector environment, with at least its action mask."""
    if isinstance(info, list):
        return info
    if MASK_KEY not in info:
        return [{}] * count
    masks = {key: info[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in info}
    return [share_of(masks, row) for row in range(count)]


def portable(info: Info) -> Info:
    """The entries of an info that can go to another process."""
    kept = {}
    for key, value in info.items():
        with contextlib.suppress(Exception):  # Any error may come from an object's own pickling.
            kept[key] = pickle.loads(pickle.dumps(value))
    return kept
