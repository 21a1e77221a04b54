"""The cooperative navigation task of the multi-agent particle environments (Lowe et al. 2017)."""

from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt

from graphrl import ops
from graphrl.components.environments.base import TeamEnvironment
from graphrl.components.environments.episodes import full
from graphrl.components.fields import Fraction, Size
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Dict, Discrete, unbounded

_SECONDS, _DAMPING = 0.1, 0.25
_DIAMETER, _STIFFNESS, _SOFTNESS = 0.3, 100.0, 0.001
_THRUST = 5 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)
"""The force of each action: stay, left, right, down and up."""


class World(NamedTuple):
    """Each is [B, N, 2]."""

    positions: Tensor
    velocities: Tensor
    landmarks: Tensor


def _offsets(origins: Tensor, targets: Tensor) -> Tensor:
    """From each origin to each target [B, origins, targets, 2]."""
    return targets[:, None] - origins[:, :, None]


def _lengths(offsets: Tensor) -> Tensor:
    squares = offsets * offsets
    return ops.sqrt(squares[..., 0] + squares[..., 1])


class SimpleSpread(TeamEnvironment, type=None):
    """N agents should cover N landmarks without colliding."""

    max_episode_steps: PositiveInt | None = 25
    N: Size = 3
    local_ratio: Fraction = 0.5
    """The weight of an agent's own collisions in its reward. The rest is the team's distance."""
    continuous_actions: bool = False
    """Whether an action gives a strength to each of the five moves."""

    @property
    def _agents(self) -> list[str]:
        return [f"agent_{i}" for i in range(self.N)]

    @property
    def observation_space(self) -> AnySpace:
        return Dict([(agent, unbounded((6 * self.N,))) for agent in self._agents])

    @property
    def action_space(self) -> AnySpace:
        moves = len(_THRUST)
        space: AnySpace = Box(0, 1, (moves,)) if self.continuous_actions else Discrete(moves)
        return Dict([(agent, space) for agent in self._agents])

    @graph_fn
    def reset(self, count: int) -> World:
        places = 2 * ops.random_uniform((count, 2, self.N, 2)) - 1
        return World(places[:, 0], ops.zeros((count, self.N, 2)), places[:, 1])

    def _observations(self, state: World) -> Tensor:
        """Those of all agents [B, N, 6N]."""
        positions, velocities, landmarks = state
        count, n = positions.shape[0], self.N
        is_earlier = ops.constant(np.tri(n, n - 1, -1, bool)[:, :, None])
        others = ops.where(is_earlier, positions[:, None, :-1], positions[:, None, 1:])
        parts = [
            velocities[:, :, None],
            positions[:, :, None],
            _offsets(positions, landmarks),
            others - positions[:, :, None],
            ops.zeros((count, n, n - 1, 2)),  # The others' messages; in this task all are silent.
        ]
        return ops.reshape(ops.concat(parts, 2), (count, n, 6 * n))

    @graph_fn
    def observe(self, state: World) -> dict[str, Tensor]:
        observations = self._observations(state)
        return {agent: observations[:, i] for i, agent in enumerate(self._agents)}

    @graph_fn
    def global_state(self, state: World) -> Tensor:
        return ops.reshape(self._observations(state), (state.positions.shape[0], -1))

    @graph_fn
    def step(
        self, state: World, action: dict[str, Tensor]
    ) -> tuple[World, dict[str, Tensor], Tensor]:
        positions, velocities, landmarks = state
        moves = ops.stack([action[agent] for agent in self._agents], 1)
        strengths = moves if self.continuous_actions else ops.one_hot(moves, len(_THRUST))
        thrust = ops.sum(strengths[..., None] * ops.constant(_THRUST), 2)
        offsets = _offsets(positions, positions)
        distances = ops.maximum(_lengths(offsets), 1e-12)  # An agent's offset from itself is zero.
        overlaps = _SOFTNESS * ops.softplus((_DIAMETER - distances) / _SOFTNESS)
        repulsion = _STIFFNESS * ops.sum(offsets * (overlaps / distances)[..., None], 2)
        positions = positions + _SECONDS * velocities
        velocities = (1 - _DAMPING) * velocities + _SECONDS * (thrust - repulsion)

        uncovered = ops.sum(ops.min(_lengths(_offsets(landmarks, positions)), 2), 1, keepdims=True)
        touching = _lengths(_offsets(positions, positions)) < _DIAMETER
        collisions = ops.sum(ops.cast(touching, "float32"), 2) - 1  # Each touches itself.
        rewards = (self.local_ratio - 1) * uncovered - self.local_ratio * collisions
        return (
            World(positions, velocities, landmarks),
            {agent: rewards[:, i] for i, agent in enumerate(self._agents)},
            full(positions.shape[0], False, "bool"),
        )
