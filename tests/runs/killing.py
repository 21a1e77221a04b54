"""Train the spec.json in a folder, and kill and resume the run fifty times or more.

Each run is forked from this process, as imports would take longer than all the rest.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
import tensorboard.compat.proto.event_pb2
import tensorboard.summary.writer.record_writer  # noqa: F401

from graphrl.cli import main
from graphrl.runs.folder import _versions

MANIFEST = Path("run/latest/checkpoint.json")
KILLS, KILLS_DURING_A_SAVE, MOST_KILLS = 50, 5, 500


def written():
    return MANIFEST.exists() and MANIFEST.stat().st_mtime_ns


def kill_after_a_save(arguments, seconds):
    """Whether the kill came during a later save."""
    before, command = written(), ["train", "--backend", "numpy", *arguments]
    process = multiprocessing.get_context("fork").Process(target=main, args=[command])
    process.start()
    while written() == before:
        assert process.is_alive()
        time.sleep(0.001)
    time.sleep(seconds)
    process.kill()
    process.join()
    return len(list(MANIFEST.parent.iterdir())) > 2


if __name__ == "__main__":
    _versions()  # It is cached.
    os.chdir(sys.argv[1])
    rng, kills, during_a_save = np.random.default_rng(0), 0, 0
    while kills < KILLS or during_a_save < KILLS_DURING_A_SAVE:
        assert kills < MOST_KILLS
        arguments = ["--resume", "run"] if kills else ["spec.json", "--out", "run"]
        during_a_save += kill_after_a_save(arguments, rng.uniform(0, 0.03))
        kills += 1
