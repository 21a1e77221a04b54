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
    """An agent's buffer, with each of its graph functions traced on the host as in an agent."""
    from graphrl.components import Prioritized
    from graphrl.components.memories.buffer import ReplayBuffer
    from graphrl.components.memories.transitions import Transition
    from graphrl.execution.executor import Executor
    from graphrl.graph import Builder, EntryPoint
    from graphrl.spaces import unbounded

    memory = Prioritized(capacity=capacity, beta=0.4)
    buffer = ReplayBuffer(memory=memory, batch_size=BATCH_SIZE, n_step=1, discount=0.99)
    seen, shape = unbounded((4,)), (BATCH_SIZE,)
    step = Transition(seen, unbounded((1,), "int64"), unbounded(()), unbounded((), bool), seen)
    builder = Builder(buffer, 0)
    builder.add("insert", EntryPoint(buffer.insert, (step, {})))
    builder.add("sample", EntryPoint(buffer.sample, (shape,), "learn"))
    feedback = builder.results[1], np.ones((BATCH_SIZE, 1), np.float32)
    builder.add("update_priorities", EntryPoint(buffer.update_priorities, feedback, "learn"))
    executor = Executor(builder.graph)
    insert, draw, update_priorities = (
        executor.function(name, on_host=True) for name in ("insert", "sample", "update_priorities")
    )

    def add(
        observation: np.ndarray, action: np.ndarray, reward: np.ndarray, done: np.ndarray
    ) -> None:
        insert(Transition(observation, action, reward, done, observation), {})

    def sample(priorities: np.ndarray) -> object:
        batch, drawn = draw(shape)
        update_priorities(drawn, priorities[:, None])
        return batch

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
