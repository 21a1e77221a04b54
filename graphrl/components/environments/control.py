"""The classic control tasks, with the spaces, constants and time limits that Gymnasium has.

Each state is one float32 tensor, laid out as Gymnasium's, so that a restart is one operation.
"""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
from pydantic import PositiveInt

from graphrl import ops
from graphrl.components.environments.base import Environment
from graphrl.components.environments.episodes import full
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Discrete

Stepped = tuple[Tensor, Tensor, Tensor]

_GRAVITY = 9.8
_TURN = 2 * math.pi


def _symmetric(*bounds: float) -> Box:
    high = np.array(bounds, np.float32)
    return Box(-high, high)


def _uniform(count: int, *bounds: float) -> Tensor:
    """A column for each bound, uniform between it and its negative."""
    high = np.array(bounds, np.float32)
    return (ops.random_uniform((count, len(high))) - 0.5) * ops.constant(2 * high)


def _columns(state: Tensor) -> list[Tensor]:
    return [state[:, i] for i in range(state.shape[1])]


def _wrapped(angle: Tensor) -> Tensor:
    """The same direction, between -pi and pi."""
    return angle - _TURN * ops.round(angle / _TURN)


class _Control(Environment, type=None):
    drawn_as: ClassVar[str]
    """The Gymnasium environment that draws the pictures."""

    def render(self, state: np.ndarray) -> np.ndarray:
        original: Any = gymnasium.make(self.drawn_as, render_mode="rgb_array").unwrapped
        original.reset()
        original.state = state.astype(np.float64)
        return original.render()


_TRACK, _FALLEN = 2.4, math.radians(12)


class CartPole(_Control, type=None):
    """Push a cart left or right to keep its pole up (Barto, Sutton and Anderson 1983)."""

    max_episode_steps: PositiveInt | None = 500

    observation_space: ClassVar[AnySpace] = _symmetric(2 * _TRACK, np.inf, 2 * _FALLEN, np.inf)
    action_space = Discrete(2)
    drawn_as = "CartPole-v1"
    render_fps = 50

    @graph_fn
    def reset(self, count: int) -> Tensor:
        return _uniform(count, 0.05, 0.05, 0.05, 0.05)

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> Stepped:
        mass, pole_mass, half_length, force, seconds = 1.1, 0.1, 0.5, 10.0, 0.02
        _, velocity, angle, spin = _columns(state)
        sin, cos = ops.sin(angle), ops.cos(angle)
        lever = pole_mass * half_length / mass
        push = (ops.cast(action, "float32") - 0.5) * (2 * force / mass) + lever * spin * spin * sin
        inertia = 4 / 3 * half_length - lever * cos * cos
        spin_rate = (_GRAVITY * sin - cos * push) / inertia
        acceleration = push - lever * spin_rate * cos
        state = state + seconds * ops.stack([velocity, acceleration, spin, spin_rate], 1)
        terminated = (ops.abs(state[:, 0]) > _TRACK) | (ops.abs(state[:, 2]) > _FALLEN)
        return state, full(state.shape[0], 1), terminated


class CartPoleNoVelocity(CartPole, type=None):
    """CartPole that shows only the cart's position and the pole's angle, so it needs memory."""

    observation_space = _symmetric(2 * _TRACK, 2 * _FALLEN)

    @graph_fn
    def observe(self, state: Tensor) -> Tensor:
        return state[:, ::2]


class Pendulum(_Control, type=None):
    """Swing a pendulum up with a weak motor, and hold it there."""

    max_episode_steps: PositiveInt | None = 200
    g: float = 10.0
    """The acceleration of gravity."""

    observation_space = _symmetric(1, 1, 8)
    action_space = _symmetric(2)
    drawn_as = "Pendulum-v1"
    render_fps = 30

    @graph_fn
    def reset(self, count: int) -> Tensor:
        return _uniform(count, math.pi, 1)

    @graph_fn
    def observe(self, state: Tensor) -> Tensor:
        angle, spin = _columns(state)
        return ops.stack([ops.cos(angle), ops.sin(angle), spin], 1)

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> Stepped:
        (angle, spin), torque, seconds = _columns(state), action[:, 0], 0.05
        angle = _wrapped(angle)  # Besides the cost, this keeps float32 precise over many turns.
        cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque
        spin = ops.clip(spin + seconds * (1.5 * self.g * ops.sin(angle) + 3 * torque), -8.0, 8.0)
        state = ops.stack([angle + seconds * spin, spin], 1)
        return state, -cost, full(state.shape[0], False, "bool")


_SHOULDER_SPEED, _ELBOW_SPEED = 4 * math.pi, 9 * math.pi


