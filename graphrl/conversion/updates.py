"""RLgraph's `update_spec`: what all agents read from it."""

from graphrl.conversion.blocks import Block

_EPISODE_STEPS = 100
"""Specs that count in episodes do not say how long those are."""


def update_block(agent: Block) -> Block:
    """The block, of an agent that learns."""
    problem = "this agent never learns; remove the key to train it"
    if agent.take("update_spec", {}) is False:
        raise agent.refusal("update_spec", problem)
    if not (update := agent.block("update_spec")).flag("do_updates", True):
        raise update.refusal("do_updates", problem)
    return update


def episodes_as_steps(block: Block, key: str, episodes: int) -> int:
    """The steps that stand for the episodes that a key counts."""
    reason = f"graphrl counts steps, and an episode is taken as {_EPISODE_STEPS} of them"
    block.approximate(key, reason)
    return episodes * _EPISODE_STEPS


def in_steps(update: Block, key: str, default: int, least: int = 1) -> int:
    """A length of time, whose unit is the `update_mode`."""
    count = update.count(key, default, least)
    in_episodes = update.choice("update_mode", ("time_steps", "episodes"), "time_steps")
    return episodes_as_steps(update, key, count) if in_episodes == "episodes" and count else count


def rounded(block: Block, key: str, amount: float, unit: str) -> int:
    """The nearest count above zero, for an amount that comes from a key."""
    if (whole := max(1, int(amount + 0.5))) != amount:
        block.approximate(key, f"it comes to {amount:.5g} {unit}, which is rounded to {whole}")
    return whole
