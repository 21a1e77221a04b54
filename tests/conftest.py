import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from graphrl.execution.choosing import installed_backends

BACKENDS = ("numpy", "torch", "tensorflow")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    gc.set_threshold(50_000, 50, 100)  # TensorFlow's graphs make each collection slow.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if os.environ.get("CI") and tuple(installed_backends()) != BACKENDS:
        raise pytest.UsageError(f"CI needs all backends, but has only {installed_backends()}")


def pytest_collection_finish():
    gc.freeze()  # Later collections need not go through all that was imported.


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param not in installed_backends():
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture(autouse=True)
def _no_ray_in_this_process(monkeypatch):
    """Ray is started only inside a network namespace; see distributed/test_ray.py."""
    monkeypatch.delattr("graphrl.distributed.sampling.connected")
