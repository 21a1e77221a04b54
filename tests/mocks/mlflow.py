"""Stands in for MLflow when the docs run, so that nothing reaches a network."""

import contextlib
import json
import re

_runs = []


@contextlib.contextmanager
def start_run():
    _runs.append([])
    yield
    assert _runs.pop(), "nothing was logged"


def log_dict(dictionary, artifact_file):
    assert _runs
    assert artifact_file.endswith(".json")
    json.dumps(dictionary)


def log_metrics(metrics, step=None):
    assert all(
        re.fullmatch(r"[\w./ -]+", key) and type(x) in (int, float) for key, x in metrics.items()
    )
    assert type(step) is int
    _runs[-1].append(step)
