"""The built-in team environments in PettingZoo's registry. Importing this registers them."""

import functools
from typing import Any

import numpy as np
import pettingzoo

from graphrl.components.environments import ENVIRONMENTS, Matrix, TeamEnvironment, TwoStep
from graphrl.components.environments.games import PAYOFF
from graphrl.components.environments.pettingzoo_env import PettingZooEnv

__all__ = ["PAYOFF", "MatrixGame", "TwoStepGame"]


class MatrixGame(PettingZooEnv):
    """`Matrix` as a PettingZoo environment, with its `payoff` as an array."""

    def __init__(self, payoff: Any = PAYOFF) -> None:
        super().__init__(Matrix(payoff=payoff))
        self.payoff = np.array(payoff, float)


class TwoStepGame(PettingZooEnv):
    """`TwoStep` as a PettingZoo environment."""

    def __init__(self) -> None:
        super().__init__(TwoStep())


def _make(name: str, render_mode: str | None = None, **options: Any) -> PettingZooEnv:
    return ENVIRONMENTS[name](**options).as_pettingzoo(render_mode)


for _name, _kind in ENVIRONMENTS.items():
    if issubclass(_kind, TeamEnvironment):
        pettingzoo.register("parallel", _name, entry_point=functools.partial(_make, _name))
