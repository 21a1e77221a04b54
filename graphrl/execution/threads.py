"""How processes that each train an agent share a machine, without any change to their results.

Libraries split long sums among their threads, so the number of threads changes the rounding. It is
therefore lowered only where no sum is split. Elsewhere, idle threads sleep and leave their core.
"""

import os

from graphrl.graph import Graph

MAX_UNSPLIT_BATCH, MAX_UNSPLIT_PRODUCTS = 256, 4_000_000
"""With up to so many samples and multiplications in an update, XLA splits none of its sums."""

_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
_SHARING = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",  # The least.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Else the first process takes all of a GPU's memory.
}

Variables = dict[str, str | None]
"""Environment variables. None stands for one that is not set."""


def sharing_variables(graph: Graph, batch_size: int) -> Variables:
    """Those for a process that updates this graph beside others. What the user has set stays."""
    wanted = dict.fromkeys(_COUNTS) | _SHARING
    products = batch_size * graph.entry_points["learn"].products
    if batch_size <= MAX_UNSPLIT_BATCH and products <= MAX_UNSPLIT_PRODUCTS:
        wanted["TF_NUM_INTRAOP_THREADS"] = "1"  # OpenBLAS splits even such small products.
    return {name: os.environ.get(name, value) for name, value in wanted.items()}
