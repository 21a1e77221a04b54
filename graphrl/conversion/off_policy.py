"""RLgraph's agents that learn from a replay memory: DQN, Ape-X, DQfD and SAC."""

import itertools

from graphrl.conversion.blocks import Block, Json
from graphrl.conversion.execution import Ray
from graphrl.conversion.networks import network
from graphrl.conversion.optimizers import optimizer
from graphrl.conversion.policies import policy_network, q_head, stochastic_policy
from graphrl.conversion.schedules import schedule
from graphrl.conversion.updates import in_steps, rounded, update_block
from graphrl.spaces import Branches

_UNIFORM = "replay", "replay_buffer", "replay_memory"
_PRIORITIZED = (
    "prioritized",
    "prioritized_replay",
    "prioritized_replay_buffer",
    "mem_prioritized_replay",
)


def _prioritized(memory: Block, capacity: int, beta: float) -> Json:
    exponents = {"alpha": memory.number("alpha", 1.0), "beta": memory.number("beta", beta, high=1)}
    return {"type": "prioritized", "capacity": capacity, **exponents}


def _own_memory(agent: Block) -> Json:
    memory = agent.block("memory_spec")
    memory.drop("graphrl finds each step's next observation itself", "next_states")
    kind = memory.choice("type", _UNIFORM + _PRIORITIZED, "replay")
    capacity = memory.count("capacity", 1000)
    if kind in _UNIFORM:
        return {"type": "replay", "capacity": capacity}
    return _prioritized(memory, capacity, beta=0.0)


def _sharded_memory(agent: Block, ray: Ray) -> Json:
    """The fields for Ape-X's samplers and replay shards."""
    memory = (ray.replay if "memory_spec" in ray.replay else agent).block("memory_spec")
    agent.drop("on Ray, the memory is that of apex_replay_spec", "memory_spec")
    shards = ray.executor.count("num_replay_workers", 1)
    fragment = ray.executor.count("num_worker_samples", 50) * ray.num_envs
    least = shards * (fragment + ray.num_envs)
    if (capacity := memory.count("capacity", 1000)) < least:
        memory.approximate("capacity", f"it is raised to {least}, so that each shard has room")
    memory.drop("the shards are always prioritized", "type")
    execution = {"samplers": ray.samplers, "replay_shards": shards, "fragment_steps": fragment}
    # Ape-X's spread of epsilons is 7.
    execution["epsilon_spread"] = 7 * ray.worker.flag("ray_constant_exploration", False)
    result: Json = {"memory": _prioritized(memory, max(capacity, least), beta=1.0)}
    if ray.replay.flag("clip_rewards", True):
        ray.replay.approximate("clip_rewards", "rewards are clipped to 1, not replaced by signs")
        result["reward_preprocessors"] = [{"type": "clip", "low": -1, "high": 1}]
    return result | {"execution": execution}


def _n_step(agent: Block, ray: Ray) -> int:
    """RLgraph sums rewards in one place and discounts in another; graphrl has one number."""
    places = [(agent, "n_step"), (agent.block("observe_spec"), "n_step")]
    for block in (ray.worker, ray.replay, ray.replay.block("memory_spec")):
        places.append((block, "n_step_adjustment"))
    given = {(block, key): block.count(key, 1, least=0) or 1 for block, key in places}
    most = max(given.values())
    for (block, key), count in given.items():
        if key in block and count != most:
            block.approximate(key, f"there is one n_step, the spec's largest: {most}")
    return most


def _replay(agent: Block, syncs_by_records: bool = False) -> Json:
    """The fields that all these agents have."""
    update, ray = update_block(agent), Ray.of(agent)
    batch_size, every = update.count("batch_size", 64), in_steps(update, "update_interval", 4)
    per_update = batch_size if syncs_by_records else update.count("update_interval", 4)
    sync = update.count("sync_interval", 128) / per_update
    warmup = 0
    for block, key in ((update, "steps_before_update"), (ray.replay, "min_sample_memory_size")):
        if steps := in_steps(block, key, 0, least=0):
            block.approximate(key, "until the first update, actions are uniformly random")
            warmup = max(warmup, steps)
    if ray.is_used:
        update.approximate("update_interval", "the learner keeps to it, where Ape-X's ran freely")
    return (_sharded_memory(agent, ray) if ray.is_used else {"memory": _own_memory(agent)}) | {
        "n_step": _n_step(agent, ray),
        "optimizer": optimizer(agent, "optimizer_spec"),
        "batch_size": batch_size,
        "warmup_steps": warmup,
        "update_every_steps": every,
        "updates_per_round": update.count("update_steps", 1),
        "target_sync_updates": rounded(update, "sync_interval", sync, "updates"),
    }


