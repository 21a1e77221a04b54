"""Where an agent's acting runs: on the host, with the current weights, or on the backend."""

from graphrl.agents.algorithm import ACTING_MODES, Algorithm
from graphrl.execution.backend import Function
from graphrl.execution.executor import Executor

MAX_HOST_PRODUCTS = 10_000_000
"""Up to this many multiplications in a call, NumPy is quicker than crossing into a framework."""


class Functions:
    """The entry points that actors call. They are placed by size, not by timing, so runs repeat."""

    def __init__(self, executor: Executor, algorithm: Algorithm) -> None:
        self._executor, self._act_on = executor, algorithm.act_on
        self._placed: dict[tuple[str, int], Function] = {}

        def on_host(name: str, needed: object) -> Function | None:
            return executor.function(name, on_host=True) if needed else None

        early = algorithm.before_memory.layers
        self.preprocess = {mode: on_host(f"{mode}/preprocess", early) for mode in ACTING_MODES}
        self.reward = on_host("reward", algorithm.reward_preprocessors)

    def is_on_host(self, name: str, count: int) -> bool:
        """Whether an entry point runs on the host, for so many environments at once."""
        if self._act_on != "auto":
            return self._act_on == "host"
        return count * self._executor.graph.entry_points[name].products <= MAX_HOST_PRODUCTS

    def acting(self, name: str, count: int) -> Function:
        """An entry point that runs the network, for so many environments at once."""
        if (name, count) not in self._placed:
            on_host = self.is_on_host(name, count)
            self._placed[name, count] = self._executor.function(name, on_host=on_host, rows=count)
        return self._placed[name, count]
