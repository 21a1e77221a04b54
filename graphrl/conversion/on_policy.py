"""RLgraph's agents that learn from rollouts: actor-critic, PPO and IMPALA."""

from graphrl.conversion.blocks import Block, Json
from graphrl.conversion.execution import Ray
from graphrl.conversion.networks import network
from graphrl.conversion.optimizers import optimizer
from graphrl.conversion.policies import stochastic_policy
from graphrl.conversion.schedules import schedule
from graphrl.conversion.updates import episodes_as_steps, in_steps, rounded, update_block
from graphrl.spaces import Branches


def _policy_gradient(agent: Block, branches: Branches) -> Json:
    """The fields that all these agents have."""
    if agent.number("weight_pg", 1) != 1:
        raise agent.refusal("weight_pg", "it is always 1; divide the other weights by it instead")
    ray = Ray.of(agent)
    return stochastic_policy(agent, branches, "beta") | {
        "optimizer": optimizer(agent, "optimizer_spec"),
        "entropy_bonus": schedule(agent, "weight_entropy", 0.00025),
        **({"execution": {"samplers": ray.samplers}} if ray.is_used else {}),
    }


def _value_weight(agent: Block) -> float:
    return agent.number("weight_baseline" if "weight_baseline" in agent else "weight_vf", 0.5)


def _clipped_rewards(limit: float) -> list[Json]:
    return [{"type": "clip", "low": -limit, "high": limit}] if limit else []


def _rollout_steps(agent: Block, samples_episodes: bool) -> int:
    update = update_block(agent)
    steps = update.count("batch_size", 64)
    # On Ray, batches come from the workers and not from the memory, and always count steps.
    on_ray = Ray.of(agent).is_used
    if agent.flag("sample_episodes", samples_episodes) and not on_ray:
        steps = episodes_as_steps(update, "batch_size", steps)
        memory = agent.block("memory_spec")
        steps = min(steps, memory.count("capacity", 1000))
        memory.approximate("capacity", "it only limits the length of a rollout")
        memory.drop_rest("a rollout is the only memory")
    agent.drop("a rollout is the only memory", "memory_spec")
    if in_steps(update, "update_interval", 4) != steps and not on_ray:
        reason = f"each rollout is learned from once, so an update comes every {steps} steps"
        update.approximate("update_interval", reason)
    if update.count("update_steps", 1) != 1:
        update.approximate("update_steps", "each rollout is learned from once")
    return steps


def _own_critic(agent: Block) -> Json:
    """The fields of an agent whose value function has its own layers and optimizer."""
    return {
        "value_network": network(agent, "value_function_spec"),
        "value_optimizer": optimizer(agent, "value_function_optimizer_spec"),
        "advantages": {"type": "gae", "decay": agent.number("gae_lambda", 1.0, high=1)},
        "reward_preprocessors": _clipped_rewards(agent.number("clip_rewards", 0.0)),
    }


def actor_critic(agent: Block, branches: Branches) -> Json:
    """An A2C."""
    return {
        "type": "a2c",
        **_policy_gradient(agent, branches),
        **_own_critic(agent),
        "value_weight": _value_weight(agent),
        "rollout_steps": _rollout_steps(agent, samples_episodes=False),
    }


def ppo(agent: Block, branches: Branches) -> Json:
    """A PPO."""
    update, steps = update_block(agent), _rollout_steps(agent, samples_episodes=True)
    batch_size = update.count("sample_size", 32)
    epochs = update.count("num_iterations", 10) * batch_size / steps
    if standardizes := agent.flag("standardize_advantages", False):
        agent.approximate("standardize_advantages", "that is done for each batch, not each rollout")
    return {
        "type": "ppo",
        **_policy_gradient(agent, branches),
        **_own_critic(agent),
        "value_weight": 1,
        "normalize_advantages": standardizes,
        "clip_ratio": schedule(agent, "clip_ratio", 0.2),
        "clip_value": agent.number("value_function_clipping", 0) or None,
        "rollout_steps": steps,
        "batch_size": min(batch_size, steps),
        "epochs": rounded(update, "num_iterations", epochs, "epochs"),
    }


def impala(agent: Block, branches: Branches) -> Json:
    """An IMPALA, in one process."""
    if "network_spec" not in agent and "network_spec" not in agent.block("policy_spec"):
        problem = "the built-in networks read DeepMind Lab's text; give a network_spec instead"
        raise agent.refusal("architecture", problem)
    agent.drop("network_spec takes its place", "architecture")
    for key in ("feed_previous_action_through_nn", "feed_previous_reward_through_nn"):
        if key not in agent:
            agent.approximate(key, "the network sees the observation alone")
        elif agent.flag(key, False):
            problem = "graphrl's networks see the observation alone; let a wrapper add this to it"
            raise agent.refusal(key, problem)
    agent.drop("a rollout is the only memory", "fifo_queue_spec", "memory_spec")
    reason = "one process steps all environments, unless execution.samplers is set"
    agent.drop(reason, "num_workers", "num_actors", "dynamic_batching")
    unrolls = update_block(agent).count("batch_size", 64)
    length = agent.count("worker_sample_size", 100)
    agent.approximate("worker_sample_size", "the loss is the mean over these steps, not their sum")
    return {
        "type": "impala",
        **_policy_gradient(agent, branches),
        "shared_value": True,
        "value_weight": _value_weight(agent) / 2,  # There, it weighs half the squared error.
        "reward_preprocessors": _clipped_rewards(1),  # RLgraph's loss always does that.
        "rollout_steps": unrolls * length,
        "sequence_steps": length,
        "run": {"num_envs": unrolls},
    }
