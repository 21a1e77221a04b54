"""Memories by themselves, as `graphrl.build` gives them."""

import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import BuildError, Component, graph_fn, spaces, tree
from graphrl.components import Prioritized, Replay
from graphrl.components.memories import sum_tree
from graphrl.spaces import Box, Dict, Discrete
from tests.helpers import f32, floats, linear, make_agent, observation_spaces, on_host

SLOTS = Discrete(1)


def built(memory, space=None, backend="numpy"):
    entry_points = {
        "insert": [space or floats(), SLOTS],
        "sample": [1],
        "update_priorities": [SLOTS, Box(0, 9, ())],
        "size": [],
    }
    others = {name: [SLOTS] for name in ("read", "successors", "predecessors")}
    return graphrl.build(memory, entry_points | others, backend=backend)


def add(memory, count):
    if count:
        memory.insert(np.zeros(count), np.full(count, -1))
    return memory


def masses(memory, count):
    return memory.executor.call_on_host(memory.component.masses, np.arange(count))


def check_against_a_list(kind, space, capacity, rounds, backend="numpy"):
    """Each round inserts a record for each of some episodes, and says which of them go on."""
    memory, rng = (
        built({"type": kind, "capacity": capacity}, space, backend),
        np.random.default_rng(0),
    )
    plain, before, latest = [], [], {}
    for goes_on in rounds:
        batch = spaces.sample(space, (len(goes_on),), rng)
        previous = [latest.get(row, -1) if flag else -1 for row, flag in enumerate(goes_on)]
        numbers = memory.insert(batch, previous).tolist()
        assert numbers == list(range(len(plain), len(plain) + len(goes_on)))
        plain, before, latest = (
            plain + tree.unstack(batch),
            before + previous,
            dict(enumerate(numbers)),
        )

        held = range(len(plain))[-capacity:]
        by_slot = {number % capacity: plain[number] for number in held}
        sample = memory.sample(6)
        assert memory.size() == len(held)
        np.testing.assert_equal(tree.unstack(sample.records), [by_slot[x] for x in sample.slots])
    slots = [number % capacity for number in held]
    np.testing.assert_equal(tree.unstack(memory.read(slots)), plain[-capacity:])
    following = [before.index(number) if number in before else number for number in held]
    earlier = [before[number] if before[number] in held else number for number in held]
    assert memory.successors(slots).tolist() == [number % capacity for number in following]
    assert memory.predecessors(slots).tolist() == [number % capacity for number in earlier]


@pytest.mark.parametrize("kind", ["replay", "prioritized"])
@settings(max_examples=25)
@given(
    space=observation_spaces,
    capacity=st.integers(1, 9),
    rounds=st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=8),
)
def test_any_records_and_their_links_equal_a_plain_lists(kind, space, capacity, rounds):
    check_against_a_list(kind, space, capacity, rounds)


def test_every_record_is_drawn_equally_often():
    counts = np.bincount(add(built(Replay(capacity=9)), 5).sample(20_000).slots)
    assert counts / 20_000 == pytest.approx([0.2] * 5, abs=0.01)


def test_prioritized_check_values(backend):
    memory = add(built(Prioritized(capacity=9, alpha=0.5, beta=1, epsilon=1e-12), None, backend), 4)
    memory.update_priorities(np.arange(4), np.array([1, 4, 9, 16]))
    for _ in range(100):
        _, slots, weights = memory.sample(10)
        # Ten equal strata of the masses (1, 2, 3, 4) leave no room for chance.
        assert slots.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]
        np.testing.assert_allclose(weights, 1 / (slots + 1), rtol=1e-6)


def test_each_of_several_batches_has_its_own_strata():
    fields = {"type": "prioritized", "alpha": 0.5, "epsilon": 1e-12}
    agent = make_agent((floats(), Discrete(2)), memory=fields, batch_size=10)
    for _ in range(4):
        agent.observe(0, 0, 0, 0, True, False)
    on_host(agent, agent.algorithm.memory.update_priorities, np.arange(4), f32(1, 4, 9, 16))
    _, drawn = on_host(agent, agent.algorithm.buffer.sample, (100, 10))
    assert (drawn.slots == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]).all()


def test_beta_is_annealed():
    memory, weights = add(built(Prioritized(capacity=9, alpha=1, beta=linear(0.5, 1, 10))), 2), []
    memory.update_priorities(np.arange(2), np.array([1, 16]))
    for memory.executor.host.steps in (0, 5, 99):
        weights.append(memory.sample(2).weights[-1])
    assert weights == pytest.approx([1 / 4, 1 / 8, 1 / 16], rel=1e-5)


