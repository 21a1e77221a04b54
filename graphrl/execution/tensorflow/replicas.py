"""Data-parallel updates with `tf.distribute`."""

import functools
from typing import Any

import tensorflow as tf

from graphrl.errors import SpecError
from graphrl.execution.staging import StaticFunction
from graphrl.execution.tensorflow.compiled import XlaCompiled
from graphrl.execution.tensorflow.runtimes import usual_runtime
from graphrl.ops import Replica
from graphrl.tensor import Native
from graphrl.tree import Tree


def prepare_devices() -> None:
    """Have GPUs multiply in float32. TensorFlow's only switch for TF32 is for the whole process."""
    if tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_tensor_float_32_execution(False)


@functools.cache
def strategy(kind: str, count: int) -> Any:
    """A strategy over the first GPUs, or over so many names for the CPU."""
    if kind == "CPU":  # Soft placement runs those that are not logical devices on the first.
        names = [f"/CPU:{number}" for number in range(count)]
        return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())
    if len(devices := tf.config.list_logical_devices(kind)) < count:
        problem = f"needs a GPU for each, but there are {len(devices)}"
        raise SpecError(problem, ("execution", "replicas"))
    return tf.distribute.MirroredStrategy(devices[:count])


def _mean(x: Native) -> Native:
    return tf.distribute.get_replica_context().all_reduce("MEAN", x)


class Mirrored(XlaCompiled):
    """A static graph with a copy of the entry point on each device. XLA cannot span them."""

    uses_xla = False

    def __init__(self, strategy: Any, owner: StaticFunction, arguments: Tree) -> None:
        self.strategy = strategy
        super().__init__(usual_runtime(), owner, arguments)

    def traced(self, state: list[Native], given: list[Native], tapes: list[Native]) -> list[Native]:
        strategy, written = self.strategy, len(self.owner.writes)

        def replica(number: int) -> list[Native]:
            own = Replica(number, strategy.num_replicas_in_sync, _mean)
            results = self.pure(state, [x[number] for x in given], tapes, own)
            return [tf.convert_to_tensor(x) for x in results]

        numbers = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        results = strategy.experimental_local_results(strategy.run(replica, (numbers,)))
        outputs = zip(*(each[written:] for each in results), strict=True)
        return [*results[0][:written], *map(tf.stack, outputs)]
