"""Long calls that each take one CPU of a Ray cluster."""

import concurrent.futures
from collections.abc import Callable
from typing import Generic, TypeVar

from graphrl.errors import GraphRLError, import_extra

T = TypeVar("T")


class Tasks(Generic[T]):
    """Calls of a function on the Ray that this process has joined. Lost ones start again."""

    def __init__(self, function: Callable[..., T]) -> None:
        self._ray = import_extra("ray", "ray")
        self._function = self._ray.remote(function)
        self._running: dict[concurrent.futures.Future[T], object] = {}

    @property
    def cpus(self) -> int:
        """How many the cluster has now."""
        return int(self._ray.cluster_resources().get("CPU", 0))

    def submit(self, *arguments: object, memory: int, gpus: int) -> concurrent.futures.Future[T]:
        """Start a call on a node that has a CPU, so many bytes and so many GPUs to spare."""
        needs = {"CPU": 1, "memory": memory, "GPU": gpus}
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if not any(all(node.get(key, 0) >= x for key, x in needs.items()) for node in nodes):
            wanted = f"a CPU{', a GPU' * gpus} and {memory / 1e9:,.1f} GB"
            raise GraphRLError(f"execution.address: no node has {wanted} for a run")
        call = self._function.options(num_cpus=1, num_gpus=gpus, memory=memory).remote(*arguments)
        self._running = {future: x for future, x in self._running.items() if not future.done()}
        self._running[future := call.future()] = call
        return future

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in the calls that still run, and wait for their end."""
        for call in self._running.values():
            self._ray.cancel(call)
        concurrent.futures.wait(self._running)
