"""Telling RLgraph's agent specs from graphrl's."""

from graphrl.errors import SpecError
from graphrl.spec import registered

_BLOCKS = (
    "execution_spec",
    "exploration_spec",
    "memory_spec",
    "network_spec",
    "observe_spec",
    "optimizer_spec",
    "policy_spec",
    "preprocessing_spec",
    "update_spec",
    "value_function_spec",
)


def refuse_rlgraph_spec(data: object) -> None:
    """Point to `graphrl convert` if a spec has a key of RLgraph's that no class here has."""
    if not isinstance(data, dict):
        return
    for key in _BLOCKS:
        if key in data and not any(key in kind.model_fields for kind in registered()):
            command = "graphrl convert FILE --env ID --steps N --out SPEC"
            raise SpecError(f"this is a key of RLgraph's specs; convert with `{command}`", (key,))
