"""A batch of environments inside a graph, which take and give values as a codec encodes them."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from graphrl import ops, spaces, tree
from graphrl.components.environments.base import Environment
from graphrl.components.environments.checks import check
from graphrl.components.environments.episodes import (
    ALONE,
    Episodes,
    Player,
    State,
    View,
    is_stuck,
)
from graphrl.errors import DataError
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box, Dict, MultiBinary
from graphrl.spaces.codec import MASK_KEY, Codec, Observed
from graphrl.spaces.structure import Leaf, is_bytes
from graphrl.spaces.team_codec import CUT_OFF, TeamCodec
from graphrl.tensor import required
from graphrl.tree import Tree


class Result(NamedTuple):
    """What one round of actions led to."""

    following: Observed
    """The real next observation, also at the end of an episode."""
    reward: Tensor
    terminated: Tensor
    done: Tensor
    """Whether the episode terminated or was cut."""
    first: Observed
    """What each row shows next: a new episode's first observation if done, else `following`."""
    agent_rewards: Tensor | None = None
    """For a team, each agent's own [B, n]. `reward` is their mean."""


def codec_for(environment: Environment) -> Codec:
    """The codec for an environment: the same as for its Gymnasium or PettingZoo form."""
    episodes = Episodes(environment)
    state_space = check(episodes)
    if episodes.team is None:
        return episodes.players[ALONE].codec
    codecs = [(agent, player.codec) for agent, player in episodes.players.items()]
    return TeamCodec(
        Dict([(agent, codec.observation_space) for agent, codec in codecs]),
        Dict([(agent, codec.action_space) for agent, codec in codecs]),
        state_space,
    )


class Simulation(Component, type=None):
    """Runs episodes side by side, and starts a new one in each row where one ends.

    Shapes are static. So a mask is None always or never: never for a team with discrete actions,
    whose agents have one legal choice once they are gone.
    """

    environment: Environment
    codec: Codec

    def __init__(self, environment: Environment, codec: Codec) -> None:
        own = codec_for(environment)
        codec.check_same(own.observation_space, own.action_space)
        if isinstance(own, TeamCodec) != isinstance(codec, TeamCodec):
            kind = "a team" if isinstance(own, TeamCodec) else "one agent"
            raise DataError(f"{type(environment).__name__} is for {kind}; the agent is not")
        if codec.state_space not in (None, own.state_space):
            raise DataError(
                f"the agent was built for the global state {codec.state_space}, "
                f"not for {own.state_space}"
            )
        super().__init__(environment=environment, codec=codec)  # type: ignore[call-arg]

    @functools.cached_property
    def episodes(self) -> Episodes:
        """The environment's rules, before any encoding."""
        return Episodes(self.environment)

    @graph_fn
    def start(self, count: int) -> tuple[State, Observed]:
        """So many new episodes, and their first observations."""
        state = self.episodes.start(count)
        return state, self._encode(state, self.episodes.views(state), None)

    @graph_fn
    def step(self, state: State, actions: Tensor) -> tuple[State, Result]:
        """Take an encoded action [B, width] in each episode."""
        action = self.codec.branches.members(self._without_absent(state, actions))
        if isinstance(self.codec, TeamCodec):
            action = dict(zip(self.codec.agents, action, strict=True))
        state, views, rewards, terminated, truncated = self.episodes.step(state, action)
        following = self._encode(state, views, terminated)
        reward = functools.reduce(operator.add, rewards.values())
        reward = reward / len(rewards) if len(rewards) > 1 else reward
        done = terminated if truncated is None else terminated | truncated
        state, first = _select(done, self.start(actions.shape[0]), (state, following))
        own = None
        if isinstance(self.codec, TeamCodec):
            own = ops.stack([rewards[agent] for agent in self.codec.agents], 1)
        return state, Result(following, reward, terminated, done, first, own)

    def _without_absent(self, state: State, actions: Tensor) -> Tensor:
        """The actions, with zeros for absent agents. For discrete ones, the mask sees to that."""
        team, codec = self.episodes.team, self.codec
        if team is None or not isinstance(codec, TeamCodec) or codec.branches.is_discrete:
            return actions
        if (present := team.present(state.environment)) is None:
            return actions
        owners = [a for a, place in codec.places.items() for _ in range(place.branches.width)]
        return ops.where(ops.stack([ops.cast(present[a], "bool") for a in owners], 1), actions, 0.0)

    def _encode(self, state: State, views: dict[str, View], terminated: Tensor | None) -> Observed:
        if isinstance(self.codec, TeamCodec):
            return self._encode_team(self.codec, state, views, terminated)
        view, branches = views[ALONE], self.codec.branches
        mask = view.mask
        if mask is None and branches.padded:
            mask = ops.constant(self.codec.legal(None, state.steps.shape[0]))
        elif mask is not None and terminated is not None:
            # The episode ends there, but a maximum over no actions would not be finite.
            mask = mask | (is_stuck(mask)[:, None, None] & ops.constant(branches.real))
        return Observed(_without_mask(self.episodes.players[ALONE], view), mask)

    def _encode_team(
        self, codec: TeamCodec, state: State, views: dict[str, View], terminated: Tensor | None
    ) -> Observed:
        count, parts = state.steps.shape[0], spaces.space_tree(codec.input_space)
        members = [(self.episodes.players[agent], views[agent]) for agent in codec.agents]
        if members[0][1].present is None:
            alive = ops.constant(np.ones((count, len(members)), bool))
        else:
            alive = ops.stack([required(view.present) for _, view in members], 1)
        if terminated is not None:
            alive = alive & ~terminated[:, None]
        stacked = ops.stack([_as_row(*member, parts["agents"]) for member in members], 1)
        zero = ops.zeros((), parts["agents"].dtype.name)
        observation = {"agents": ops.where(_widened(alive, stacked), stacked, zero), "alive": alive}
        # A component's time limit is the whole team's.
        observation[CUT_OFF] = ops.zeros((count, len(members)), "bool")
        if codec.state_space is not None and self.episodes.team is not None:
            shared = required(self.episodes.team.global_state(state.environment))
            observation["state"] = ops.cast(shared, spaces.graph_dtype(codec.state_space).name)
        return Observed({key: observation[key] for key in parts}, _team_mask(codec, views, alive))