def _epsilon(agent: Block) -> float | Json:
    worker = Ray.of(agent).worker
    if worker.flag("ray_constant_exploration", False):
        agent.drop("ray_constant_exploration gives each sampler its epsilon", "exploration_spec")
        return 0.4
    if worker.flag("sample_exploration", False):
        worker.approximate("sample_exploration", "all samplers follow the same schedule")
    if "noise_spec" in (exploration := agent.block("exploration_spec")):
        raise exploration.refusal("noise_spec", "noise cannot be added to a DQN's discrete actions")
    if "epsilon_spec" not in exploration:
        return 0.0
    return schedule(exploration.block("epsilon_spec"), "decay_spec")


def dqn(agent: Block, branches: Branches, is_apex: bool = False) -> Json:
    """A DQN."""
    return {
        "type": "dqn",
        "network": policy_network(agent),
        **q_head(agent),
        "double": agent.flag("double_q", True),
        "value": {
            "type": "scalar",
            "penalty": {"type": "huber" if agent.flag("huber_loss", is_apex) else "squared"},
        },
        "shared_branch_target": agent.flag("shared_container_action_target", True),
        "exploration": {"type": "epsilon_greedy", "epsilon": _epsilon(agent)},
        **_replay(agent, syncs_by_records=is_apex),
    }


def apex(agent: Block, branches: Branches) -> Json:
    """Ape-X's DQN, with or without its samplers."""
    return dqn(agent, branches, is_apex=True)


def dqfd(agent: Block, branches: Branches) -> Json:
    """A DQN that also learns from demonstrations."""
    reason = "demonstrations stay in the one memory for good; name them in demonstrations.file"
    agent.drop(reason, "demo_memory_spec")
    agent.approximate("demo_sample_ratio", "a batch has no fixed share of demonstrations")
    result = dqn(agent, branches)
    if result["n_step"] != 1:
        agent.approximate("n_step", "the loss has a 1-step term beside the n-step one")
    demonstrations = {
        "margin": agent.signed("expert_margin", 0.5),
        "margin_weight": agent.number("supervised_weight", 1.0),
        "l2_weight": 0,
    }
    return result | {"demonstrations": demonstrations}


def _split_at_action(hidden: list[Json]) -> tuple[list[Json], list[Json]]:
    last = [*itertools.takewhile(lambda layer: layer["type"] == "dense", reversed(hidden))]
    return hidden[: len(hidden) - len(last)], last[::-1]


def _critics(agent: Block) -> Json:
    result: Json = {"critic_optimizer": optimizer(agent, "value_function_optimizer_spec")}
    if not agent.flag("double_q", True):
        agent.approximate("double_q", "graphrl's SAC has twin critics, not a single one")
    if (critic := network(agent, "value_function_spec")) is not None:
        first, result["critic_network"] = _split_at_action(critic)
        if first != _split_at_action(policy_network(agent) or [])[0]:
            reason = "before their last dense layers, the critics have layers like the policy's"
            agent.approximate("value_function_spec", reason)
    return result


def _temperature(agent: Block, branches: Branches) -> Json:
    result: Json = {"temperature": agent.number("initial_alpha", 1.0)}
    result["learn_temperature"] = "target_entropy" in agent
    if "target_entropy" in agent:
        target = agent.signed("target_entropy")
        if elements := branches.width - len(branches.sizes):
            result["entropy_per_amount"] = target / elements
        if len(branches.sizes):
            agent.approximate("target_entropy", "for discrete actions, entropy_share sets it")
    return result


def sac(agent: Block, branches: Branches) -> Json:
    """A soft actor-critic."""
    update = update_block(agent)
    sync = agent.block("value_function_sync_spec")
    result: Json = {"type": "sac", **stochastic_policy(agent, branches, "squashed")}
    result |= _critics(agent) | _temperature(agent, branches) | _replay(agent)
    result["target_sync_rate"] = sync.number("sync_tau", update.number("sync_tau", 0.005), high=1)
    if "sync_interval" in sync:
        result["target_sync_updates"] = sync.count("sync_interval")
    return result
