"""What an environment declares: its spaces, and its rules as graph functions."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import PositiveInt

from graphrl.errors import import_extra
from graphrl.graph import Component, graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace
from graphrl.tree import Tree

if TYPE_CHECKING:
    from graphrl.components.environments.gymnasium_env import GymnasiumEnv
    from graphrl.components.environments.pettingzoo_env import PettingZooEnv


class Environment(Component, type=None):
    """An environment for one agent, written in `graphrl.ops`. All values have a batch axis.

    It has no variables: what changes is in the state, and what is random comes from
    `ops.random_*`. Time limits and restarts are the framework's job.
    """

    max_episode_steps: PositiveInt | None = None
    """An episode is cut after so many steps. `null` sets no limit."""

    render_fps: ClassVar[int] = 10

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> AnySpace: ...

        @property
        def action_space(self) -> AnySpace: ...

    else:  # So a subclass may give each as a plain class attribute, or as a property.
        observation_space: ClassVar[AnySpace]
        action_space: ClassVar[AnySpace]

    @graph_fn
    def reset(self, count: int) -> Tree:
        """The states of `count` new episodes, as any tree of tensors."""
        raise NotImplementedError

    @graph_fn
    def observe(self, state: Tree) -> Tree:
        """Members of the observation space; by default, the state itself."""
        return state

    @graph_fn
    def step(self, state: Tree, action: Tree) -> tuple[Tree, Tree, Tensor]:
        """The next state, the reward, and whether the episode has terminated.

        Actions are members of the action space: int64 if discrete, and else float32.
        """
        raise NotImplementedError

    def render(self, state: Tree) -> np.ndarray:
        """A picture [H, W, 3] in uint8 of one state, which is in NumPy and has no batch axis."""
        raise NotImplementedError

    def as_gymnasium(self, render_mode: str | None = None) -> "GymnasiumEnv":
        """An ordinary Gymnasium environment with these rules."""
        from graphrl.components.environments.gymnasium_env import GymnasiumEnv

        return GymnasiumEnv(self, render_mode)

    def as_pettingzoo(self, render_mode: str | None = None) -> "PettingZooEnv":
        """An ordinary PettingZoo environment with these rules, for a team."""
        module = import_extra("graphrl.components.environments.pettingzoo_env", "multiagent")
        return module.PettingZooEnv(self, render_mode)


class TeamEnvironment(Environment, type=None):
    """An environment for agents that act at the same time.

    Both spaces are Dicts by agent, and observations, actions and rewards are dicts by agent. One
    reward in place of a dict goes to each agent. `terminated` is one flag for the whole team.
    """

    @graph_fn
    def global_state(self, state: Tree) -> Tensor | None:
        """One tensor that a centralised critic or mixer sees, if there is any."""
        return None

    @graph_fn
    def present(self, state: Tree) -> dict[str, Tensor] | None:
        """For each agent, whether it takes part in this state. None means that all always do."""
        return None
