"""A sweep on a real Ray. `test_sweeps.py` starts this in a network namespace of its own."""

import os
from pathlib import Path

from ray.cluster_utils import Cluster

import graphrl
from graphrl.execution.ray_cluster import confined
from tests.experiments.worlds import OPTIONS, SPEC

if __name__ == "__main__":
    Path("nodes").mkdir()
    with confined():
        os.environ["NODE_NAME"] = "first"
        cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            os.environ["NODE_NAME"] = "second"
            cluster.add_node(num_cpus=1)
            del os.environ["NODE_NAME"]
            changes = {"execution.address": cluster.address, "run.env_options.sign_in": "nodes"}
            options = OPTIONS | {"workers": None}
            graphrl.sweep(SPEC, seeds=range(4), changes=changes, out="all", **options)
        finally:
            cluster.shutdown()
