"""A workload as a graphrl spec. It states all that decides the work, and leans on no default."""

from typing import Any

from benchmarks.workloads import (
    ACTOR_CRITICS,
    EPSILON,
    ON_POLICY,
    PQN_DECAY,
    TARGET_SYNC_UPDATES,
    WITH_EPOCHS,
    Workload,
)

Fields = dict[str, Any]

_WINDOW_STEPS = 16
_NATURE = [
    {"type": "conv2d", "filters": filters, "kernel_size": size, "stride": stride}
    | {"activation": "relu"}
    for filters, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1))
] + [{"type": "dense", "units": 512, "activation": "relu"}]
_POLYAK = {"target_sync_updates": 1, "target_sync_rate": 0.005}
_SOFT = {
    "distribution": {"type": "squashed_normal", "state_dependent_std": True},
    "learn_temperature": True,
    "exploration": None,
}
_NORMAL = {"distribution": {"type": "normal", "state_dependent_std": False}}
_CLIPPED = {
    "advantages": {"type": "gae", "decay": 0.95},
    "normalize_advantages": True,
    "clip_value": None,
    "target_kl": None,
}
_BY_ALGORITHM: dict[str, Fields] = {
    "vdn": {"share_parameters": True},
    "qmix": {
        "share_parameters": True,
        "mixing_weights": "abs",
        "mixing_units": 32,
        "hypernetwork_units": [64],
    },
    "qtran": {"share_parameters": True, "variant": "base", "joint_units": 64},
    "had3qn": {"share_parameters": False, "critic_network": [128, 128], "target_sync_rate": 0.005},
    "ppo": _CLIPPED | {"entropy_bonus": 0},
    "mappo": _CLIPPED | {"entropy_bonus": 0.01, "share_parameters": True},
    "a2c": {"advantages": {"type": "gae", "decay": 1}, "entropy_bonus": 0},
    "impala": {"advantages": {"type": "vtrace"}, "entropy_bonus": 0.01},
    "pqn": {"decay": PQN_DECAY, "exploration": {"epsilon": EPSILON}},
    "sac": _SOFT | _POLYAK,
    # SBX adds no noise to its actions unless it is asked to.
    "td3": _POLYAK | {"policy_every_updates": 2, "exploration": None},
    "tqc": _SOFT | _POLYAK | {"critics": 2, "quantiles": 25, "dropped_quantiles": 2},
    "crossq": _SOFT | {"policy_every_updates": 3, "normalization": {"type": "batch_renorm"}},
    "iql": _NORMAL | _POLYAK,
}
_BY_VALUE: dict[str, Fields] = {
    "c51": {"atoms": 51},
    "iqn": {"cosines": 64, "acting_quantiles": 32},
    "fqf": {"cosines": 64},
}


def spec_of(workload: Workload) -> Fields:
    """The same work as the peers do."""
    layers = [{"type": "lstm", "units": workload.lstm_units}] * bool(workload.lstm_units)
    layers += [layer for units in workload.widths for layer in _hidden(workload, units)]
    options = {"N": workload.team_size} if workload.env.startswith("mpe/") else {}
    shared = {
        "type": workload.algorithm,
        "discount": 0.99,
        "auto_scale": workload.auto_scale,
        "preprocessors": [],
        "reward_preprocessors": [],
        "network": layers or _NATURE,
        "optimizer": {
            "type": "adam",
            "learning_rate": workload.learning_rate,
            "max_grad_norm": workload.max_grad_norm,
            "weight_decay": 0,
            "beta1": 0.5 if workload.algorithm == "crossq" else 0.9,
        },
        "precision": workload.precision,
        "execution": {"samplers": workload.samplers},
        "run": {"env": workload.env, "env_options": options, "num_envs": workload.num_envs},
    }
    has_rollouts = workload.algorithm in (*ON_POLICY, "pqn")
    of_kind = _rollout_fields(workload) if has_rollouts else _replay_fields(workload)
    return shared | of_kind | _BY_ALGORITHM.get(workload.algorithm, {})


def _hidden(workload: Workload, units: int) -> list[Fields]:
    dense = {"type": "dense", "units": units}
    if workload.algorithm == "pqn":
        return [dense, {"type": "layer_norm", "activation": "relu"}]
    return [dense | {"activation": "tanh" if workload.algorithm in ON_POLICY else "relu"}]


def _rollout_fields(workload: Workload) -> Fields:
    fields: Fields = {
        "rollout_steps": workload.update_every_steps,
        "sequence_steps": _WINDOW_STEPS,
        "normalize_rewards": False,
    }
    if workload.algorithm in WITH_EPOCHS:  # A recurrent batch counts windows.
        rows = workload.batch_size // (_WINDOW_STEPS if workload.lstm_units else 1)
        fields |= {"epochs": workload.epochs, "batch_size": rows}
    if workload.algorithm in ON_POLICY:
        fields |= _NORMAL | {"normalize_advantages": False}
        fields |= {"shared_value": False, "value_network": None, "value_optimizer": None}
    return fields


def _replay_fields(workload: Workload) -> Fields:
    extras = workload.extras
    fields = {
        "n_step": 3 if extras else 1,
        "memory": {"type": "prioritized" if extras else "replay", "capacity": workload.capacity},
        "batch_size": workload.batch_size,
        "warmup_steps": workload.warmup_steps,
        "update_every_steps": workload.update_every_steps,
        "updates_per_round": workload.updates_per_round,
    }
    if workload.algorithm in ACTOR_CRITICS:
        widths = workload.critic_widths or workload.widths
        return fields | {"critic_network": [x for n in widths for x in _hidden(workload, n)]}
    if workload.algorithm == "dqn":
        quantiles = {"quantiles": workload.quantiles} if workload.quantiles else {}
        fields["value"] = {"type": workload.value} | quantiles | _BY_VALUE.get(workload.value, {})
    return fields | {
        "double": extras or workload.algorithm != "dqn",
        "dueling": extras,
        "head": [],
        "exploration": {"epsilon": EPSILON},
        "target_sync_updates": TARGET_SYNC_UPDATES,
        "target_sync_rate": 1,
    }
