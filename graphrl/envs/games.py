"""The small cooperative games of the QTRAN and QMIX papers, as PettingZoo environments."""

from typing import Any

import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Discrete

PAYOFF = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]


class _Game(pettingzoo.ParallelEnv):  # type: ignore[misc]
    """All agents see the state, one-hot, and get the same reward."""

    metadata: dict[str, Any] = {"render_modes": []}

    def __init__(self, sizes: tuple[int, ...], states: int) -> None:
        self.possible_agents = [f"agent_{i}" for i in range(len(sizes))]
        self._actions = dict(zip(self.possible_agents, map(Discrete, sizes), strict=True))
        self.state_space, self._states = Box(0, 1, (states,)), np.eye(states, dtype=np.float32)

    def play(self, actions: tuple[int, ...]) -> tuple[float, int | None]:
        """The reward, and the next state or None at the end."""
        raise NotImplementedError

    def observation_space(self, agent: str) -> Box:
        return self.state_space

    def action_space(self, agent: str) -> Any:
        return self._actions[agent]

    def state(self) -> np.ndarray:
        return self._states[self.position].copy()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.agents, self.position = list(self.possible_agents), 0
        return {agent: self.state() for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        agents = self.agents
        reward, position = self.play(tuple(actions[agent] for agent in agents))
        if position is None:
            self.agents = []
        else:
            self.position = position
        shared = [dict.fromkeys(agents, value) for value in (reward, position is None, False)]
        return ({agent: self.state() for agent in agents}, *shared, {agent: {} for agent in agents})


class MatrixGame(_Game):
    """One step. `payoff` has an axis for each agent; the default is that of Son et al. 2019."""

    def __init__(self, payoff: Any = PAYOFF) -> None:
        self.payoff = np.array(payoff, float)
        super().__init__(self.payoff.shape, states=1)

    def play(self, actions: tuple[int, ...]) -> tuple[float, int | None]:
        return float(self.payoff[actions]), None


class TwoStepGame(_Game):
    """The first agent chooses between a sure 7 and a game worth up to 8 (Rashid et al. 2018)."""

    def __init__(self) -> None:
        super().__init__((2, 2), states=3)

    def play(self, actions: tuple[int, ...]) -> tuple[float, int | None]:
        if self.position == 0:
            return 0.0, 1 + int(actions[0])
        return (7.0 if self.position == 1 else [0.0, 1.0, 8.0][sum(actions)]), None


pettingzoo.register("parallel", "games/matrix-v0", entry_point=MatrixGame)
pettingzoo.register("parallel", "games/two_step-v0", entry_point=TwoStepGame)
