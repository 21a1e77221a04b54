"""Stands in for Weights & Biases when the docs run, so that nothing reaches a network."""

import contextlib
import json


class Run:
    def __init__(self):
        self.steps = []

    def log(self, data, step=None):
        assert all(type(key) is str and type(x) in (int, float) for key, x in data.items())
        assert type(step) is int
        assert step >= max(self.steps, default=0), "W&B drops a row whose step goes back"
        self.steps.append(step)


@contextlib.contextmanager
def init(*, project, config, mode):
    assert mode in ("online", "offline", "disabled")
    json.dumps(config)
    yield (run := Run())
    assert run.steps, "nothing was logged"