def _acrobot_rates(state: Tensor, torque: Tensor) -> Tensor:
    """The derivative of the state, for links of unit mass, length and moment of inertia."""
    shoulder, elbow, shoulder_spin, elbow_spin = _columns(state)
    sin, cos = ops.sin(elbow), ops.cos(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    on_elbow = 0.5 * _GRAVITY * ops.sin(shoulder + elbow)
    on_shoulder = (
        1.5 * _GRAVITY * ops.sin(shoulder)
        + on_elbow
        - elbow_spin * (0.5 * elbow_spin + shoulder_spin) * sin
    )
    share = coupling / inertia
    elbow_rate = (
        torque + share * on_shoulder - 0.5 * shoulder_spin * shoulder_spin * sin - on_elbow
    ) / (1.25 - share * coupling)
    shoulder_rate = -(coupling * elbow_rate + on_shoulder) / inertia
    return ops.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate], 1)


class Acrobot(_Control, type=None):
    """Swing the tip of two links above a bar, with a motor at the elbow (Sutton 1996)."""

    max_episode_steps: PositiveInt | None = 500

    observation_space = _symmetric(1, 1, 1, 1, _SHOULDER_SPEED, _ELBOW_SPEED)
    action_space = Discrete(3)
    drawn_as = "Acrobot-v1"
    render_fps = 15

    @graph_fn
    def reset(self, count: int) -> Tensor:
        return _uniform(count, 0.1, 0.1, 0.1, 0.1)

    @graph_fn
    def observe(self, state: Tensor) -> Tensor:
        shoulder, elbow, *spins = _columns(state)
        directions = [ops.cos(shoulder), ops.sin(shoulder), ops.cos(elbow), ops.sin(elbow)]
        return ops.stack([*directions, *spins], 1)

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> Stepped:
        torque, seconds = ops.cast(action, "float32") - 1, 0.2
        # One step of the fourth-order Runge-Kutta method.
        k1 = _acrobot_rates(state, torque)
        k2 = _acrobot_rates(state + seconds / 2 * k1, torque)
        k3 = _acrobot_rates(state + seconds / 2 * k2, torque)
        k4 = _acrobot_rates(state + seconds * k3, torque)
        state = state + seconds / 6 * (k1 + 2 * (k2 + k3) + k4)
        shoulder, elbow, shoulder_spin, elbow_spin = _columns(state)
        terminated = ops.cos(shoulder) + ops.cos(shoulder + elbow) < -1
        spins = [
            ops.clip(shoulder_spin, -_SHOULDER_SPEED, _SHOULDER_SPEED),
            ops.clip(elbow_spin, -_ELBOW_SPEED, _ELBOW_SPEED),
        ]
        state = ops.stack([_wrapped(shoulder), _wrapped(elbow), *spins], 1)
        return state, ops.cast(terminated, "float32") - 1, terminated


_WALL, _EDGE, _TOP_SPEED = -1.2, 0.6, 0.07


class _Valley(_Control, type=None):
    observation_space = Box(
        np.array([_WALL, -_TOP_SPEED], np.float32), np.array([_EDGE, _TOP_SPEED], np.float32)
    )
    render_fps = 30

    @graph_fn
    def reset(self, count: int) -> Tensor:
        position = 0.2 * ops.random_uniform((count, 1)) - 0.6
        return position * ops.constant(np.array([1, 0], np.float32))

    def _drive(self, state: Tensor, push: Tensor, goal: float) -> tuple[Tensor, Tensor]:
        """The next state, and whether the car has reached the goal."""
        position, velocity = _columns(state)
        velocity = velocity + push - 0.0025 * ops.cos(3 * position)
        velocity = ops.clip(velocity, -_TOP_SPEED, _TOP_SPEED)
        position = position + velocity
        velocity = ops.where((position <= _WALL) & (velocity < 0), 0.0, velocity)
        state = ops.stack([ops.clip(position, _WALL, _EDGE), velocity], 1)
        return state, (position >= goal) & (velocity >= 0)


class MountainCar(_Valley, type=None):
    """Rock a weak car out of a valley (Moore 1990)."""

    max_episode_steps: PositiveInt | None = 200

    action_space = Discrete(3)
    drawn_as = "MountainCar-v0"

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> Stepped:
        state, terminated = self._drive(state, 0.001 * (ops.cast(action, "float32") - 1), goal=0.5)
        return state, full(state.shape[0], -1), terminated


class MountainCarContinuous(_Valley, type=None):
    """MountainCar with a throttle, which costs fuel. Arriving earns 100."""

    max_episode_steps: PositiveInt | None = 999

    action_space = _symmetric(1)
    drawn_as = "MountainCarContinuous-v0"

    @graph_fn
    def step(self, state: Tensor, action: Tensor) -> Stepped:
        throttle = action[:, 0]
        state, terminated = self._drive(state, 0.0015 * throttle, goal=0.45)
        return state, 100 * ops.cast(terminated, "float32") - 0.1 * throttle * throttle, terminated
