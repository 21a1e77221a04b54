"""RLgraph's preprocessors, which may also stand among a network's layers."""

from collections.abc import Callable

from graphrl.conversion.blocks import Block, Json
from graphrl.spaces import AnySpace
from graphrl.spaces.structure import is_bytes

_DTYPES = {
    **dict.fromkeys(("float", "float32", "float64"), "float32"),
    **{name: name for name in ("uint8", "int16", "bool")},
}
_TO_FLOAT: Json = {"type": "convert_type", "dtype": "float32"}
_FROM_BYTES: Json = {"type": "scale", "factor": 1 / 255}
_KEEP_VALUES = "crop", "resize", "grayscale", "frame_stack", "flatten", "reshape"
_ATARI_FRAMES = 4


def _size(block: Block) -> Json:
    return {"height": block.count("height"), "width": block.count("width")}


def _crop(block: Block) -> list[Json]:
    corner = {"top": block.count("y", 0, least=0), "left": block.count("x", 0, least=0)}
    return [{"type": "crop", **corner, **_size(block)}]


def _resize(block: Block) -> list[Json]:
    method = block.choice("interpolation", ("area", "bilinear"), "area")
    return [{"type": "resize", **_size(block), "method": method}]


def _grayscale(block: Block) -> list[Json]:
    weights = {"weights": block.take("weights")} if "weights" in block else {}
    return [{"type": "grayscale", "keep_rank": block.flag("keep_rank", False), **weights}]


def _divide(block: Block) -> list[Json]:
    if not (divisor := block.signed("divisor")):
        raise block.refusal("divisor", "should not be 0")
    return [{"type": "scale", "factor": 1 / divisor}]


def _clip(block: Block) -> list[Json]:
    low, high = (f"{key}_" if f"{key}_" in block else key for key in ("min", "max"))
    return [{"type": "clip", "low": block.signed(low, 0.0), "high": block.signed(high, 1.0)}]


def _convert_type(block: Block) -> list[Json]:
    return [{"type": "convert_type", "dtype": _DTYPES[block.choice("to_dtype", _DTYPES)]}]


def _sequence(block: Block) -> list[Json]:
    block.drop("each environment has a stack of its own", "batch_size")
    reason = "frames are stacked on a new first axis, which a convolution takes as channels"
    block.drop(reason, "add_rank", "in_data_format", "out_data_format")
    return [{"type": "frame_stack", "frames": block.count("sequence_length", 2)}]


def _standardize(block: Block) -> list[Json]:
    block.drop("all environments share the statistics", "batch_size")
    block.approximate("type", "standardized values are also clipped to 10")
    return [{"type": "standardize"}]


def _reshape(block: Block) -> list[Json]:
    ranks = "fold_time_rank", "unfold_time_rank", "flip_batch_and_time_rank", "time_major"
    block.drop("graphrl handles the batch and time axes itself", *ranks)
    block.drop("categories are made one-hot, as the observation space says", "flatten_categories")
    if block.flag("flatten", False):
        return [{"type": "flatten"}]
    return [{"type": "reshape", "shape": block.take("new_shape")}] if "new_shape" in block else []


PREPROCESSORS: dict[str, Callable[[Block], list[Json]]] = {
    "clip": _clip,
    "convert_type": _convert_type,
    "divide": _divide,
    "grayscale": _grayscale,
    "image_crop": _crop,
    "image_resize": _resize,
    "moving_standardize": _standardize,
    "multiply": lambda block: [{"type": "scale", "factor": block.signed("factor")}],
    "reshape": _reshape,
    "sequence": _sequence,
}


def _steps(owner: Block, key: str, is_atari: bool) -> list[Json]:
    if isinstance(owner.take(key, []), dict):
        stack = owner.block(key)
        stack.choice("type", ("preprocessor", "dict_preprocessor"), "preprocessor", suffix="stack")
        if not isinstance(stack.take("preprocessors", []), dict):
            return _steps(stack, "preprocessors", is_atari)
        streams = stack.block("preprocessors")
        by_key = {name: _steps(streams, name, is_atari) for name in streams.data}
        return [{"type": "per_key", "streams": by_key}]
    steps: list[Json] = []
    for block in owner.blocks(key):
        kind = block.choice("type", PREPROCESSORS)
        if is_atari and kind in ("grayscale", "image_crop", "image_resize", "sequence"):
            block.drop_whole(f"ALE/ ids give stacks of {_ATARI_FRAMES} whole grey frames of 84x84")
        else:
            steps += PREPROCESSORS[kind](block)
    return steps


def preprocessors(agent: Block, space: AnySpace, is_atari: bool) -> list[Json]:
    """The agent's preprocessors, for observations from a space."""
    steps = _steps(agent, "preprocessing_spec", is_atari)
    if not is_bytes(space):
        return steps
    changes = [step for step in steps if step["type"] not in _KEEP_VALUES and step != _TO_FLOAT]
    if changes == [_FROM_BYTES]:
        # A network does just that to bytes, and the memory then holds a quarter as much.
        return [step for step in steps if step["type"] in _KEEP_VALUES]
    if not changes and _TO_FLOAT not in steps:
        agent.approximate("preprocessing_spec", "the network divides bytes by 255")
    return steps
