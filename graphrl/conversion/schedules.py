"""RLgraph's time-dependent parameters as schedules."""

from graphrl.conversion.blocks import Block, Json

_KINDS = {
    "constant": "constant",
    "linear": "linear",
    "lin": "linear",
    "polynomial": "polynomial",
    "poly": "polynomial",
    "exponential": "exponential",
    "exp": "exponential",
}


def _spelt_out(owner: Block, key: str) -> Block:
    """The object that a list such as ["linear", from, to] stands for."""
    if not isinstance(given := owner.take(key), (list, tuple)):
        return owner.block(key)
    if not 2 <= len(given) <= 4:
        raise owner.refusal(key, 'should be [from, to] or ["linear", from, to]')
    values = ["linear", *given] if len(given) == 2 else given
    last = "decay_rate" if str(values[0]).lower().startswith("exp") else "power"
    return owner.nested(dict(zip(("type", "from", "to", last), values, strict=False)), key)


def schedule(owner: Block, key: str, default: float | None = None) -> float | Json:
    """The number or schedule at a key."""
    if not isinstance(owner.take(key, default), (dict, list, tuple)):
        return owner.number(key, default)
    block = _spelt_out(owner, key)
    usual = "constant" if "constant_value" in block else "linear"
    if (kind := _KINDS[block.choice("type", _KINDS, usual, suffix="decay")]) == "constant":
        return block.number("constant_value")
    start = block.number("from_" if "from_" in block else "from", 1.0)
    end = block.number("to_" if "to_" in block else "to", 0.0)
    length = "num_timesteps" if "num_timesteps" in block else "max_time_steps"
    steps = block.count(length) if length in block else "100%"
    if block.count("start_timestep", 0, least=0):
        block.approximate("start_timestep", "the change begins with the first step")
    block.drop("schedules are computed for each step", "resolution")
    result: Json = {"type": kind, "start": start, "end": end, "steps": steps}
    if kind == "polynomial":
        result["power"] = block.number("power", 2.0)
    if kind == "exponential":
        # RLgraph's curve only tends to `to`: it is to + (from - to) * rate ** progress.
        result["end"] = last = end + (start - end) * block.number("decay_rate", 0.1, high=1)
        if not (start and last):
            result["type"] = "linear"
        if end or not last:
            owner.approximate(key, "the curve has the same ends, and another shape between them")
    return result
