"""GAE and V-trace, against their papers' sums written out as loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrl.components import GAE, VTrace
from graphrl.components.policies.advantages import Trajectories
from graphrl.spaces import Discrete
from graphrl.testing import ComponentTest
from tests.helpers import floats

SPACES = Trajectories(floats(), floats(), floats(), floats(), Discrete(1), floats())


def run(estimator, steps, backend="numpy"):
    return ComponentTest(estimator, SPACES, backend=backend)(Trajectories(*steps))


def test_gae_by_hand(backend):
    # Errors: 1 + 0.5 * 2 - 1 = 1, then 2 + 0.5 * 8 - 2 = 4 at a time limit; 3 - 1 = 2 at an end.
    steps = [1, 2, 3], [0.5, 0.5, 0], [1, 2, 1], [2, 8, 99], [1, 1, 2], [0, 0, 0]
    advantage, target = run(GAE(decay=0.5), steps, backend)
    assert (advantage.tolist(), target.tolist()) == ([2, 4, 2], [3, 6, 3])


def test_vtrace_by_hand(backend):
    # Weights 0.5 and 1; errors 1 and 4. Targets: 1 + 0.5 * 1 + 0.5 * 0.5 * 4, and 2 + 4.
    steps = [1, 2], [0.5, 0.5], [1, 2], [2, 8], [1, 1], np.log([0.5, 3])
    advantage, target = run(VTrace(), steps, backend)
    np.testing.assert_allclose(target, [2.5, 6], rtol=1e-6)
    np.testing.assert_allclose(advantage, [0.5 * (1 + 0.5 * 6 - 1), 4], rtol=1e-6)


@st.composite
def rollouts(draw):
    """Episodes of any lengths, shuffled into one another; with the positions of each."""
    lengths = draw(st.lists(st.integers(1, 40), min_size=1, max_size=5))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    episodes = np.split(rng.permutation(sum(lengths)), np.cumsum(lengths)[:-1])
    reward, value, next_value, log_ratio = rng.normal(size=(4, sum(lengths)))
    discount, successor = np.full(sum(lengths), 0.9), np.arange(sum(lengths))
    for steps in episodes:
        successor[steps[:-1]], next_value[steps[:-1]] = steps[1:], value[steps[1:]]
        discount[steps[-1]] *= rng.integers(2)
    return Trajectories(reward, discount, value, next_value, successor, log_ratio), episodes


def errors_of(steps):
    return steps.reward + steps.discount * steps.next_value - steps.value


@given(rollouts(), st.sampled_from([0, 0.7, 1]))
def test_gae_sums_discounted_errors_within_each_episode(rollout, decay):
    steps, episodes = rollout
    advantage, _ = run(GAE(decay=decay), steps)
    for episode in episodes:
        for t, position in enumerate(episode):
            later = errors_of(steps)[episode[t:]]
            expected = sum((0.9 * decay) ** k * error for k, error in enumerate(later))
            assert advantage[position] == pytest.approx(expected, abs=1e-4)


@given(rollouts())
def test_vtrace_is_equation_1_of_the_paper(rollout):
    steps, episodes = rollout
    advantage, target = run(VTrace(decay=0.8, max_ratio=2, max_trace_ratio=1.2), steps)
    rho, c = np.minimum(2, np.exp(steps.log_ratio)), 0.8 * np.minimum(1.2, np.exp(steps.log_ratio))
    for episode in episodes:
        v = [
            steps.value[episode[s]]
            + sum(
                0.9 ** (t - s) * c[episode[s:t]].prod() * (rho * errors_of(steps))[episode[t]]
                for t in range(s, len(episode))
            )
            for s in range(len(episode))
        ]
        following = [*v[1:], steps.next_value[episode[-1]]]
        q = steps.reward[episode] + steps.discount[episode] * following
        np.testing.assert_allclose(target[episode], v, atol=1e-4)
        np.testing.assert_allclose(
            advantage[episode], rho[episode] * (q - steps.value[episode]), atol=1e-4
        )


@given(rollouts())
def test_on_policy_vtrace_gives_n_step_returns(rollout):
    steps, episodes = rollout
    _, target = run(VTrace(), steps._replace(log_ratio=0 * steps.log_ratio))
    for episode in episodes:
        future = steps.next_value[episode[-1]]
        for position in episode[::-1]:
            future = steps.reward[position] + steps.discount[position] * future
            assert target[position] == pytest.approx(future, abs=1e-4)
