"""Measuring an agent's policy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphrl import seeding
from graphrl.agents.actor import Actor
from graphrl.agents.agent import Agent, check_is_agent
from graphrl.agents.worker import Finished, Worker
from graphrl.envs import Environments, EnvSource
from graphrl.errors import DataError
from graphrl.spaces.codec import Info

MAX_EPISODE_STEPS = 200_000
_MOST_COPIES = 64


@dataclass(frozen=True)
class Evaluation:
    """The returns and lengths of some episodes."""

    returns: list[float]
    lengths: list[int]
    infos: list[Info] = field(default_factory=list, repr=False, compare=False)
    """What the environment gave with each episode's last step."""
    agent_returns: dict[Any, list[float]] = field(default_factory=dict, repr=False)
    """For a team, each agent's own returns. `returns` are their means over the agents."""

    @property
    def mean_return(self) -> float:
        """The mean of the returns."""
        return float(np.mean(self.returns))

    @property
    def mean_agent_returns(self) -> dict[Any, float]:
        """For a team, the mean of each agent's own returns."""
        return {agent: float(np.mean(own)) for agent, own in self.agent_returns.items()}

    @property
    def std_return(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))


def evaluate(
    agent: Agent,
    env: EnvSource = None,
    episodes: int = 20,
    *,
    seed: int | None = None,
    sample: bool | None = None,
) -> Evaluation:
    """Play whole episodes without exploring. The agent is left exactly as it was.

    Args:
        agent: The agent.
        env: Anything that `train` takes. By default the one it was last trained or built on.
        episodes: How many to play.
        seed: For the environments. By default it follows from the agent's, and is not training's.
        sample: Draw from the policy, in place of taking its most likely action. The draws follow
            from `seed`. By default `run.evaluate_by_sampling`.
    """
    check_is_agent(agent)
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, got {episodes}")
    run, given = agent.live.for_evaluation(agent.spec.run, env)
    with run.changed(env_processes=0).open(given, agent.codec, 1) as envs:
        agent.live.check_is_apart(envs)
        return play(agent, envs, episodes, seed, sample)


def play(
    agent: Agent, envs: Environments, episodes: int, seed: int | None, sample: bool | None
) -> Evaluation:
    """`evaluate`, on environments that are open."""
    if seed is None:
        seed = seeding.derived_seed(agent.seed, "evaluation")
    if sample is None:
        sample = agent.spec.run.evaluate_by_sampling
    if sample:
        agent.executor.host.seed_sampling(seed)
    envs.widen(min(episodes, _MOST_COPIES))
    ended: list[Finished] = []
    actor = Actor(agent.placement, "evaluate", envs.reset(seed), samples=sample)
    worker = Worker(envs, actor, ended.append, when=lambda: "in evaluation")
    # A fixed share for each environment: taking the first to end would favour short episodes.
    shares = [len(part) for part in np.array_split(range(episodes), envs.count)]
    counted, last_counted_tick = [], 0
    while any(shares):
        worker.step()
        while ended:
            if shares[(episode := ended.pop(0)).env]:
                shares[episode.env] -= 1
                counted.append(episode)
                last_counted_tick = worker.ticks
        if worker.ticks - last_counted_tick > MAX_EPISODE_STEPS:
            raise DataError(
                f"an episode has not ended after {MAX_EPISODE_STEPS:,} steps; "
                "give the environment a time limit with max_episode_steps"
            )
    return Evaluation(
        [e.total_reward for e in counted],
        [e.length for e in counted],
        [e.info for e in counted],
        {name: [e.agent_returns[name] for e in counted] for name in agent.codec.agents},
    )
