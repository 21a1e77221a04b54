"""RLgraph's networks as lists of hidden layers."""

from collections.abc import Callable

from graphrl.conversion.blocks import Block, Json
from graphrl.conversion.preprocessors import PREPROCESSORS

_ACTIVATIONS = {
    **{name: name for name in ("linear", "relu", "elu", "sigmoid", "softplus", "tanh")},
    "lrelu": "leaky_relu",
    "leaky_relu": "leaky_relu",
    "swish": "silu",
}
_NETWORKS = "neural_network", "multi_input_stream_nn", "multi_input_stream_neural_network"
_VALUE_FUNCTIONS = "value_function", "sac_value_function", "sac_value_network"


def activation(block: Block, key: str = "activation", default: str = "linear") -> str:
    """The activation function at a key."""
    name = _ACTIVATIONS[block.choice(key, _ACTIVATIONS, default)]
    if name == "leaky_relu":
        block.approximate(key, "the slope below zero is 0.01, not 0.2")
        block.drop("graphrl's activations have no parameters", "activation_params")
    return name


def drop_initializers(block: Block, suffix: str = "") -> None:
    """Note a layer's initial weights, which graphrl draws in its own way."""
    if block.data.get(f"biases_spec{suffix}") is False:
        block.approximate(f"biases_spec{suffix}", "the layer has a bias, which starts at zero")
    keys = (f"{name}_spec{suffix}" for name in ("weights", "kernel", "biases"))
    block.drop("weights start as Glorot's uniform draws, and biases at zero", *keys)


def _square(block: Block, key: str, default: int | None = None) -> int:
    """A size that may be given for each of two axes."""
    if not isinstance(sides := block.take(key, default), (list, tuple)):
        return block.count(key, default)
    if len(sides) != 2 or sides[0] != sides[1]:
        raise block.refusal(key, f"graphrl's windows and strides are square, got {sides!r:.60}")
    return Block({key: sides[0]}, block.path).count(key)


def _dense(block: Block) -> list[Json]:
    drop_initializers(block)
    return [{"type": "dense", "units": block.count("units"), "activation": activation(block)}]


def _conv2d(block: Block) -> list[Json]:
    drop_initializers(block)
    block.drop("the shape tells where the channels are", "data_format")
    layer: Json = {"type": "conv2d", "filters": block.count("filters")}
    layer |= {"kernel_size": _square(block, "kernel_size"), "stride": _square(block, "strides")}
    padding = block.choice("padding", ("valid", "same"), "valid")
    return [layer | {"padding": padding, "activation": activation(block)}]


def _max_pool(block: Block) -> list[Json]:
    block.choice("padding", ("valid",), "valid")
    block.drop("the shape tells where the channels are", "data_format")
    size, stride = _square(block, "pool_size"), _square(block, "strides")
    return [{"type": "pool2d", "size": size, "stride": stride}]


def _lstm(block: Block) -> list[Json]:
    drop_initializers(block)
    for key in ("use_peepholes", "cell_clip"):
        if block.take(key, False):
            raise block.refusal(key, "graphrl's LSTM is the plain one")
    if block.signed("forget_bias", 1) != 1:
        block.approximate("forget_bias", "it starts at 1")
    loop = "time_major", "static_loop", "parallel_iterations", "swap_memory", "return_sequences"
    block.drop("graphrl runs the loop over time itself", *loop)
    return [{"type": "lstm", "units": block.count("units")}]


_LAYERS: dict[str, Callable[[Block], list[Json]]] = {
    "dense": _dense,
    "fc": _dense,
    "conv2d": _conv2d,
    "maxpool2d": _max_pool,
    "lstm": _lstm,
    **PREPROCESSORS,
}


def _streams(block: Block) -> Json:
    key = "input_network_specs"
    if isinstance(given := block.take(key), (list, tuple)):
        streams = block.nested(dict(enumerate(given)), key)
    else:
        streams = block.block(key)
    return {"type": "per_key", "streams": {name: layers(streams, name) for name in streams.data}}


def layers(owner: Block, key: str) -> list[Json]:
    """The layers of the network or value function at a key."""
    if isinstance(owner.take(key, []), dict):
        block = owner.block(key)
        block.choice("type", _NETWORKS + _VALUE_FUNCTIONS, _NETWORKS[0])
        if "input_network_specs" in block:
            return [_streams(block), *layers(block, "post_network_spec")]
        return layers(block, "network_spec" if "network_spec" in block else "layers")
    found = [
        layer
        for block in owner.blocks(key)
        for layer in _LAYERS[block.choice("type", _LAYERS, suffix="layer")](block)
    ]
    # graphrl flattens whatever a dense or an output layer is given.
    return [layer for layer in found if layer["type"] != "flatten"]


def network(agent: Block, key: str) -> list[Json] | None:
    """The same, or None for graphrl's default if the spec leaves the network to the program."""
    if key in agent:
        return layers(agent, key)
    agent.approximate(key, "there is none, so graphrl's default layers are used")
    return None
