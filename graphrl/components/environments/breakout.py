"""MinAtar's Breakout (Young and Tian 2019)."""

from typing import NamedTuple

import numpy as np

from graphrl import ops
from graphrl.components.environments.base import Environment
from graphrl.components.environments.episodes import full
from graphrl.components.fields import Fraction
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import Box, Discrete

_SHAPE = (10, 10, 4)
_LAST = 9
"""The last row and column."""
_PADDLE, _BALL, _TRAIL, _BRICK = range(4)
_LEFT, _RIGHT = 1, 2

# Screens are kept flat, since a short last axis of channels is slow on every backend.
_ENTRIES = np.arange(np.prod(_SHAPE), dtype=np.int32)
_BITS = np.zeros(_SHAPE, np.int32)
"""The bit that stands for the brick in each place."""
_BITS[1:4, :, _BRICK] = 2 ** np.arange(30).reshape(3, 10)
_WALL = int(_BITS.sum())


def _entry(x: Tensor, y: Tensor | int, channel: int) -> Tensor:
    """A place in the flat screen."""
    return (y * _SHAPE[1] + x) * _SHAPE[2] + channel


def _lit(entry: Tensor) -> Tensor:
    """Flat screens with one entry set in each."""
    return entry[:, None] == ops.constant(_ENTRIES)


class Game(NamedTuple):
    """Places and directions are int32, counted from the top left."""

    paddle: Tensor
    x: Tensor
    y: Tensor
    dx: Tensor
    dy: Tensor
    trail: Tensor
    """The entry of the screen that shows where the ball was."""
    bricks: Tensor
    """A bit for each brick that stands, row by row."""
    touching: Tensor
    """Whether the ball met a brick in the last step. If so, it passes through the next one."""
    action: Tensor
    """The last one that took effect."""


class Breakout(Environment, type=None):
    """Keep the ball up with a paddle; each brick earns 1. Actions are stay, left and right."""

    sticky_action_prob: Fraction = 0.1
    """How often the last action is repeated in place of the chosen one."""

    observation_space = Box(0, 1, _SHAPE, np.bool_)
    action_space = Discrete(3)

    @graph_fn
    def reset(self, count: int) -> Game:
        from_right = ops.cast(ops.random_uniform((count,)) < 0.5, "int32")
        x, y = _LAST * from_right, full(count, 3, "int32")
        return Game(
            paddle=full(count, 4, "int32"),
            x=x,
            y=y,
            dx=1 - 2 * from_right,
            dy=full(count, 1, "int32"),
            trail=_entry(x, y, _TRAIL),
            bricks=full(count, _WALL, "int32"),
            touching=full(count, False, "bool"),
            action=full(count, 0, "int64"),
        )

    @graph_fn
    def observe(self, state: Game) -> Tensor:
        paddle, ball = _entry(state.paddle, _LAST, _PADDLE), _entry(state.x, state.y, _BALL)
        bricks = (state.bricks[:, None] & ops.constant(_BITS.ravel())) > 0
        screen = bricks | _lit(paddle) | _lit(ball) | _lit(state.trail)
        return ops.reshape(screen, (-1, *_SHAPE))

    @graph_fn
    def step(self, state: Game, action: Tensor) -> tuple[Game, Tensor, Tensor]:
        sticks = ops.random_uniform(action.shape) < self.sticky_action_prob
        action = ops.where(sticks, state.action, action)
        move = ops.cast(action == _RIGHT, "int32") - ops.cast(action == _LEFT, "int32")
        paddle = ops.clip(state.paddle + move, 0, _LAST)

        x, y = ops.clip(state.x + state.dx, 0, _LAST), ops.clip(state.y + state.dy, 0, _LAST)
        at_side, at_top, at_bottom = x == state.x, y == state.y, y == _LAST
        bit = ops.take(ops.constant(_BITS.ravel()), ops.cast(_entry(x, y, _BRICK), "int64"))
        touching = (state.bricks & bit) > 0
        breaks = touching & ~state.touching
        on_paddle = at_bottom & (state.x == paddle)
        on_corner = at_bottom & (x == paddle) & ~on_paddle
        bounces = breaks | on_paddle | on_corner
        dx = ops.where(at_side, -state.dx, state.dx)

        bricks = ops.where(at_bottom & (state.bricks == 0), _WALL, state.bricks)
        following = Game(
            paddle=paddle,
            x=x,
            y=ops.where(bounces, state.y, y),
            dx=ops.where(on_corner, -dx, dx),
            dy=ops.where(bounces | at_top, -state.dy, state.dy),
            trail=_entry(state.x, state.y, _TRAIL),
            bricks=ops.where(breaks, bricks - bit, bricks),
            touching=touching,
            action=action,
        )
        return following, ops.cast(breaks, "float32"), at_bottom & ~bounces

    def render(self, state: Game) -> np.ndarray:
        colors = np.array([[90, 160, 255], [255, 255, 255], [70, 70, 70], [220, 90, 60]], np.uint8)
        screen = self.observe(Game(*(np.asarray(x)[None] for x in state)))[0]
        return (np.asarray(screen)[..., None] * colors).max(2).repeat(32, 0).repeat(32, 1)
