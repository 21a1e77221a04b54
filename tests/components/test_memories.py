import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrl import BuildError
from graphrl.components import Prioritized, Replay
from graphrl.components.memories.sum_tree import SumTree
from graphrl.spaces import Box, Branches, Discrete
from graphrl.spaces.codec import Observed
from tests.helpers import floats


def filled(memory, count, space=None):
    memory.allocate(space or floats(), Branches(Discrete(2)), linked=True)
    for _ in range(count):
        add(memory, np.zeros(1), np.zeros(1))
    return memory


def add(memory, before, after, reward=None, terminated=None, previous=None):
    zeros = np.zeros(len(before), int)
    extras = [zeros if x is None else x for x in (reward, terminated)]
    memory.steps.add(
        Observed(before, None),
        zeros[:, None],
        *extras,
        Observed(after, None),
        zeros - 1 if previous is None else previous,
    )


@given(
    st.lists(
        st.tuples(*[st.sampled_from(["on", "on", "on", "cut", "end"])] * 2), min_size=1, max_size=15
    ),
    st.integers(1, 4),
)
def test_n_step_outcomes_equal_a_plain_lists(endings, n):
    """Two tagged environments in a ring of 7."""
    memory, previous = filled(Replay(capacity=7), 0), np.full(2, -1)
    for t, pair in enumerate(endings):
        tags = np.array([t, 100 + t], np.float32)
        add(memory, tags, tags + 0.5, tags, np.array(pair) == "end", previous)
        previous[np.array(pair) != "on"] = -1
    slots = np.arange(memory.steps.size)
    tags, outcome = memory.steps.observations(slots), memory.steps.outcome(slots, n, 0.5)
    assert sorted(tags) == sorted([t + env for t in range(len(endings)) for env in (0, 100)][-7:])
    for tag, *found in zip(tags, *outcome[:3], strict=True):
        env, start = divmod(int(tag), 100)
        window = [pair[env] for pair in endings[start : start + n]]
        k = next((i + 1 for i, ending in enumerate(window) if ending != "on"), len(window))
        reward = sum(0.5**j * (tag + j) for j in range(k))
        assert found == [reward, 0 if window[k - 1] == "end" else 0.5**k, tag + k - 0.5]


def test_prioritized_check_values():
    memory = filled(Prioritized(capacity=9, alpha=0.5, beta=1, epsilon=1e-12), 4)
    memory.update_priorities(np.arange(4), np.array([1, 4, 9, 16]))
    slots, weights = memory.draw((100, 10), 0, np.random.default_rng(0))
    # Ten equal strata of the masses (1, 2, 3, 4) leave no room for chance.
    assert (slots == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]).all()
    np.testing.assert_allclose(weights, 1 / (slots + 1), rtol=1e-6)


def test_beta_is_annealed():
    memory = filled(
        Prioritized(
            capacity=9, alpha=1, beta={"type": "linear", "start": 0.5, "end": 1, "steps": 10}
        ),
        2,
    )
    memory.update_priorities(np.arange(2), np.array([1, 16]))
    weights = [memory.draw((2,), steps, np.random.default_rng(0))[1][-1] for steps in (0, 5, 99)]
    assert weights == pytest.approx([1 / 4, 1 / 8, 1 / 16], rel=1e-5)


def test_a_new_step_gets_the_largest_priority_with_alpha_applied_once():
    memory = filled(Prioritized(capacity=9, alpha=0.5), 2)
    memory.update_priorities(np.array([0, 1, 0]), np.array([3, 4, 0.25]))
    add(memory, np.zeros(1), np.zeros(1))
    memory.draw((1,), 0, np.random.default_rng(0))
    assert memory.tree.masses[:4] == pytest.approx([0.5, 2, 2, 0], abs=1e-5)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2**31)), min_size=1, max_size=12))
def test_weights_and_masses_equal_a_plain_arrays(rounds):
    memory, plain, added, largest = (
        filled(Prioritized(capacity=20, alpha=1, beta=1, epsilon=0.5), 1),
        np.ones(20),
        1,
        1,
    )
    for count, seed in rounds:
        rng = np.random.default_rng(seed)
        for _ in range(count):
            add(memory, np.zeros(1), np.zeros(1))
            plain[added % 20], added = largest, added + 1
        slots, weights = memory.draw((4,), 0, rng)
        np.testing.assert_allclose(weights, plain[:added].min() / plain[slots], rtol=1e-6)
        signals = rng.integers(4, size=4)
        memory.update_priorities(slots, signals)
        for slot, signal in zip(slots, signals, strict=True):
            plain[slot], largest = signal + 0.5, max(largest, signal + 0.5)


def test_the_sum_tree_does_not_drift():
    tree, rng = SumTree(500), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(100, size=1000), 10 ** rng.uniform(-8, 8, 1000))
    tree.set(np.arange(100), 1e-6)
    assert tree.find(np.array([1e-12, 0.505, 1])).tolist() == [0, 50, 99]


@pytest.mark.parametrize("capacity", [3, 5000, 300_000])
def test_the_sum_tree_finds_what_a_running_sum_does(capacity):
    tree, rng = SumTree(capacity), np.random.default_rng(0)
    masses, shares = rng.exponential(size=capacity - 1), np.append(rng.random(500), [1e-12, 1])
    tree.set(np.arange(len(masses)), masses)
    ends = masses.cumsum()
    np.testing.assert_array_equal(tree.find(shares), ends.searchsorted(shares * ends[-1]))


@pytest.mark.parametrize("axis", [0, -1])
def test_frames_of_a_stack_are_stored_once(axis):
    frames = np.random.default_rng(0).integers(256, size=(1004, 84, 84), dtype=np.uint8)

    def stack(t):
        return np.stack(list(frames[t : t + 4]), axis)[None]

    tracemalloc.start()
    memory = filled(Replay(capacity=1000), 0, Box(0, 255, stack(0).shape[1:], np.uint8))
    for t in [*range(500), *range(1000)]:
        add(memory, stack(t), stack(t + 1))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / 1000 < 7500
    slots = np.array([[503, 0]])
    np.testing.assert_array_equal(
        memory.steps.observations(slots)[0], np.concatenate([stack(3), stack(500)])
    )
    np.testing.assert_array_equal(memory.steps.outcome(slots, 1, 1).observation[0, :1], stack(4))


def test_a_capacity_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(BuildError, match=r"10,000,000,000 steps need 72,400\.0 GB"):
        filled(Replay(capacity=10**10), 0, Box(0, 255, (84, 84, 4), np.uint8))
