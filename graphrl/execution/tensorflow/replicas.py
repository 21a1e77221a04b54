"""Data-parallel updates with `tf.distribute`."""

import contextlib
import functools
from typing import Any

import tensorflow as tf

from graphrl.errors import SpecError
from graphrl.execution.staging import StaticFunction
from graphrl.execution.tensorflow.tracing import XlaCompiled
from graphrl.ops import Replica, Tensor
from graphrl.tree import Tree

LOGICAL_CPUS = 8


def prepare_devices() -> None:
    """Split the CPU into logical devices, which can be done only before TensorFlow first runs."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    if tf.config.get_logical_device_configuration(cpu) is None:
        with contextlib.suppress(RuntimeError):
            parts = [tf.config.LogicalDeviceConfiguration()] * LOGICAL_CPUS
            tf.config.set_logical_device_configuration(cpu, parts)


@functools.cache
def strategy(kind: str, count: int) -> Any:
    """A strategy over the first logical devices of a kind."""
    devices = tf.config.list_logical_devices(kind)
    if len(devices) < count:
        problem = f"TensorFlow has only {len(devices)} logical {kind} devices"
        advice = "call tf.config.set_logical_device_configuration before it first runs"
        raise SpecError(f"{problem}; {advice}", ("execution", "replicas"))
    on_cpu = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
    return tf.distribute.MirroredStrategy(devices[:count], on_cpu)


def _mean(x: Tensor) -> Tensor:
    return tf.distribute.get_replica_context().all_reduce("MEAN", x)


class Mirrored(XlaCompiled):
    """A static graph with a copy of the entry point on each device. XLA cannot span them."""

    uses_xla = False

    def __init__(self, strategy: Any, owner: StaticFunction, arguments: Tree) -> None:
        self.strategy = strategy
        super().__init__(owner, arguments)

    def traced(self, state: list[Tensor], given: list[Tensor], fed: Tensor) -> list[Tensor]:
        strategy, written = self.strategy, len(self.owner.writes)

        def replica(number: int) -> list[Tensor]:
            own = Replica(number, strategy.num_replicas_in_sync, _mean)
            results = self.pure(state, [x[number] for x in given], fed, own)
            return [tf.convert_to_tensor(x) for x in results]

        numbers = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        results = strategy.experimental_local_results(strategy.run(replica, (numbers,)))
        outputs = zip(*(each[written:] for each in results), strict=True)
        return [*results[0][:written], *map(tf.stack, outputs)]
