"""RLgraph's policies: the layers before the outputs, and the distribution of actions."""

from graphrl.conversion.blocks import Block, Json
from graphrl.conversion.networks import activation, drop_initializers, layers, network
from graphrl.spaces import Branches

_DISTRIBUTIONS = {
    "beta": "beta",
    "squashed": "squashed_normal",
    "squashed_normal": "squashed_normal",
}
_ONE_HEAD = "all streams and parts of the action have the same hidden layers, those of `head`"


def _policy(agent: Block, *kinds: str) -> tuple[Block, str]:
    policy = agent.block("policy_spec")
    policy.drop("the algorithm decides when actions are drawn", "deterministic")
    return policy, policy.choice("type", ("plain", *kinds), "plain", suffix="policy")


def policy_network(agent: Block) -> list[Json] | None:
    """The policy's hidden layers, which may also stand inside `policy_spec`."""
    policy = agent.block("policy_spec")
    is_inside = "network_spec" in policy and "network_spec" not in agent
    return network(policy if is_inside else agent, "network_spec")


def _stream(block: Block, name: str) -> list[Json]:
    """The hidden layer of a dueling stream."""
    drop_initializers(block, f"_{name}_stream")
    function = activation(block, f"activation_{name}_stream", "relu")
    units = block.count(f"units_{name}_stream", 128)
    return [{"type": "dense", "units": units, "activation": function}]


def _adapter_layers(adapter: Block) -> list[Json]:
    drop_initializers(adapter)
    adapter.drop("the action space decides what the output layer is", "type")
    adapter.choice("activation", ("linear",), "linear")
    return layers(adapter, "pre_network_spec")


def _action_layers(owner: Block) -> list[Json]:
    """The hidden layers of the action adapter. A composite action may have one for each part."""
    adapter = owner.block("action_adapter_spec")
    parts = [k for k, x in adapter.data.items() if isinstance(x, dict) and not k.endswith("_spec")]
    if not parts:
        return _adapter_layers(adapter)
    owner.approximate("action_adapter_spec", "all parts of the action share the first one's layers")
    by_part = [_adapter_layers(adapter.block(part)) for part in parts]
    return by_part[0]


def q_head(agent: Block) -> Json:
    """The fields `dueling` and `head` of a DQN."""
    policy, kind = _policy(agent, "dueling")
    dueling = agent.flag("dueling_q", True) or kind == "dueling"
    adapter = agent.block("action_adapter_spec")  # Early specs have the dueling streams here.
    if adapter.choice("type", ("plain", "dueling"), "plain", suffix="actionadapter") == "dueling":
        owner, head, dueling = adapter, _stream(adapter, "advantage"), True
    else:
        owner, head = policy, _action_layers(agent if adapter.data else policy)
    if dueling and (value_stream := _stream(owner, "state_value")) != head:
        owner.approximate("units_state_value_stream", _ONE_HEAD)
        head = head or value_stream
    policy.drop("there is no dueling stream for it", "units_state_value_stream")
    return {"dueling": dueling, "head": head}


def stochastic_policy(agent: Block, branches: Branches, bounded: str) -> Json:
    """The fields `network` and `distribution`. `bounded` is RLgraph's for a Box with bounds."""
    policy, _ = _policy(agent, "shared_value_function")
    hidden = policy_network(agent)
    last = _action_layers(agent if "action_adapter_spec" in agent else policy)
    result: Json = {"network": [*(hidden or []), *last] if last else hidden}
    choices = policy.block("distributions_spec")
    owner = policy if "bounded_distribution_type" in policy else choices
    kind = _DISTRIBUTIONS[owner.choice("bounded_distribution_type", _DISTRIBUTIONS, bounded)]
    gumbel = "discrete_distribution_type", "gumbel_softmax_temperature"
    for block in (agent, choices):
        block.drop("discrete actions have a categorical distribution, not a relaxed one", *gumbel)
    if boxes := [part.space for part in branches.parts if part.branches is None]:
        is_normal = bounded == "beta" and not all(box.is_bounded() for box in boxes)
        normal = {"type": "normal", "state_dependent_std": True}
        result["distribution"] = normal if is_normal else {"type": kind}
    return result