def test_a_new_step_gets_the_largest_priority_with_alpha_applied_once():
    memory = add(built(Prioritized(capacity=9, alpha=0.5)), 2)
    memory.update_priorities(np.array([0, 1, 0]), np.array([3, 4, 0.25]))
    add(memory, 1).sample(1)
    assert masses(memory, 4) == pytest.approx([0.5, 2, 2, 0], abs=1e-5)


def check_priorities_against_an_array(rounds, backend="numpy"):
    memory = add(built(Prioritized(capacity=20, alpha=1, beta=1, epsilon=0.5), None, backend), 1)
    plain, added, largest = np.ones(20), 1, 1
    for count, seed in rounds:
        add(memory, count)
        for _ in range(count):
            plain[added % 20], added = largest, added + 1
        _, slots, weights = memory.sample(4)
        np.testing.assert_allclose(weights, plain[:added].min() / plain[slots], rtol=1e-6)
        ends, quarters = plain[:added].cumsum(), np.arange(5) * plain[:added].sum() / 4
        assert (ends[slots] > quarters[:-1]).all()
        assert (ends[slots] - plain[slots] < quarters[1:]).all()
        priorities = np.random.default_rng(seed).integers(4, size=20)[slots]
        memory.update_priorities(slots, priorities)
        plain[slots], largest = priorities + 0.5, max(largest, *priorities + 0.5)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2**31)), min_size=1, max_size=12))
def test_weights_and_masses_equal_a_plain_arrays(rounds):
    check_priorities_against_an_array(rounds)


class SumTree(Component, type=None):
    capacity: int

    def create_variables(self, *spaces):
        self.levels = sum_tree.levels(self.capacity, lambda: self.capacity)

    @graph_fn
    def __call__(self):
        pass


def tree_of(capacity):
    """The functions `assign` and `find` of an empty sum tree."""
    test = graphrl.build(SumTree(capacity=capacity), {"__call__": []})
    return (
        functools.partial(test.executor.call_on_host, function, test.component.levels)
        for function in (sum_tree.assign, sum_tree.find)
    )


def test_the_sum_tree_does_not_drift():
    (assign, find), rng = tree_of(500), np.random.default_rng(0)
    for _ in range(1000):
        assign(rng.integers(100, size=1000), 10 ** rng.uniform(-8, 8, 1000))
    assign(np.arange(100), np.full(100, 1e-6))
    assert find(np.array([1e-12, 0.505, 1])).tolist() == [0, 50, 99]


@pytest.mark.parametrize("capacity", [3, 5000, 300_000])
def test_the_sum_tree_finds_what_a_running_sum_does(capacity):
    (assign, find), rng = tree_of(capacity), np.random.default_rng(0)
    masses, shares = rng.exponential(size=capacity - 1), np.append(rng.random(500), [1e-12, 1])
    assign(np.arange(len(masses)), masses)
    ends = masses.cumsum()
    np.testing.assert_array_equal(find(shares), ends.searchsorted(shares * ends[-1]))


@pytest.mark.parametrize("axis", [0, -1])
def test_frames_of_a_stack_are_stored_once(axis):
    frames = np.random.default_rng(0).integers(256, size=(1004, 84, 84), dtype=np.uint8)

    def stack(t):
        return np.stack(list(frames[t : t + 4]), axis)[None]

    image = Box(0, 255, stack(0).shape[1:], np.uint8)
    memory = built(Replay(capacity=1000), Dict(image=image, next_image=image))
    tracemalloc.start()
    for t in [*range(500), *range(1000)]:
        memory.insert({"image": stack(t), "next_image": stack(t + 1)}, [-1])
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / 1000 < 7500
    found = memory.read([503, 0])
    np.testing.assert_array_equal(found["image"], np.concatenate([stack(3), stack(500)]))
    np.testing.assert_array_equal(found["next_image"][:1], stack(4))


def test_a_capacity_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(BuildError, match=r"10,000,000,000 steps need 72,\d{3}\.0 GB"):
        make_agent((Box(0, 255, (84, 84, 4), np.uint8), Discrete(2)), memory={"capacity": 10**10})


def test_a_memory_in_the_earlier_style_is_told_what_to_define():
    with pytest.raises(
        TypeError, match=r"Newest.draw is no longer called so; define draw\(count\)"
    ):

        class Newest(Replay, type=None):
            def draw(self, shape, steps, rng):
                return np.zeros(shape, int), None

    with pytest.raises(TypeError, match=r"Counting.get_state .* in a Variable"):

        class Counting(Replay, type=None):
            def get_state(self):
                return {}
