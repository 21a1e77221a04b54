"""Ray: starting one safely, and pools of processes that are replaced when they are lost."""

import contextlib
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from graphrl.errors import GraphRLError, import_extra
from graphrl.notices import notice

_GRACE_SECONDS = 5
MAX_FAILURES = 3
FORGIVING_CALLS = 20
"""A process's failures are forgotten after so many calls in a row have gone well."""


@contextlib.contextmanager
def confined() -> Iterator[None]:
    """A Ray that is started or joined inside listens on loopback only, and contacts nothing."""
    import_extra("ray", "ray")
    from ray._private import node, ray_constants

    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even without a dashboard, Ray starts that process for its usage statistics, and even
        # with those off it asks three clouds' metadata services. No option prevents that.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextlib.contextmanager
def connected(address: str | None, processes: int) -> Iterator[None]:
    """Use the Ray that this process has joined already, or join one, or start one of its own."""
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        yield
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown, wait_for_processes=True)
        if address is None:
            stack.enter_context(confined())
            with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
                # On a machine with a TPU, Ray would ask a metadata service about it.
                resources = {"num_cpus": processes, "resources": {"TPU": 0}}
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **resources)
        else:
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise GraphRLError(f"execution.address: cannot join {address}: {error}") from error
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own handler there.
        yield


class Call(NamedTuple):
    """A method that is running in one of a pool's processes."""

    number: int
    process: Any
    result: Any
    payload: Any = None
    """A second result, which can be handed to another process without passing through this one."""


class Pool:
    """Numbered processes that each hold an object made by `kind(*arguments(number))`."""

    def __init__(self, name: str, kind: type, count: int, arguments: Callable[[int], Any]) -> None:
        self.name, self._arguments, self._ray = name, arguments, import_extra("ray", "ray")
        # Without a claim on CPUs, more processes than cores do not wait for ever.
        self._kind = self._ray.remote(num_cpus=0)(kind)
        self._processes = list(map(self._start, range(count)))
        self._failures, self._successes = [0] * count, [0] * count

    def _start(self, number: int) -> Any:
        """A new process. They go round the living nodes, in proportion to their CPUs."""
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        cpus = {node["NodeID"]: math.ceil(node["Resources"].get("CPU", 0)) for node in nodes}
        places = sorted((i / count, node) for node, count in cpus.items() for i in range(count))
        node = places[number % len(places)][1] if places else nodes[0]["NodeID"]
        strategies = import_extra("ray.util.scheduling_strategies", "ray")
        # With a soft affinity, Ray puts a process that claims no CPU on a random node.
        there = strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        return self._kind.options(scheduling_strategy=there).remote(*self._arguments(number))

    def share(self, value: Any) -> Any:
        """A handle to pass to many calls in place of a large value."""
        return self._ray.put(value)

    def call(self, number: int, method: str, *arguments: Any, with_payload: bool = False) -> Call:
        """Start a method. A process runs its calls in order."""
        process = self._processes[number]
        remote = getattr(process, method)
        if with_payload:
            return Call(number, process, *remote.options(num_returns=2).remote(*arguments))
        return Call(number, process, remote.remote(*arguments))

    def first_done(self, calls: Sequence[Call], count: int = 1) -> Call:
        """Wait for so many of the calls. Of those that are done, it is the earliest in the list."""
        results = [call.result for call in calls]
        ready, _ = self._ray.wait(results, num_returns=count, fetch_local=False)
        return calls[results.index(ready[0])]

    def result(self, call: Call) -> Any:
        """What a call returned; None if it failed, and then its process has been replaced."""
        value = self._fetch(call, call.result)
        self._successes[call.number] += value is not None
        return value

    def payload(self, call: Call) -> Any:
        """The same for its second result."""
        return self._fetch(call, call.payload)

    def _get(self, handle: Any) -> Any:
        # While `get` waits for a large value from another node, it locks this process's object
        # store for a second at a time. Just after a `put`, Ray's own thread needs that lock, and
        # until it has it, it does not say where the value lies. `wait` takes no lock.
        self._ray.wait([handle], fetch_local=True)
        return self._ray.get(handle)

    def _fetch(self, call: Call, handle: Any) -> Any:
        exceptions = self._ray.exceptions
        try:
            return self._get(handle)
        except exceptions.RayError as error:
            if call.payload is not None:
                with contextlib.suppress(exceptions.RayError):  # Else Ray prints it as unhandled.
                    self._get(call.payload)
            if not self.is_lost(call):
                own = error.cause if isinstance(error, exceptions.RayTaskError) else None
                self._replace(call.number, own, error)
            return None

    def is_lost(self, call: Call) -> bool:
        """Whether the process that took this call has been replaced."""
        return call.process is not self._processes[call.number]

    def _replace(self, number: int, own: BaseException | None, error: Exception) -> None:
        earlier = self._failures[number] if self._successes[number] < FORGIVING_CALLS else 0
        self._failures[number], self._successes[number] = earlier + 1, 0
        if isinstance(own, GraphRLError) or earlier + 1 == MAX_FAILURES:
            raise own or GraphRLError(f"{self.name} {number} keeps dying: {error}") from error
        cause = "died" if own is None else f"raised {own!r}"
        notice(f"{self.name} {number} {cause}, and is replaced")
        self._ray.kill(self._processes[number])
        self._processes[number] = self._start(number)

    def close(self, last_method: str | None = None) -> None:
        """End the processes, after a few seconds for a last call."""
        if last_method is not None:
            calls = [getattr(process, last_method).remote() for process in self._processes]
            self._ray.wait(calls, num_returns=len(calls), timeout=_GRACE_SECONDS)
        for process in self._processes:
            self._ray.kill(process)
