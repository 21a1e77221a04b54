"""One episode at a time on NumPy, as Gymnasium's and PettingZoo's interfaces need it."""

from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium
import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.environments.base import Environment
from graphrl.components.environments.checks import check
from graphrl.components.environments.episodes import Episodes, State, View
from graphrl.errors import BuildError
from graphrl.graph.frame import Frame
from graphrl.host import SAMPLERS, Host
from graphrl.spaces import AnySpace, Box, Discrete
from graphrl.spaces.reading import Reader
from graphrl.spaces.structure import Leaf
from graphrl.tensor import Native
from graphrl.tree import Tree

_Result = TypeVar("_Result")


def draw_from(
    generator: np.random.Generator, function: Callable[..., _Result], *arguments: Any
) -> _Result:
    """Run a graph function on NumPy, with its random draws from this generator."""
    host = Host(0)
    host.generators.update({("collect", name): generator for name in (*SAMPLERS, "permutation")})
    return Frame(ops.REFERENCE, {}, "collect", host).run(function, *arguments)


def _member(leaf: Leaf, batch: np.ndarray) -> Any:
    return int(batch[0]) if isinstance(leaf, Discrete) else np.array(batch[0], leaf.dtype)


def _graph_action(leaf: Leaf, batch: np.ndarray) -> np.ndarray:
    if isinstance(leaf, Box):
        return batch.clip(leaf.low, leaf.high).astype(np.float32, copy=False)
    return batch.astype(np.int64, copy=False)


class SingleEpisode:
    """The running episode of an environment, as a batch of one."""

    def __init__(self, environment: Environment, render_mode: str | None) -> None:
        self.environment, self.episodes = environment, Episodes(environment)
        self.state_space = check(self.episodes)
        action_space: AnySpace = environment.action_space
        self._read, self._action_leaves = (
            Reader(action_space, "action"),
            spaces.space_tree(action_space),
        )
        self._state: State | None = None
        can_draw = type(environment).render is not Environment.render
        self.metadata = {
            "render_modes": ["rgb_array"] if can_draw else [],
            "render_fps": environment.render_fps,
        }
        if render_mode is not None and not (can_draw and render_mode == "rgb_array"):
            reason = 'is drawn only as "rgb_array"' if can_draw else "has no render method"
            raise BuildError(f"{type(environment).__name__} {reason}")

    @property
    def state(self) -> State:
        """The state, with its batch axis."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset first")
        return self._state

    def reset(self, generator: np.random.Generator) -> dict[str, View]:
        """Start an episode."""
        self._state = draw_from(generator, self.episodes.start, 1)
        return draw_from(generator, self.episodes.views, self._state)

    def step(
        self, generator: np.random.Generator, action: Any
    ) -> tuple[dict[str, View], dict[str, Native], bool, bool]:
        """The views, the rewards, and whether the episode terminated and whether it was cut."""
        batch = tree.map_leaves(_graph_action, self._action_leaves, self._read([action]))
        outcome = draw_from(generator, self.episodes.step, self.state, batch)
        self._state = outcome.state
        truncated = outcome.truncated is not None and bool(outcome.truncated[0])
        return outcome.views, outcome.rewards, bool(outcome.terminated[0]), truncated

    def observation(self, agent: str, views: dict[str, View]) -> Tree:
        """An agent's observation as a member of its space, which shares no memory."""
        leaves = self.episodes.players[agent].observed
        return tree.map_leaves(_member, leaves, views[agent].observation)

    def render(self) -> np.ndarray:
        """A picture of the state."""
        return self.environment.render(tree.unstack(self.state.environment)[0])
