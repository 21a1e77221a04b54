"""Making the suite's runs. Each result is kept in a file, so that no run is made twice."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import graphrl
from benchmarks.peers import ROOT, peer_python
from benchmarks.suite.tasks import EPISODES, REWARD_FACTORS, TASKS, make, moved, score
from graphrl import tree
from graphrl.components.environments.spread import SimpleSpread, World
from graphrl.ops import Tensor
from graphrl.tree import Tree

PEER = "sb3"


class Plan(NamedTuple):
    """Which kinds of task an algorithm is run on, and for how many steps."""

    kinds: tuple[str, ...]
    steps: int
    has_peer: bool = True


PLANS = {
    "dqn": Plan(("discrete",), 50_000),
    "pqn": Plan(("discrete",), 50_000, has_peer=False),
    "ppo": Plan(("discrete", "continuous"), 40_960),
    "sac": Plan(("continuous",), 5000),
    "td3": Plan(("continuous",), 5000),
    "vdn": Plan(("team",), 100_000, has_peer=False),
    "qmix": Plan(("team",), 100_000, has_peer=False),
    "mappo": Plan(("team",), 100_000, has_peer=False),
}


class Spread(SimpleSpread, type=None):
    """simple_spread in any of the suite's units."""

    units: str

    def _observations(self, state: World) -> Tensor:
        observations = super()._observations(state)
        return moved(observations) if self.units == "observations" else observations

    def step(self, state: World, action: Tree) -> tuple[World, Tree, Tensor]:
        state, rewards, terminated = super().step(state, action)
        factor = REWARD_FACTORS.get(self.units, 1)
        return state, tree.map_leaves(lambda x: factor * x, rewards), terminated


def with_graphrl(spec: dict[str, object], name: str, units: str, seed: int, backend: str) -> float:
    """The return of one run's final greedy policy."""
    task = TASKS[name]
    team = Spread(units=units) if name == "spread" else task.id
    env = team if task.kind == "team" else lambda: make(task, units)
    agent = graphrl.Agent.from_spec(spec, env, backend=backend, seed=seed)
    graphrl.train(agent)
    if task.kind == "team":
        result = graphrl.evaluate(agent, episodes=5 * EPISODES)
        return result.mean_return / REWARD_FACTORS.get(units, 1)
    return score(lambda observation: agent.act(observation, explore=False), task, units)


class Runs(NamedTuple):
    """The results in a folder."""

    folder: Path
    seeds: list[int]
    backend: str

    def returns(self, algorithm: str, name: str, variant: str = "plain") -> list[float]:
        """One for each seed. A variant is the name of some units, or `PEER`."""
        folder, steps = self.folder / algorithm / name / variant, PLANS[algorithm].steps
        folder.mkdir(parents=True, exist_ok=True)
        files = {seed: folder / f"{seed}.json" for seed in self.seeds}
        missing = [seed for seed, file in files.items() if not file.exists()]
        if variant != PEER:
            spec: dict[str, object] = {"type": algorithm, "run": {"steps": steps}}
            for seed in missing:
                result = with_graphrl(spec, name, variant, seed, self.backend)
                files[seed].write_text(json.dumps(result))
        elif missing:
            arguments = map(str, [algorithm, name, steps, folder.absolute(), *missing])
            command = [peer_python(PEER), "-m", "benchmarks.suite.peer", *arguments]
            subprocess.run(command, cwd=ROOT, check=True)
        return [json.loads(file.read_text()) for file in files.values()]
