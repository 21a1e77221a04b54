"""Where an agent's work runs: on the host, with the current weights, or on the backend.

The choice goes by size and not by timing, so that runs repeat.
"""

from graphrl import tree
from graphrl.algorithms import Algorithm, RolloutAlgorithm
from graphrl.components.memories.room import bytes_on_backend, machine_bytes
from graphrl.components.memories.transitions import use_masks
from graphrl.errors import SpecError
from graphrl.execution.backend import Function
from graphrl.execution.executor import Executor

MAX_HOST_PRODUCTS = 10_000_000
"""Up to this many multiplications in a call, NumPy is quicker than crossing into a framework."""
_MAX_SHARE_OF_MACHINE = 0.25
"""Of a memory on the backend. It is copied to the host for a checkpoint."""


class Placement:
    """Gives the algorithm's entry points as functions, each on its side."""

    def __init__(self, executor: Executor, algorithm: Algorithm) -> None:
        self.executor, self.algorithm = executor, algorithm
        self.keeps_masks = self.is_watched = False
        self.version = 0
        """Rises whenever functions that were handed out are no longer the right ones."""
        obstacle = self.obstacle()
        if algorithm.memory_on == "backend" and obstacle:
            raise SpecError(f'cannot be "backend", as {obstacle}', ("memory_on",))

    def obstacle(self) -> str | None:
        """Why an update cannot run as a whole inside the backend's graph, if it cannot."""
        algorithm = self.algorithm
        if self.is_watched:
            return "a callback looks at each update"
        if algorithm.steps_memory.relabels:
            return "the memory calls the environment's own code"
        if algorithm.execution.samplers or algorithm.execution.replicas > 1:
            return "batches are handed between processes or replicas"
        if isinstance(algorithm, RolloutAlgorithm) and algorithm.passes().target_kl is not None:
            return "target_kl is checked on the host"
        if bytes_on_backend(algorithm.steps_memory) > _MAX_SHARE_OF_MACHINE * machine_bytes():
            return "the memory would take too much room there"
        return None

    def memory_is_on_backend(self) -> bool:
        """Whether single steps are stored, and batches drawn, inside the backend's graph."""
        algorithm = self.algorithm
        if algorithm.memory_on == "auto":
            columns = tree.leaves(algorithm.steps_memory.columns.observation)
            if algorithm.act_on != "backend" or any(column.pool for column in columns):
                return False
            if self.executor.backend.is_slowed_by_storages:
                return False
        return algorithm.memory_on != "host" and not self.obstacle()

    def compiles_loop(self) -> bool:
        """Whether steps of an environment component and their updates run as one compiled loop."""
        wants_host = "host" in (self.algorithm.act_on, self.algorithm.memory_on)
        return self.executor.backend.compiles_loops and not wants_host and not self.obstacle()

    def is_on_host(self, name: str, count: int) -> bool:
        """Whether an entry point that runs the network does so on the host, for so many rows."""
        if self.algorithm.act_on != "auto":
            return self.algorithm.act_on == "host"
        return count * self.executor.graph.entry_points[name].products <= MAX_HOST_PRODUCTS

    def acting(self, name: str, count: int) -> Function:
        """An entry point that runs the network, for so many rows at once."""
        return self.executor.function(name, on_host=self.is_on_host(name, count), rows=count)

    def observing(self, mode: str, count: int) -> Function:
        """The entry point that moves so many episodes on."""
        on_host = mode != "collect" or not self.memory_is_on_backend()
        return self.executor.function(f"{mode}/observe", on_host=on_host, rows=count)

    def keep_masks(self) -> None:
        """Store masks from now on."""
        if not self.keeps_masks:
            use_masks(self.algorithm.steps_memory, self.algorithm.branches.real)
            self.keeps_masks = True
            self.start_anew()

    def start_anew(self) -> None:
        """Make all functions anew, as the memory has changed its form."""
        self.executor.forget_traces()
        self.version += 1
