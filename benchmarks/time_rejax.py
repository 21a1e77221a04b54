"""Times Rejax, inside its own environment: WORKLOAD PEER.

"rejax-2000" has a memory of 2,000, and "vmap" trains many seeds at once.
"""

import dataclasses
import math
import sys
import time
from typing import Any

from benchmarks.workloads import (
    EPSILON,
    PQN_DECAY,
    SEED_STEPS,
    SEEDS,
    STARTED,
    TARGET_SYNC_UPDATES,
    WORKLOADS,
    Workload,
    report,
)

_SECONDS = 2
_STEPS_PER_CALL = 16_384
_GYMNAX_IDS = {"Breakout-v1": "Breakout-MinAtar"}
_EXPLORING = {"eps_start": EPSILON, "eps_end": EPSILON}


def _settings(workload: Workload) -> dict[str, Any]:
    if workload.algorithm == "dqn":
        return _EXPLORING | {
            "agent_kwargs": {"activation": "relu"},
            "buffer_size": workload.capacity,
            "fill_buffer": workload.warmup_steps,
            "batch_size": workload.batch_size,
            "num_epochs": workload.num_envs // workload.update_every_steps,
            "target_update_freq": TARGET_SYNC_UPDATES * workload.update_every_steps,
            "polyak": 0.0,
            "ddqn": False,
        }
    rollouts = {
        "num_steps": workload.update_every_steps // workload.num_envs,
        "num_minibatches": workload.update_every_steps // workload.batch_size,
        "num_epochs": workload.epochs,
    }
    if workload.algorithm == "pqn":
        return rollouts | _EXPLORING | {"td_lambda": PQN_DECAY}
    network = {"activation": "tanh", "hidden_layer_sizes": workload.widths}
    return rollouts | {"agent_kwargs": network, "ent_coef": 0.0}


def _algorithm(workload: Workload, steps: int) -> Any:
    """One call of its `train` takes so many steps, and evaluates nothing."""
    import rejax

    name = workload.env.removeprefix("graphrl/")
    algorithm = getattr(rejax, workload.algorithm.upper()).create(
        env=_GYMNAX_IDS.get(name, name),
        num_envs=workload.num_envs,
        learning_rate=workload.learning_rate,
        max_grad_norm=workload.max_grad_norm or math.inf,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **_settings(workload),
    )
    if workload.algorithm != "ppo":  # Its Q-networks take no sizes when they are made.
        algorithm = algorithm.replace(
            agent=algorithm.agent.clone(hidden_layer_sizes=workload.widths)
        )
    return algorithm.replace(eval_callback=lambda *arguments: None)


def _counts(state: Any) -> tuple[int, int]:
    """The steps and updates so far, from its own counters. Reading them waits for the work."""
    learner = state.q_ts if hasattr(state, "q_ts") else state.actor_ts
    return int(state.global_step), int(learner.step)


def time_rejax(workload: Workload) -> None:
    """Its rates lie tenfold apart, so the stretch is as many calls as fill two seconds."""
    import jax

    algorithm = _algorithm(workload, _STEPS_PER_CALL)
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
    # A state that a call returns may have other dtypes than the first one, and compile again.
    state = train(train(algorithm.init_state(jax.random.PRNGKey(0))))
    first, started = _counts(state), time.perf_counter()
    while time.perf_counter() - started < _SECONDS:
        state = jax.block_until_ready(train(state))
    seconds = time.perf_counter() - started
    steps, updates = (now - then for now, then in zip(_counts(state), first, strict=True))
    report(steps / seconds, updates, steps, started - STARTED)


def time_seeds(workload: Workload) -> None:
    """All seeds in one call, by `vmap`. The rate is that of the call, without its compilation."""
    import jax

    algorithm, keys = (
        _algorithm(workload, SEED_STEPS),
        jax.random.split(jax.random.PRNGKey(0), SEEDS),
    )
    train = jax.jit(jax.vmap(lambda key: algorithm.train(key)[0])).lower(keys).compile()
    started = time.perf_counter()
    state = jax.block_until_ready(train(keys))
    seconds = time.perf_counter() - started
    steps, updates = int(state.global_step.sum()), int(state.actor_ts.step.sum())
    report(steps / seconds, updates, steps, started - STARTED)


if __name__ == "__main__":
    workload, capacity = WORKLOADS[sys.argv[1]], sys.argv[2].partition("-")[2]
    timing = time_seeds if sys.argv[2] == "vmap" else time_rejax
    timing(dataclasses.replace(workload, capacity=int(capacity or workload.capacity)))
