"""RLgraph's `execution_spec`: the seed, and the workers on Ray."""

from typing import NamedTuple

from graphrl.conversion.blocks import Block, Json


class Ray(NamedTuple):
    """The blocks of a `ray_spec`, which are empty if there is none."""

    is_used: bool
    executor: Block
    worker: Block
    replay: Block

    @classmethod
    def of(cls, agent: Block) -> "Ray":
        """Those of an agent."""
        ray = agent.block("execution_spec").block("ray_spec")
        blocks = map(ray.block, ("executor_spec", "worker_spec", "apex_replay_spec"))
        return cls(bool(ray.data), *blocks)

    @property
    def samplers(self) -> int:
        """How many processes step environments."""
        return self.executor.count("num_sample_workers", 1)

    @property
    def num_envs(self) -> int:
        """How many environments each of them has."""
        return self.worker.count("num_worker_environments", 1)


def run_settings(agent: Block) -> Json:
    """The fields of `run` that an agent's spec gives."""
    execution, ray = agent.block("execution_spec"), Ray.of(agent)
    run: Json = {"num_envs": ray.num_envs} if ray.is_used else {}
    return run | ({"seed": execution.count("seed", least=0)} if "seed" in execution else {})


def drop_machine_settings(agent: Block) -> None:
    """Note what is left of `execution_spec`. None of it is about what the agent learns."""
    execution, ray = agent.block("execution_spec"), Ray.of(agent)
    reason = "a cluster's address is never carried over; set execution.address to join one"
    ray.executor.drop(reason, "redis_address", "address")
    execution.drop(reason, "distributed_spec")
    skips = "frame_skip", "worker_frame_skip", "env_internal_frame_skip"
    for block in (ray.executor, ray.worker):
        block.drop("skipping frames is left to the environment, as ALE/ ids do", *skips)
    for block in (ray.executor, ray.worker, ray.replay, execution.block("ray_spec")):
        block.drop_rest("graphrl's samplers have no such setting")
    devices = "gpu_spec", "device_strategy", "default_device", "device_map"
    execution.drop("devices are chosen by `device` and execution.replicas", *devices)
    execution.drop_rest("it is a setting of RLgraph's executor or of TensorFlow 1")
