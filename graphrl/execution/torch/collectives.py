"""Averaging over replicas with `torch.distributed`."""

import functools
from typing import Any

from torch import distributed

from graphrl.execution.replicas import Mean
from graphrl.ops import Tensor


def gloo_means(count: int) -> list[Mean]:
    """For each of so many threads, a function that averages a tensor with the others'."""
    store = distributed.HashStore()

    @functools.cache
    def group(rank: int) -> Any:
        options = distributed.ProcessGroupGloo._Options()
        # By default gloo would listen on the machine's outward address.
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        return distributed.ProcessGroupGloo(store, rank, count, options)

    def mean(rank: int, x: Tensor) -> Tensor:
        share = x / count
        group(rank).allreduce([share]).wait()
        return share

    return [functools.partial(mean, rank) for rank in range(count)]
