"""Times a full prioritized memory of CartPole-sized steps: LIBRARY CAPACITY."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

BATCH_SIZE, CALLS, CHUNK = 64, 20_000, 10_000

Add = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], object]
Sample = Callable[[np.ndarray], object]


def graphrl(capacity: int) -> tuple[Add, Sample]:
    from graphrl.components import Prioritized
    from graphrl.spaces import Branches, Discrete, unbounded
    from graphrl.spaces.codec import Observed

    memory = Prioritized(capacity=capacity, beta=0.4)
    memory.allocate(unbounded((4,)), Branches(Discrete(2)), linked=False)
    steps, rng, unlinked = memory.steps, np.random.default_rng(0), np.zeros(0, int)

    def add(
        observation: np.ndarray, action: np.ndarray, reward: np.ndarray, done: np.ndarray
    ) -> None:
        steps.add(
            Observed(observation, None), action, reward, done, Observed(observation, None), unlinked
        )

    def sample(priorities: np.ndarray) -> object:
        slots, weights = memory.draw((BATCH_SIZE,), 0, rng)
        batch = (
            steps.observations(slots),
            steps.action.take(slots, 0),
            steps.outcome(slots, 1, 0.99),
        )
        memory.update_priorities(slots, priorities)
        return batch, weights

    return add, sample


def cpprb(capacity: int) -> tuple[Add, Sample]:
    from cpprb import PrioritizedReplayBuffer

    fields = {
        "obs": {"shape": 4},
        "act": {"dtype": int},
        "rew": {},
        "next_obs": {"shape": 4},
        "done": {},
    }
    memory = PrioritizedReplayBuffer(capacity, fields, alpha=0.6)

    def add(
        observation: np.ndarray, action: np.ndarray, reward: np.ndarray, done: np.ndarray
    ) -> None:
        memory.add(obs=observation, act=action, rew=reward, next_obs=observation, done=done)

    def sample(priorities: np.ndarray) -> object:
        batch = memory.sample(BATCH_SIZE, beta=0.4)
        memory.update_priorities(batch["indexes"], priorities)
        return batch

    return add, sample


def main(library: str, capacity: int) -> None:
    add, sample = {"graphrl": graphrl, "cpprb": cpprb}[library](capacity)
    rng = np.random.default_rng(0)
    chunk = (
        rng.random((CHUNK, 4), np.float32),
        np.ones((CHUNK, 1), int),
        np.ones(CHUNK, np.float32),
        np.zeros(CHUNK, bool),
    )
    for _ in range(capacity // CHUNK):
        add(*chunk)
    priorities = rng.exponential(size=(CALLS + 1, BATCH_SIZE)).astype(np.float32)
    one = [column[:1] for column in chunk]
    sample(priorities[-1])
    started = time.perf_counter()
    for _ in range(CALLS):
        add(*one)
    sample(priorities[-1])  # Whatever adding put off is paid for here.
    added = time.perf_counter()
    for row in priorities[:-1]:
        sample(row)
    microseconds = np.diff([started, added, time.perf_counter()]) / CALLS * 1e6
    print(json.dumps(dict(zip(("add", "sample"), microseconds, strict=True))))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
