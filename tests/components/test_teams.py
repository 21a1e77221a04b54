import numpy as np
import pytest

from graphrl import Component, graph_fn, ops
from graphrl.components.teams.joint_critic import joint_index, sequential_targets
from graphrl.components.teams.mixers import MonotonicMixer
from graphrl.components.teams.networks import AgentValues
from graphrl.components.teams.transformation import CounterfactualValues, JointValue
from graphrl.spaces import Box, MultiDiscrete, Ranked
from graphrl.testing import ComponentTest
from tests.helpers import f32, floats

PAYOFF = f32([8, -12, -12], [-12, 0, 0], [-12, 0, 0])


def test_the_monotonic_mixer_follows_its_formula_and_never_falls(backend):
    test = ComponentTest(
        MonotonicMixer(weights="abs", units=4, hypernetwork_units=[]),
        floats(3),
        floats(2),
        backend=backend,
    )
    chosen, state = test.sample_inputs()
    weights = test.get_weights()

    def layer(name, x=state):
        return x @ weights[f"{name}/kernel"]

    first = np.abs(layer("first_weights/0")).reshape(-1, 3, 4)
    mixed = np.einsum("bn,bne->be", chosen, first) + layer("first_bias/0")
    hidden = np.where(mixed > 0, mixed, np.expm1(mixed))
    bias = layer("second_bias/1", layer("second_bias/0").clip(0))[:, 0]
    expected = (hidden * np.abs(layer("second_weights/0"))).sum(1) + bias
    np.testing.assert_allclose(test(chosen, state), expected, atol=1e-5)
    assert (test.gradients(chosen, state)["inputs/0"] > 0).all()


@pytest.mark.parametrize(
    ("kind", "action", "legal", "other_loss"),
    [
        (JointValue, (0, 0), True, 42.25),
        (JointValue, (0, 1), True, 0),
        (CounterfactualValues, (0, 0), True, 42.25),
        (CounterfactualValues, (0, 1), True, 22.25),
        # Without the second agent's A, its least gap is 14.5; the first's stays 1.5.
        (CounterfactualValues, (0, 1), [[True] * 3, [False, True, True]], 106.25),
    ],
)
def test_qtran_check_values(backend, kind, action, legal, other_loss):
    def given(u):
        """The payoff, in the form that this kind of network has."""
        joint = PAYOFF[u] if kind is JointValue else np.array([PAYOFF[:, u[1]], PAYOFF[u[0]]])
        return ops.constant(np.array([u])), ops.constant(np.array([joint])), ops.zeros((1,)) + 0.5

    def losses(q):
        network, now = kind(units=1), AgentValues(q[None], None, ops.zeros((1, 2)) + 1, None)
        mask = ops.constant(np.full((1, 2, 3), legal))
        return network.optimal_loss(now, *given((1, 2))), network.other_loss(
            now, *given(action), mask
        )

    test = ComponentTest(losses, Ranked(floats(2, 3), batch=False), backend=backend)
    np.testing.assert_allclose(test([[1, 2, 0], [0, 1, 3]]), [[30.25], [other_loss]])


class Counterfactuals(Component, type=None):
    network: CounterfactualValues = CounterfactualValues(units=16)

    @graph_fn
    def __call__(self, hidden, action):
        batch = hidden.shape[0]
        return self.network(
            AgentValues(hidden, hidden, ops.zeros((batch, 3)) + 1, hidden[:, 0]), action
        )


def test_a_counterfactual_ignores_its_own_agents_action_only(backend):
    test = ComponentTest(Counterfactuals(), floats(3, 4), MultiDiscrete([4] * 3), backend=backend)
    first, second = test(np.ones((2, 3, 4)), [[0, 1, 2], [3, 1, 2]])
    assert np.isclose(first, second, atol=1e-5).all(1).tolist() == [True, False, False]


def test_the_joint_index(backend):
    test = ComponentTest(lambda u: joint_index(u, [4, 3]), MultiDiscrete([4, 3]), backend=backend)
    assert test([[1, 2]]).tolist() == [9]


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_sequential_targets_equal_a_plain_loop(backend, order):
    sizes = [2, 4, 3]
    real = np.arange(4) < np.array(sizes)[:, None]

    def targets(table, action, legal, alive):
        legal, alive = legal & ops.constant(real), ops.cast(alive, "float32")
        return sequential_targets(table, action, legal, alive, ops.constant(np.array(order)), sizes)

    flags = Box(0, 1, (3, 4), bool), Box(0, 1, (3,), bool)
    test = ComponentTest(targets, floats(24), MultiDiscrete(sizes), *flags, backend=backend)
    tables, actions, legal, alive = test.sample_inputs()
    np.put_along_axis(legal, actions[..., None], True, -1)
    for row, found in enumerate(test(tables, actions, legal, alive)):
        table, u = tables[row].reshape(sizes, order="F"), list(actions[row])
        for i in order:
            assert found[i] == table[tuple(u)]
            if alive[row, i]:
                allowed = np.flatnonzero(legal[row, i] & real[i])
                u[i] = max(allowed, key=lambda b, i=i, u=u, t=table: t[(*u[:i], b, *u[i + 1 :])])
