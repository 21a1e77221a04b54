"""Small games that each ask one thing of an agent: memory, or coordination."""

import functools
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, field_validator

from graphrl import ops
from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.components.environments.episodes import full
from graphrl.components.fields import Size
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Box, Dict, Discrete

PAYOFF = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]

_Cued = tuple[Tensor, Tensor]
"""The cue, and the steps since it was shown."""


class Recall(Environment, type=None):
    """Shows one of several cues, then blanks, then a prompt. Naming the cue there earns 1."""

    cues: Size = 4
    delay: NonNegativeInt = 8
    """The steps from the cue to the prompt."""

    @property
    def observation_space(self) -> AnySpace:
        return Discrete(self.cues + 2)

    @property
    def action_space(self) -> AnySpace:
        return Discrete(self.cues)

    @graph_fn
    def reset(self, count: int) -> _Cued:
        return ops.cast(self.cues * ops.random_uniform((count,)), "int64"), full(count, 0, "int64")

    @graph_fn
    def observe(self, state: _Cued) -> Tensor:
        cue, steps = state
        return ops.where(steps == 0, cue, self.cues + ops.cast(steps == self.delay, "int64"))

    @graph_fn
    def step(self, state: _Cued, action: Tensor) -> tuple[_Cued, Tensor, Tensor]:
        cue, steps = state
        answered = steps >= self.delay
        return (cue, steps + 1), ops.cast(answered & (action == cue), "float32"), answered


class _Cooperative(TeamEnvironment, type=None):
    """All agents see the stage of the game, one-hot, and get the same reward."""

    def _sizes(self) -> tuple[int, tuple[int, ...]]:
        """The number of stages, and of each agent's actions."""
        raise NotImplementedError

    @property
    def _agents(self) -> list[str]:
        return [f"agent_{i}" for i in range(len(self._sizes()[1]))]

    @property
    def observation_space(self) -> AnySpace:
        return Dict([(agent, Box(0, 1, (self._sizes()[0],))) for agent in self._agents])

    @property
    def action_space(self) -> AnySpace:
        return Dict(list(zip(self._agents, map(Discrete, self._sizes()[1]), strict=True)))

    @graph_fn
    def reset(self, count: int) -> Tensor:
        return full(count, 0, "int64")

    @graph_fn
    def global_state(self, state: Tensor) -> Tensor:
        return ops.one_hot(state, self._sizes()[0])

    @graph_fn
    def observe(self, state: Tensor) -> dict[str, Tensor]:
        return dict.fromkeys(self._agents, self.global_state(state))


class Matrix(_Cooperative, type=None):
    """A team game of one step."""

    payoff: list[Any] = PAYOFF
    """Nested lists with an axis for each agent. The default is that of Son et al. 2019."""

    @field_validator("payoff")
    @classmethod
    def _check_payoff(cls, payoff: list[Any]) -> list[Any]:
        try:
            table = np.array(payoff, np.float32)
        except (TypeError, ValueError):
            table = np.zeros(0, np.float32)
        if not table.size or not np.isfinite(table).all():
            raise ValueError("should be a full table of finite numbers")
        return payoff

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return np.array(self.payoff, np.float32)

    def _sizes(self) -> tuple[int, tuple[int, ...]]:
        return 1, self._table.shape

    @graph_fn
    def step(self, state: Tensor, action: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        joint = ops.zeros(state.shape[:1], "int64")
        for agent, size in zip(self._agents, self._table.shape, strict=True):
            joint = joint * size + action[agent]
        reward = ops.take(ops.constant(self._table.ravel()), joint)
        return state, reward, full(state.shape[0], True, "bool")


_TWO_STEP_REWARDS = np.array([[0, 0, 0], [7, 7, 7], [0, 1, 8]], np.float32)
"""By stage, and by how many agents take their second action."""


class TwoStep(_Cooperative, type=None):
    """The first agent chooses between a sure 7 and a game worth up to 8 (Rashid et al. 2018)."""

    def _sizes(self) -> tuple[int, tuple[int, ...]]:
        return 3, (2, 2)

    @graph_fn
    def step(self, state: Tensor, action: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        first, second = action["agent_0"], action["agent_1"]
        reward = ops.take(ops.constant(_TWO_STEP_REWARDS.ravel()), 3 * state + first + second)
        return ops.where(state == 0, 1 + first, state), reward, state > 0
