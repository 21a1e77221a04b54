"""The network that an agent gets if its spec names none."""

from collections.abc import Sequence

from graphrl.components.layers.base import Layer
from graphrl.components.layers.containers import PerKey
from graphrl.components.layers.convolution import Conv2d
from graphrl.components.layers.dense import Dense, LayerNorm
from graphrl.spaces import AnySpace, Box, Dict, Tuple

_NATURE_WINDOWS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_NATURE_MIN_SIDE = 36
_MIN_SIDE = 5


def is_image(shape: Sequence[int]) -> bool:
    """Whether an array is large enough in two of its axes to be taken for an image."""
    least = _MIN_SIDE if len(shape) > 2 else _NATURE_MIN_SIDE
    return 2 <= len(shape) <= 4 and sorted(shape)[-2] >= least


def _image_stream(space: AnySpace) -> list[Layer]:
    """Layers for the images in a space, or none if it has no images."""
    if isinstance(space, (Dict, Tuple)):
        pairs = space.items() if isinstance(space, Dict) else enumerate(space.spaces)
        streams = {str(key): layers for key, child in pairs if (layers := _image_stream(child))}
        return [PerKey(streams=streams)] if streams else []
    if not isinstance(space, Box) or not is_image(space.shape):
        return []
    if sorted(space.shape)[-2] >= _NATURE_MIN_SIDE:  # Mnih et al. 2015
        windows = [
            Conv2d(filters=f, kernel_size=k, stride=s, activation="relu")
            for f, k, s in _NATURE_WINDOWS
        ]
        return [*windows, Dense(units=512, activation="relu")]
    # Young and Tian 2019
    return [Conv2d(filters=16, activation="relu"), Dense(units=128, activation="relu")]


def default_network(space: AnySpace, dense: Dense | None = None) -> list[Layer]:
    """Convolutions for an image; else two layers like `dense`, after a stream for each image."""
    images = _image_stream(space)
    if images and isinstance(space, Box):
        return images
    dense = dense or Dense(units=64, activation="relu")
    return [*images, dense.clone(), dense.clone()]


def with_layer_norm(layers: list[Layer]) -> list[Layer]:
    """The layers, with a layer norm before the activation of each dense or convolutional one."""
    normalized: list[Layer] = []
    for layer in layers:
        if isinstance(layer, PerKey):
            streams = {key: with_layer_norm(stream) for key, stream in layer.streams.items()}
            normalized.append(PerKey(streams=streams))
        elif isinstance(layer, (Dense, Conv2d)):
            linear = layer.clone()
            linear.activation = "linear"
            normalized += [linear, LayerNorm(activation=layer.activation)]
        else:
            normalized.append(layer)
    return normalized
