"""Measuring an agent's greedy policy."""

from dataclasses import dataclass

import numpy as np

from graphrl import seeding
from graphrl.agents.actor import Actor
from graphrl.agents.agent import Agent, check_is_agent
from graphrl.agents.worker import Finished, Worker
from graphrl.envs import EnvSource
from graphrl.errors import DataError

MAX_EPISODE_STEPS = 200_000
_MOST_COPIES = 64


@dataclass(frozen=True)
class Evaluation:
    """The returns and lengths of some episodes."""

    returns: list[float]
    lengths: list[int]

    @property
    def mean_return(self) -> float:
        """The mean of the returns."""
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))


def evaluate(
    agent: Agent, env: EnvSource = None, episodes: int = 20, *, seed: int | None = None
) -> Evaluation:
    """Play whole episodes without exploring. The agent is left exactly as it was.

    Args:
        agent: The agent.
        env: An id, an `Env` or a `VectorEnv`. By default the one it was last trained or built on.
        episodes: How many to play.
        seed: For the environments. By default it follows from the agent's, and is not training's.
    """
    check_is_agent(agent)
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, got {episodes}")
    if seed is None:
        seed = int(seeding.generator(agent.seed, "evaluation").integers(2**30))
    run, given = agent.live.for_evaluation(agent.spec.run, env)
    with run.open(given, agent.codec, 1) as envs:
        envs.widen(min(episodes, _MOST_COPIES))
        ended: list[Finished] = []
        actor = Actor(agent.placement, "evaluate", envs.reset(seed))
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
    return Evaluation([e.total_reward for e in counted], [e.length for e in counted])
