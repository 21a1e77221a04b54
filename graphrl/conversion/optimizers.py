"""RLgraph's optimizers."""

import math

from graphrl.conversion.blocks import Block, Json
from graphrl.conversion.schedules import schedule

_KINDS = "adam", "rmsprop", "sgd", "gradient_descent"


def optimizer(agent: Block, key: str) -> Json:
    """The optimizer at a key. That of the value function is by default like the policy's."""
    block = agent.block(key if key in agent else "optimizer_spec")
    kind = block.choice("type", _KINDS, "gradient_descent", suffix="optimizer")
    result: Json = {"type": "sgd" if kind == "gradient_descent" else kind}
    result["learning_rate"] = schedule(block, "learning_rate", None if "type" in block else 1e-4)
    if "clip_grad_norm" in block:
        result["max_grad_norm"] = block.number("clip_grad_norm")
        block.approximate("clip_grad_norm", "it limits the whole gradient, not each tensor's")
    if kind == "adam":
        for i, default in ((1, 0.9), (2, 0.999)):
            name = f"beta_{i}" if f"beta_{i}" in block else f"beta{i}"
            result[f"beta{i}"] = block.number(name, default, high=1)
    elif kind == "rmsprop":
        result["decay"] = block.number("decay", 0.99, high=1)
        result["momentum"] = block.number("momentum", 0.0, high=1)
        result["epsilon"] = math.sqrt(block.number("epsilon", 0.1))
        block.approximate("epsilon", "it was added under the root, so its root is added instead")
    elif kind == "sgd":
        result["momentum"] = block.number("momentum", 0.0, high=1)
        result["nesterov"] = block.flag("nesterov", False)
        if block.number("decay", 0.0):
            raise block.refusal("decay", "graphrl has no such decay; give a schedule as the rate")
    return result
