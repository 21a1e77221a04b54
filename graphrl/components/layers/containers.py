"""Layers made of layers."""

from typing import Any

from graphrl import ops, tree
from graphrl.components.layers.base import Expectation, Layer, as_layer
from graphrl.components.layers.dense import mark_hidden
from graphrl.components.layers.encoding import Concatenate, Image, is_vector
from graphrl.errors import BuildError
from graphrl.graph import graph_fn
from graphrl.ops import Tensor
from graphrl.spaces import AnySpace, Dict, Tuple
from graphrl.spec import unknown
from graphrl.tree import Tree


def keeps_episode_state(layers: list[Layer]) -> bool:
    """Whether any of the layers does."""
    return any(as_layer(layer).keeps_episode_state(layer) for layer in layers)


def split_at_memory(layers: list[Layer]) -> tuple[list[Layer], list[Layer]]:
    """The preprocessors that run before an observation is stored, and those that run after.

    A step that widens the data, or whose statistics drift, is put off so that memories hold small
    and lasting values. That is not possible if a later step needs the episode's order.
    """
    for i, layer in enumerate(layers):
        early, late = as_layer(layer).split_at_memory(layer)
        if late and not keeps_episode_state(layers[i + 1 :]):
            return layers[:i] + early, late + layers[i + 1 :]
    return layers, []


class _Vector(Concatenate, type=None):
    """An encoder that passes a vector on as it is."""

    def model_post_init(self, context: object) -> None:
        self.is_needed = True

    def create_variables(self, inputs: AnySpace) -> None:
        super().create_variables(inputs)
        self.is_needed = not is_vector(inputs)

    @graph_fn
    def __call__(self, inputs: Tree) -> Tensor:
        return super().__call__(inputs) if self.is_needed else inputs


class Sequential(Layer):
    """Layers one after another, each given its input in the form that it expects."""

    layers: list[Layer]
    """The layers, in order."""

    def create_variables(self, inputs: AnySpace) -> None:
        self.steps = self.plan(given_image=False)

    def plan(self, given_image: bool) -> list[Layer]:
        """The layers, with an encoder before each one that may need it."""
        mark_hidden(self.layers)
        steps: list[Layer] = []
        for layer in self.layers:
            form = as_layer(layer).expects(layer)
            if form == "vector":
                steps.append(_Vector())
            elif form == "image" and not given_image:
                steps.append(Image())
            steps.append(layer)
            given_image = form != "vector" and (
                given_image or form == "image" or type(layer) is Image
            )
        return steps

    def attributes(self) -> dict[str, Any]:
        # Short variable paths: network/0/kernel.
        return tree.keyed_leaves(self.layers) | super().attributes()

    @graph_fn
    def __call__(self, inputs: Tree) -> Tree:
        for step in self.steps:
            if type(step) is not _Vector or step.is_needed:
                inputs = step(inputs)
        return inputs

    def keeps_episode_state(self) -> bool:
        return keeps_episode_state(self.layers)

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return split_at_memory(self.layers)


class Features(Sequential, type=None):
    """Layers whose output is made one float vector."""

    def create_variables(self, inputs: AnySpace) -> None:
        self.steps = [*self.plan(given_image=False), _Vector()]


class Residual(Sequential):
    """Adds its input to the output of its layers (He et al. 2016)."""

    def create_variables(self, inputs: AnySpace) -> None:
        self.steps = self.plan(given_image=True)

    @graph_fn
    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs + ops.check_shape(super().__call__(inputs), inputs.shape)

    def expects(self) -> Expectation:
        forms = [as_layer(layer).expects(layer) for layer in self.layers]
        return next((form for form in forms if form != "anything"), "anything")

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        return [self], []


class PerKey(Layer):
    """A stream of layers for each key of a Dict or position of a Tuple. Others pass unchanged."""

    streams: dict[str, list[Layer]]
    """The layers by key. A Tuple's keys are "0", "1" and so on."""

    def create_variables(self, inputs: AnySpace) -> None:
        if not isinstance(inputs, (Dict, Tuple)):
            raise BuildError("it needs a Dict or Tuple input")
        keys = list(map(str, inputs if isinstance(inputs, Dict) else range(len(inputs))))
        for key in self.streams.keys() - keys:
            raise BuildError(unknown("key", key, keys))
        self.chains = {key: Sequential(layers=layers) for key, layers in self.streams.items()}

    @graph_fn
    def __call__(self, inputs: Tree) -> Tree:
        def stream(key: str, value: Tree) -> Tree:
            return self.chains[key](value) if key in self.chains else value

        if isinstance(inputs, dict):
            return {key: stream(str(key), value) for key, value in inputs.items()}
        return tuple(stream(str(i), value) for i, value in enumerate(inputs))

    def keeps_episode_state(self) -> bool:
        return any(map(keeps_episode_state, self.streams.values()))

    def split_at_memory(self) -> tuple[list[Layer], list[Layer]]:
        halves = {key: split_at_memory(layers) for key, layers in self.streams.items()}
        early, late = ({key: pair[i] for key, pair in halves.items() if pair[i]} for i in (0, 1))
        return [PerKey(streams=early)] if early else [], [PerKey(streams=late)] if late else []
