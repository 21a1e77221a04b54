import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ISOLATED = ROOT / "scripts" / "isolated"


def isolated(*command, **options):
    return subprocess.run([ISOLATED, *command], capture_output=True, text=True, **options)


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
    if not os.environ.get("CI") and (sys.platform != "linux" or isolated("true").returncode):
        pytest.skip("Ray's tests run only in a network namespace, which cannot be made here")
    command = sys.executable, "-m", "tests.distributed.scenarios", scenario
    done = isolated(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    assert all(message in done.stderr for message in messages), done.stderr[-5000:]
