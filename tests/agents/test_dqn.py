"""The check values of the scalar losses, through a whole update."""

import numpy as np
import pytest

from graphrl.components.losses import bellman, large_margin
from graphrl.spaces import MultiDiscrete
from graphrl.testing import ComponentTest
from tests.helpers import ONLINE, batch, f32, floats, tabular_agent, update_on

TABLES = [[2, 0], [0, 0.5], [0, 5]], [[0, 0], [0, 0], [3, 1]]


@pytest.mark.parametrize(
    ("double", "penalty", "loss", "priorities"),
    [
        (False, "huber", 0.8, [1.7, 1.5]),
        (False, "squared", 0.92375, [1.7, 1.5]),
        (True, "huber", 0.50125, [0.1, 1.5]),
        (True, "squared", 0.56375, [0.1, 1.5]),
    ],
)
def test_loss(backend, double, penalty, loss, priorities):
    agent = tabular_agent(*TABLES, backend, double=double, value={"penalty": penalty})
    metrics, found = update_on(
        agent, batch([0, 1], [0, 1], [1, -1], [0.9, 0], [2, 2], weight=f32(0.5, 1))
    )
    assert (metrics["loss"], metrics["mean_q"]) == pytest.approx((loss, 1.25))
    np.testing.assert_allclose(found, priorities, atol=1e-6)


def test_only_the_chosen_online_value_moves(backend):
    agent = tabular_agent(*TABLES, backend, optimizer={"type": "sgd", "learning_rate": 1})
    update_on(agent, batch([0], [0], [1], [0.9], [2]))
    np.testing.assert_allclose(
        agent.get_weights()[f"{ONLINE}/kernel"], [[1.9, 0], [0, 0.5], [0, 5]], atol=1e-6
    )


def test_nothing_leaks_from_beyond_a_terminal_state(backend):
    test = ComponentTest(bellman, floats(), floats(), floats(1), backend=backend)
    assert test([1, 2], [0, 0], [[np.nan], [-np.inf]]).tolist() == [[1], [2]]


@pytest.mark.parametrize("double", [False, True])
def test_the_target_honours_the_mask(backend, double):
    table = [[0, 0], [100, 1]]
    agent = tabular_agent(table, table, backend, double=double)
    _, priorities = update_on(agent, batch([0], [0], [0], [0.9], [1], np.array([[[False, True]]])))
    assert priorities == pytest.approx([0.9])


@pytest.mark.parametrize(("shared", "loss", "priority"), [(True, 0.5, 2), (False, 0, 0)])
def test_branches(backend, shared, loss, priority):
    """The next values are 2 and 4, so the shared target is 3 and the errors are 1 and -1."""
    table = [[[2, 0, 0], [0, 0, 4]]]
    agent = tabular_agent(table, table, backend, MultiDiscrete([3, 3]), shared_branch_target=shared)
    metrics, priorities = update_on(agent, batch([0] * 4, [[0, 2]] * 4, [0] * 4, [1] * 4, [0] * 4))
    assert (metrics["loss"], *priorities) == pytest.approx((loss, *[priority] * 4))


@pytest.mark.parametrize(
    ("margin", "legal", "loss", "slopes"),
    [
        (0.8, [1, 1, 1], 1, [-1, 1, 0]),
        (-0.5, [1, 1, 1], 1.4, [1, 0, -1]),
        (0, [1, 1, 1], 0.2, [-1, 1, 0]),
        (0.8, [1, 0, 1], 0, [0, 0, 0]),
    ],
)
def test_large_margin(backend, margin, legal, loss, slopes):
    input_spaces = floats(1, 3), MultiDiscrete([3]), floats(), floats(1, 3)
    test = ComponentTest(
        lambda q, a, m, mask: large_margin(q, a, m, mask > 0), *input_spaces, backend=backend
    )
    inputs = [[[1, 1.2, 0.1]]], [[0]], [margin], [[legal]]
    assert test(*inputs).item() == pytest.approx(loss, abs=1e-6)
    assert test.gradients(*inputs)["inputs/0"].ravel().tolist() == slopes


@pytest.mark.parametrize(
    ("demonstrated", "weights", "loss", "priority"),
    [
        (1, {}, 1.5, 2),
        (0, {}, 0.5, 1),
        (
            1,
            {"margin_weight": 3, "n_step_weight": 2, "l2_weight": 0.1},
            0.5 + 3 + 2 * 2.5 + 0.245,
            2,
        ),
    ],
)
def test_dqfd_loss(backend, demonstrated, weights, loss, priority):
    table = [[1, 1.2, 0.1]]
    agent = tabular_agent(
        table,
        table,
        backend,
        n_step=3,
        demonstrations={"n_step_weight": 0, "l2_weight": 0} | weights,
    )
    first = batch([0], [0], [0], [0], [0]).outcome
    samples = batch(
        [0],
        [0],
        [4],
        [0],
        [0],
        first_outcome=first,
        demonstrated=f32(demonstrated),
        margin=f32(0.8),
    )
    metrics, priorities = update_on(agent, samples)
    assert (metrics["loss"], *priorities) == pytest.approx((loss, priority))
