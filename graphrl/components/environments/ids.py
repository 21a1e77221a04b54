"""The ids of environment components."""

from typing import Any

import gymnasium

from graphrl.components.environments import control
from graphrl.components.environments.base import Environment, TeamEnvironment
from graphrl.components.environments.breakout import Breakout
from graphrl.components.environments.games import Matrix, Recall, TwoStep
from graphrl.components.environments.grid_world import GridWorld
from graphrl.components.environments.gymnasium_env import GymnasiumEnv
from graphrl.components.environments.spread import SimpleSpread
from graphrl.spec import normalise, registered

ENVIRONMENTS: dict[str, type[Environment]] = {
    "graphrl/Acrobot-v1": control.Acrobot,
    "graphrl/Breakout-v1": Breakout,
    "graphrl/CartPole-v1": control.CartPole,
    "graphrl/CartPoleNoVelocity-v0": control.CartPoleNoVelocity,
    "graphrl/GridWorld-v0": GridWorld,
    "graphrl/MountainCar-v0": control.MountainCar,
    "graphrl/MountainCarContinuous-v0": control.MountainCarContinuous,
    "graphrl/Pendulum-v1": control.Pendulum,
    "graphrl/Recall-v0": Recall,
    "graphrl/simple_spread-v4": SimpleSpread,
    "games/matrix-v0": Matrix,
    "games/two_step-v0": TwoStep,
}


def class_of(name: str) -> type[Environment] | None:
    """The built-in component with this id, or the user's own with this type, in any letter case."""
    own = {str(x.type_name): x for x in registered() if issubclass(x, Environment)}
    return {normalise(known): x for known, x in (own | ENVIRONMENTS).items()}.get(normalise(name))


def make(name: str, /, **options: Any) -> Environment | None:
    """The component that an id names, or None if it names none."""
    if options.get("max_episode_steps") == -1:  # Gymnasium's way to set no limit.
        options["max_episode_steps"] = None
    kind = class_of(name)
    return None if kind is None else kind(**options)


def recipe(environment: Environment) -> tuple[str | None, dict[str, Any]]:
    """The id and options that make an environment like this one, if it is built in."""
    for name, kind in ENVIRONMENTS.items():
        if type(environment) is kind:
            usual = kind().to_spec()
            return name, {key: x for key, x in environment.to_spec().items() if x != usual[key]}
    return None, {}


class RegisteredEnv(GymnasiumEnv):
    """What `gymnasium.make` makes. That takes the time limit for a wrapper of its own."""

    def __init__(self, name: str, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(ENVIRONMENTS[name](**options, max_episode_steps=None), render_mode)


def register_with_gymnasium() -> None:
    """Make the ids of the environments for one agent known to `gymnasium.make`."""
    for name, kind in ENVIRONMENTS.items():
        if not issubclass(kind, TeamEnvironment):
            limit = kind.model_fields["max_episode_steps"].default
            entry_point = f"{__name__}:{RegisteredEnv.__name__}"
            gymnasium.register(name, entry_point, max_episode_steps=limit, kwargs={"name": name})
