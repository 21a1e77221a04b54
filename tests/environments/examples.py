"""Environments without chance, which between them use every kind of space, mask and ending."""

import numpy as np

import graphrl
from graphrl import graph_fn, ops
from graphrl.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Corridor(graphrl.Environment, type=None):
    """Action 6 walks on, and the third step of that kind ends the episode."""

    max_episode_steps: int | None = 5

    observation_space = Box(0, 3, (1,), np.float64)
    action_space = Discrete(2, start=5)

    @graph_fn
    def reset(self, count):
        return ops.zeros((count, 1), "int64")

    @graph_fn
    def step(self, state, action):
        state = state + action[:, None] - 5
        return state, state[:, 0], state[:, 0] == 3


class Padded(Corridor, type=None):
    action_space = MultiDiscrete([2, 3], start=[5, 0])

    @graph_fn
    def step(self, state, action):
        return super().step(state, action[:, 0])


class Budget(graphrl.Environment, type=None):
    """Spends 1, 2 or 3 of 7 coins. With none left, no action is legal."""

    max_episode_steps: int = 4

    action_space = Dict([("spend", Discrete(3, start=1)), ("flag", MultiBinary(1))])
    observation_space = Dict(
        coins=Tuple([Discrete(8), Box(0, 255, (1,), np.uint8)]),
        action_mask=Dict([("flag", MultiBinary(2)), ("spend", MultiBinary(3))]),
    )

    @graph_fn
    def reset(self, count):
        return {"coins": ops.zeros((count,), "int64") + 7, "flag": ops.zeros((count, 1), "int64")}

    @graph_fn
    def observe(self, state):
        coins = state["coins"][:, None]
        masks = {
            "spend": ops.constant(np.arange(1, 4)) <= coins,
            "flag": ops.constant(np.arange(2)) >= state["flag"],
        }
        return {"action_mask": masks, "coins": (state["coins"], 30 * coins)}

    @graph_fn
    def step(self, state, action):
        coins = ops.maximum(state["coins"] - action["spend"], 0)
        return {"flag": action["flag"], "coins": coins}, 1.5, False


class Shifts(graphrl.TeamEnvironment, type=None):
    """Unlike agents: "late" joins after a step, and each leaves once its actions add up to 3."""

    max_episode_steps: int = 5

    action_space = Dict([("late", Discrete(2, start=1)), ("early", Discrete(3))])
    observation_space = Dict(
        early=Dict(work=Discrete(9), action_mask=MultiBinary(3)),
        late=Tuple(
            [Box(0, 255, (1,), np.uint8), MultiDiscrete([2, 9], start=[-1, 0]), MultiBinary(2)]
        ),
    )

    @graph_fn
    def reset(self, count):
        return {key: ops.zeros((count,), "int64") for key in ("early", "late", "time")}

    @graph_fn
    def present(self, state):
        return {"early": state["early"] < 3, "late": (state["time"] > 0) & (state["late"] < 3)}

    @graph_fn
    def global_state(self, state):
        return ops.stack([state["early"], state["late"]], 1)

    @graph_fn
    def observe(self, state):
        early, late, odd = state["early"], state["late"], state["time"] % 2
        mask = ops.constant(np.arange(3)) <= 3 - early[:, None]
        return {
            "early": {"work": early, "action_mask": mask},
            "late": (20 * late[:, None], ops.stack([-odd, late], 1), ops.stack([odd, 1 - odd], 1)),
        }

    @graph_fn
    def step(self, state, action):
        present = self.present(state)
        work = {a: state[a] + ops.where(present[a], action[a], 0) for a in present}
        return work | {"time": state["time"] + 1}, {a: work[a] + 1 for a in work}, False


class Twins(graphrl.TeamEnvironment, type=None):
    """Agents that are alike, see pictures and share a reward. There is no global state."""

    max_episode_steps: int = 3

    action_space = Dict(a=Discrete(2), b=Discrete(2))
    observation_space = Dict(a=Box(0, 255, (1, 2), np.uint8), b=Box(0, 255, (1, 2), np.uint8))

    @graph_fn
    def reset(self, count):
        return ops.zeros((count, 1, 2), "int64") + 1

    @graph_fn
    def observe(self, state):
        return {"a": state, "b": 2 * state}

    @graph_fn
    def step(self, state, action):
        state = state + ops.stack([action["a"], action["b"]], 1)[:, None]
        return state, state[:, 0, 0], state[:, 0, 1] == 3
