import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ISOLATED = ROOT / "scripts" / "isolated"


def isolated(*command, **options):
    return subprocess.run([ISOLATED, *command], capture_output=True, text=True, **options)


def with_ray(module, *arguments, folder):
    """Run a module that starts Ray, in an empty folder. Returns what it wrote to stderr."""
    if not os.environ.get("CI") and (sys.platform != "linux" or isolated("true").returncode):
        pytest.skip("Ray's tests run only in a network namespace, which cannot be made here")
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "timeout": 600}
    for _ in range(3):  # Ray gives a node a fixed time to start, which a busy machine can miss.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        done = isolated(sys.executable, "-m", module, *arguments, **options)
        if "node timed out during startup" not in done.stderr:
            break
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stderr


@pytest.mark.parametrize(
    ("scenario", "messages"),
    [
        ("own_ray_survives_losses", ["sampler", "replay shard", "died, and is replaced"]),
        ("ctrl_c_saves_and_leaves_no_process", ["graphrl train --resume run"]),
        (
            "on_a_cluster_of_two_nodes",
            ["raised ZeroDivisionError('its own words'), and is replaced"],
        ),
    ],
)
def test_on_a_real_ray(scenario, messages, tmp_path):
    printed = with_ray("tests.distributed.scenarios", scenario, folder=tmp_path / "work")
    assert all(message in printed for message in messages), printed[-5000:]
