"""Using one agent's traced loop for another seed. Tracing takes as long as many a short run."""

from graphrl.agents import checkpoints
from graphrl.agents.agent import Agent


def _settings(agent: Agent) -> tuple[str, dict[str, object]]:
    spec = agent.to_spec()
    return agent.backend, spec | {"run": spec["run"] | {"seed": None}}


def retire(agent: Agent) -> bool:
    """Free the memory of an agent that has a traced loop, and say whether it has one."""
    if has_loop := "loop" in agent.graph.entry_points:
        agent.executor.clear(agent.graph.storages.values())
    return has_loop


def differ_only_in_seed(earlier: Agent, new: Agent) -> bool:
    """Whether `reseed` can turn the one into the other."""
    return _settings(earlier) == _settings(new)


def reseed(earlier: Agent, new: Agent) -> None:
    """Make a retired agent what `new` is, as if from its checkpoint. Only the traces stay."""
    earlier.spec.run, earlier.seed, earlier.live.surplus = new.spec.run, new.seed, 0
    earlier.executor.host.reseed(new.seed)
    checkpoints.restore(earlier, checkpoints.content(new, False, {"mark": new.mark}))
