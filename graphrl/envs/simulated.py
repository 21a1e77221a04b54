"""An environment component behind the batched interface, one step at a time on the host."""

import functools
import math
import operator
from typing import Any

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.environments import Environment, Simulation
from graphrl.components.environments.episodes import State
from graphrl.components.environments.simulation import Result
from graphrl.envs.adapters import Environments
from graphrl.envs.blaming import BadValueError
from graphrl.envs.recipes import fingerprint
from graphrl.execution.numpy.tracing import HostFunction
from graphrl.graph import in_mode
from graphrl.graph.frame import Frame
from graphrl.host import Host
from graphrl.ops import Tensor
from graphrl.spaces.codec import ALL_ROWS, Codec, Observed, Step, take_rows

PURPOSE = "environment"
"""Of the random streams that environments draw from."""


def checked_step(
    simulation: Simulation, state: State, actions: Tensor
) -> tuple[State, Result, Tensor]:
    """Take a step. The last result says of each row whether its values are all valid."""
    with in_mode("collect", PURPOSE):
        state, result = simulation.step(state, actions)
    expected = spaces.space_tree(simulation.codec.input_space)
    both = result.following.observation, result.first.observation
    observed = tree.leaves(tree.map_leaves(lambda _, x: x, (expected, expected), both))
    count, errors = actions.shape[0], [ops.abs(result.reward)]
    for leaf, values in zip(tree.leaves(expected) * 2, observed, strict=True):
        if (known := spaces.categories(leaf)) is not None:
            index = ops.cast(values, "int64") - ops.constant(known[0])
            is_outside = (index < 0) | (index >= ops.constant(known[1]))
            errors.append(ops.where(is_outside, math.inf, ops.zeros(())))
        elif spaces.graph_dtype(leaf).kind == "f":
            errors.append(ops.abs(values))
    total = functools.reduce(
        operator.add, (ops.sum(ops.reshape(x, (count, -1)), 1) for x in errors)
    )
    return state, result, total < math.inf


class Simulated(Environments):
    """Its whole state is arrays, so a run goes on from a checkpoint without any replay."""

    def __init__(self, environment: Environment, codec: Codec, count: int) -> None:
        self.environment, self.codec, self.count = environment, codec, count
        self.settings: object = None
        """The environment's fields, as they were when its functions were traced."""
        self.host = Host(0)
        self.refresh()

    def widen(self, count: int) -> None:
        self.count = count

    def refresh(self) -> None:
        if (settings := fingerprint(self.environment.fields())) != self.settings:
            self.settings, self.simulation = settings, Simulation(self.environment, self.codec)
            self._bind()

    def _bind(self) -> None:
        self._frame = Frame(ops.REFERENCE, {}, "collect", self.host)
        self._frame.purpose = PURPOSE
        self._step = HostFunction(functools.partial(checked_step, self.simulation), self._frame)

    def reset(self, seed: int) -> Observed:
        self.host = Host(seed)
        self._bind()
        self.state, observed = self._frame.run(self.simulation.start, self.count)
        return observed

    def step(self, actions: np.ndarray) -> Step:
        state, result, is_valid = self._step(self.state, actions)
        if not is_valid.all():
            raise self.blame(is_valid)
        self.state, restarted = state, result.done.nonzero()[0]
        step = Step(
            ALL_ROWS,
            result.following,
            result.reward,
            result.terminated,
            restarted.tolist(),
            agent_rewards=result.agent_rewards,
        )
        if not step.ended:
            return step
        return step._replace(restarted=restarted, first=take_rows(result.first, restarted))

    def blame(self, is_valid: np.ndarray) -> BadValueError:
        """The error for the first row whose step was not valid."""
        row, name = int(is_valid.argmin()), type(self.environment).__name__
        problem = "the reward or observation holds NaN, infinity or a category outside its space"
        return BadValueError(f"environment {row} ({name}): {problem}", row)

    def get_state(self) -> dict[str, Any]:
        arrays = list(map(np.array, tree.leaves(self.state)))
        return {"arrays": arrays, "seed": self.host.generators.seed} | self.host.get_state()

    def set_state(self, state: dict[str, Any] | None) -> bool:
        if state is None or "arrays" not in state:
            return False
        self.reset(state["seed"])
        if tree.flatten(tree.leaves(self.state), []) != tree.flatten(state["arrays"], []):
            return False
        self.state = tree.unflatten(self.state, state["arrays"])
        self.host.generators.clear()
        self.host.set_state(state)
        return True
