"""The rules that hold in every environment: dtypes, masks, absent agents and time limits."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.errors import BuildError
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict, Tuple
from graphrl.spaces.codec import MASK_KEY, Codec
from graphrl.tensor import required
from graphrl.tree import Tree

ALONE = ""
"""The name of the one agent of an environment that is not for a team."""


class State(NamedTuple):
    """A batch of running episodes."""

    environment: Tree
    steps: Tensor
    """How many each has taken, as int64."""


class View(NamedTuple):
    """What one agent has before it, in a batch of states."""

    observation: Tree
    mask: Tensor | None
    """The legal actions [B, K, A], if the observation holds a mask."""
    present: Tensor | None
    """None if the agent always is."""


class Outcome(NamedTuple):
    """What a batch of actions led to. The dicts are by agent."""

    state: State
    views: dict[str, View]
    rewards: dict[str, Tensor]
    terminated: Tensor
    truncated: Tensor | None
    """None without a time limit."""


def full(count: int, value: float, dtype: str = "float32") -> Tensor:
    """A batch of one number."""
    return ops.constant(np.full(count, value, dtype))


def _batch(value: Tensor | float, count: int, dtype: str) -> Tensor:
    return full(count, value, dtype) if isinstance(value, (int, float)) else ops.cast(value, dtype)


def _flags(space: AnySpace, mask: Tree) -> list[Tensor]:
    """The leaves of a mask, in the order of the action space."""
    if isinstance(space, Dict) and isinstance(mask, dict):
        return [x for key, child in space.items() for x in _flags(child, mask[key])]
    if isinstance(space, Tuple) and isinstance(mask, tuple) and len(mask) == len(space):
        return [x for pair in zip(space.spaces, mask, strict=True) for x in _flags(*pair)]
    return tree.leaves(mask)


class Player:
    """One agent's spaces, and how to read its observations."""

    def __init__(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        self.codec = Codec(observation_space, action_space)
        self.observed = spaces.space_tree(observation_space)
        self._dtypes = tree.map_leaves(lambda x: spaces.graph_dtype(x).name, self.observed)
        self.has_mask = isinstance(self.observed, dict) and MASK_KEY in self.observed

    def view(self, observation: Tree, present: Tensor | None) -> View:
        """The observation in the dtypes of its space, with its mask."""
        observation = tree.map_leaves(lambda to, x: ops.cast(x, to), self._dtypes, observation)
        mask = self._mask(observation[MASK_KEY]) if self.has_mask else None
        return View(observation, mask, None if present is None else ops.cast(present, "bool"))

    def _mask(self, given: Tree) -> Tensor:
        branches = self.codec.branches
        parts = [
            ops.reshape(ops.cast(x, "bool"), (x.shape[0], -1))
            for x in _flags(branches.space, given)
        ]
        flags = parts[0] if len(parts) == 1 else ops.concat(parts)
        if not branches.padded:
            return ops.reshape(flags, (-1, *branches.shape))
        sources = ops.constant(branches.real.cumsum() - 1)
        spread = ops.transpose(ops.take(ops.transpose(flags, (1, 0)), sources), (1, 0))
        return ops.reshape(spread, (-1, *branches.shape)) & ops.constant(branches.real)


def is_stuck(mask: Tensor) -> Tensor:
    """Whether a mask [B, K, A] leaves no legal action."""
    has_choice = ops.any(mask, 2)
    return ~has_choice[:, 0] if mask.shape[1] == 1 else ops.any(~has_choice, 1)


def _players(environment: Environment) -> dict[str, Player]:
    name = type(environment).__name__
    for attribute in ("observation_space", "action_space"):
        if not hasattr(type(environment), attribute) and attribute not in vars(environment):
            raise BuildError(f"{name} needs an {attribute}, as a class attribute or a property")
    observations, actions = environment.observation_space, environment.action_space
    if not isinstance(environment, TeamEnvironment):
        return {ALONE: Player(observations, actions)}
    if not (
        isinstance(observations, Dict)
        and isinstance(actions, Dict)
        and set(observations) == set(actions)
    ):
        raise BuildError(f"{name} is for a team, so both spaces are Dicts with the same agents")
    return {agent: Player(observations[agent], space) for agent, space in actions.items()}


class Episodes:
    """An environment's graph functions, with values by agent and in fixed dtypes.

    Besides where the environment says so, an episode terminates where an agent that is present
    has no legal action, and where no agent is present.
    """

    def __init__(self, environment: Environment) -> None:
        self.environment, self.players = environment, _players(environment)
        self.team = environment if isinstance(environment, TeamEnvironment) else None

    def start(self, count: int) -> State:
        """So many new episodes."""
        return State(self.environment.reset(count), ops.zeros((count,), "int64"))

    def views(self, state: State) -> dict[str, View]:
        """What each agent has before it."""
        observation = self.environment.observe(state.environment)
        if self.team is None:
            return {ALONE: self.players[ALONE].view(observation, None)}
        present = self.team.present(state.environment) or dict.fromkeys(self.players)
        return {a: player.view(observation[a], present[a]) for a, player in self.players.items()}

    def step(self, state: State, action: Tree) -> Outcome:
        """Take one action in each episode."""
        count, limit = state.steps.shape[0], self.environment.max_episode_steps
        inner, reward, terminated = self.environment.step(state.environment, action)
        following = State(inner, state.steps + 1)
        views = self.views(following)
        terminated = _batch(terminated, count, "bool")
        for _, mask, present in views.values():
            if mask is not None:
                stuck = is_stuck(mask)
                terminated = terminated | (stuck if present is None else stuck & present)
        by_agent: Tree = reward if isinstance(reward, dict) else dict.fromkeys(self.players, reward)
        rewards = {agent: _batch(by_agent[agent], count, "float32") for agent in self.players}
        if self.team is not None and (before := self.team.present(state.environment)):
            staying = [required(view.present) for view in views.values()]
            terminated = terminated | ~functools.reduce(operator.or_, staying)
            for agent, view in views.items():
                took_part = ops.cast(before[agent], "bool") | view.present
                rewards[agent] = ops.where(took_part, rewards[agent], 0.0)
        truncated = None if limit is None else following.steps >= limit
        return Outcome(following, views, rewards, terminated, truncated)
