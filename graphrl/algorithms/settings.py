"""The keys that the specs of all algorithms have."""

from typing import Any, ClassVar, Literal

from graphrl.algorithms.execution import Execution
from graphrl.algorithms.rlgraph import refuse_rlgraph_spec
from graphrl.algorithms.run import Run
from graphrl.components import (
    Adam,
    Layer,
    Optimizer,
)
from graphrl.components.fields import Fraction
from graphrl.graph import (
    Component,
    Precision,
)


class Settings(Component, type=None):
    """An algorithm's fields, and their short forms."""

    is_offline: ClassVar[bool] = False
    """Whether it is made for a fixed data set, so that the command line trains it offline."""

    discount: Fraction = 0.99
    """The factor on each later step's reward."""
    preprocessors: list[Layer] = []
    """Applied to each observation, in order."""
    reward_preprocessors: list[Layer] = []
    """Applied to the rewards that are learned from. Reported returns stay the environment's."""
    auto_scale: bool = False
    """Make learning independent of the units of observations and rewards."""
    network: list[Layer] | None = None
    """The hidden layers or their widths; by default to suit the observations. Outputs are added."""
    optimizer: Optimizer = Adam(max_grad_norm=10)
    """Trains the online network. A copy of it trains any other weights that the loss uses."""
    act_on: Literal["auto", "host", "backend"] = "auto"
    """Where actions are computed. "auto" takes NumPy on the host unless the network is large."""
    memory_on: Literal["auto", "host", "backend"] = "auto"
    """Where steps are kept. "auto" takes the backend if all acting is there, and they are small."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the backend computes. "auto" takes a GPU for a large network, if there is one."""
    precision: Precision = "float32"
    """Of the products of hidden layers in updates. Weights, losses and acting stay float32."""
    execution: Execution = Execution()
    """Samplers on Ray, and data-parallel updates."""
    run: Run = Run()
    """The environment, length and seed of a run."""

    @property
    def runs_offline(self) -> bool:
        """Whether the spec's own run takes no environment steps."""
        return self.is_offline if self.run.offline is None else self.run.offline

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        refuse_rlgraph_spec(value)
        return value

    @classmethod
    def hidden_layer_fields(cls) -> list[str]:
        """The fields that list the layers of a network."""
        return [
            name
            for name, field in cls.model_fields.items()
            if field.annotation in (list[Layer], list[Layer] | None) and "preprocessors" not in name
        ]

    @classmethod
    def _tidy(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """In a list of hidden layers, a number stands for the usual layer of that width."""
        fields = super()._tidy(fields)
        for name in cls.hidden_layer_fields():
            if isinstance(layers := fields.get(name), list):
                spelt_out = (cls.hidden_layers(x) if type(x) is int else [x] for x in layers)
                fields[name] = [layer for part in spelt_out for layer in part]
        return fields

    @classmethod
    def hidden_layers(cls, units: int) -> list[dict[str, Any]]:
        """What a number stands for in `network`: a layer as in the default network."""
        return [{"type": "dense", "units": units, "activation": "relu"}]
