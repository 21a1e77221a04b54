"""The part of a spec that spreads training over processes and devices."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from graphrl.spec import Spec


class Execution(Spec, type=None):
    """How training is spread out. By default it all runs in this process."""

    samplers: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Ray processes that step environments, each `run.num_envs` of them."""
    address: str | None = None
    """A Ray cluster to join. By default a Ray is started on this machine, for this run alone."""
    fragment_steps: PositiveInt = 256
    """Steps that a sampler sends at once. For PPO and A2C, that is its share of a rollout."""
    replay_shards: PositiveInt = 1
    """Processes that share the replay memory; at most one for each sampler is used."""
    epsilon_spread: NonNegativeFloat = 7.0
    """Sampler i of n explores with epsilon ** (1 + epsilon_spread * i / (n - 1))."""
    replicas: Annotated[int, Field(gt=0, le=64)] = 1
    """Each batch is split over so many copies of the network, whose gradients are averaged."""