def _widened(flags: Tensor, like: Tensor) -> Tensor:
    """Flags with trailing axes of size 1, so that they broadcast against `like`."""
    missing = len(like.shape) - len(flags.shape)
    return ops.reshape(flags, (*flags.shape, *[1] * missing)) if missing else flags


def _select(flags: Tensor, chosen: Tree, others: Tree) -> Tree:
    """In each leaf, the rows of `chosen` where the flags are set, and else those of `others`."""
    return tree.map_leaves(lambda x, y: ops.where(_widened(flags, x), x, y), chosen, others)


def _without_mask(player: Player, view: View) -> Tree:
    if not player.has_mask:
        return view.observation
    return {key: value for key, value in view.observation.items() if key != MASK_KEY}


def _padded(rows: Tensor, width: int, dtype: str) -> Tensor:
    missing = width - rows.shape[-1]
    return ops.concat([rows, ops.zeros((*rows.shape[:-1], missing), dtype)]) if missing else rows


def _team_mask(codec: TeamCodec, views: dict[str, View], alive: Tensor) -> Tensor | None:
    """The legal choices [B, K, A] of all agents, or None if no action is discrete."""
    real, places = codec.branches.real, codec.places
    if not real.size:
        return None
    legal = ops.constant(real)
    if any(view.mask is not None for view in views.values()):
        own = [_own_mask(views[a], real[x.rows], alive.shape[0]) for a, x in places.items()]
        legal = ops.concat([mask for mask in own if mask.shape[1]], 1)
    owners = [i for i, place in enumerate(places.values()) for _ in place.branches.sizes]
    if owners != list(range(len(places))):
        alive = ops.stack([alive[:, i] for i in owners], 1)
    return ops.where(alive[:, :, None], legal, ops.constant(np.arange(real.shape[1]) == 0))


def _own_mask(view: View, real: np.ndarray, count: int) -> Tensor:
    """One agent's legal choices, as wide as the team's."""
    if view.mask is None:
        return ops.constant(np.tile(real, (count, 1, 1)))
    return _padded(view.mask, real.shape[1], "bool")


def _as_row(player: Player, view: View, stacked: Box) -> Tensor:
    """One agent's part of the stacked observations: as it is if that fits, or flat and padded."""
    leaves, values = spaces.leaves(player.codec.input_space), _without_mask(player, view)
    pairs = list(zip(leaves.values(), tree.leaves(values), strict=True))
    leaf, value = pairs[0]
    fits = leaf.shape == stacked.shape[1:] and spaces.graph_dtype(leaf) == stacked.dtype
    if len(pairs) == 1 and fits:
        return value
    return _padded(ops.concat([_flat(*pair) for pair in pairs]), stacked.shape[1], "float32")


def _flat(leaf: Leaf, value: Tensor) -> Tensor:
    """A batch as float32 rows, with categories one-hot and bytes scaled."""
    rows = ops.reshape(value, (value.shape[0], math.prod(leaf.shape or ())))
    if (known := spaces.categories(leaf)) is None or isinstance(leaf, MultiBinary):
        rows = ops.cast(rows, "float32")
        return rows / 255 if is_bytes(leaf) else rows
    ranges = enumerate(zip(known[0].ravel().tolist(), known[1].ravel().tolist(), strict=True))
    return ops.concat([ops.one_hot(rows[:, i] - start, size) for i, (start, size) in ranges])
