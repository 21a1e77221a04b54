"""A grid world from a text map."""

import functools
from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt, field_validator

from graphrl import ops
from graphrl.components.environments.base import Environment
from graphrl.components.fields import Fraction
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Discrete

_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""Left, down, right and up, as changes of row and column."""
_COLORS = {
    "S": (235, 235, 235),
    ".": (235, 235, 235),
    "F": (235, 235, 235),
    "#": (60, 60, 60),
    "H": (200, 60, 50),
    "G": (70, 170, 90),
}


class _Tables(NamedTuple):
    starts: np.ndarray
    destinations: np.ndarray
    """For each cell, where six moves lead: the four, with each one's neighbours on both sides."""
    rewards: np.ndarray
    ends: np.ndarray


class GridWorld(Environment, type=None):
    """Walk left, down, right or up to a goal. The observation is the cell's number, row by row."""

    max_episode_steps: PositiveInt | None = 100
    map: list[str] = ["S...#.", ".#H...", ".#..#.", "...H.G"]
    """Rows, or one text: `S` is a start, `G` a goal, `H` a hole, `#` a wall, `.` or `F` free."""
    slip: Fraction = 0.0
    """How often a move goes to one of the two sides instead."""
    goal_reward: float = 1.0
    hole_reward: float = 0.0
    step_reward: float = 0.0
    """For each step that ends in neither a goal nor a hole."""

    action_space = Discrete(len(_MOVES))

    @field_validator("map", mode="before")
    @classmethod
    def _as_rows(cls, value: object) -> object:
        return value.split() if isinstance(value, str) else value

    @field_validator("map")
    @classmethod
    def _check_map(cls, rows: list[str]) -> list[str]:
        if strange := set("".join(rows)) - set(_COLORS):
            raise ValueError(f"holds {min(strange)!r}; a cell is one of {' '.join(_COLORS)}")
        if "S" not in "".join(rows):
            raise ValueError("needs a start, S")
        if len(set(map(len, rows))) > 1:
            raise ValueError("needs rows of one length")
        return rows

    @property
    def observation_space(self) -> AnySpace:
        return Discrete(len(self.map) * len(self.map[0]))

    @functools.cached_property
    def _tables(self) -> _Tables:
        grid = np.array([list(row) for row in self.map])
        cells, numbers = grid.ravel(), np.arange(grid.size).reshape(grid.shape)
        free = np.pad(np.where(grid == "#", -1, numbers), 1, constant_values=-1)
        reached = np.stack([np.roll(free, np.negative(x), (0, 1))[1:-1, 1:-1] for x in _MOVES], 2)
        destinations = np.where(reached < 0, numbers[..., None], reached)[..., [3, 0, 1, 2, 3, 0]]
        kinds = [cells == "G", cells == "H"]
        rewards = np.select(kinds, [self.goal_reward, self.hole_reward], self.step_reward)
        starts = np.flatnonzero(cells == "S")
        return _Tables(
            starts, destinations.ravel(), rewards.astype(np.float32), kinds[0] | kinds[1]
        )

    @graph_fn
    def reset(self, count: int) -> Tensor:
        starts = self._tables.starts
        if len(starts) == 1:
            return ops.constant(starts.repeat(count))
        chosen = ops.cast(len(starts) * ops.random_uniform((count,)), "int64")
        return ops.take(ops.constant(starts), chosen)

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tables, move = self._tables, action + 1
        if self.slip:
            luck = ops.random_uniform(action.shape)
            move = move + ops.cast(luck >= 1 - self.slip / 2, "int64")
            move = move - ops.cast(luck < self.slip / 2, "int64")
        cell = ops.take(ops.constant(tables.destinations), 6 * state + move)
        reward, ended = (ops.take(ops.constant(x), cell) for x in (tables.rewards, tables.ends))
        return cell, reward, ended

    def render(self, state: np.ndarray) -> np.ndarray:
        picture = np.array([[_COLORS[cell] for cell in row] for row in self.map], np.uint8)
        picture[divmod(int(state), picture.shape[1])] = (50, 110, 220)
        return picture.repeat(32, 0).repeat(32, 1)
