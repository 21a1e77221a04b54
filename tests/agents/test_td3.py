"""TD3."""

import numpy as np
import pytest

import graphrl
from graphrl import BuildError
from graphrl.components.batches import Batch, Outcome
from graphrl.spaces import Box, Discrete
from tests.helpers import MIXED_ACTIONS, f32, floats, make_agent, update_on


def test_two_updates_by_hand(backend):
    fields = {"network": [], "critic_network": [], "optimizer": {"learning_rate": 0.01}}
    # So much noise always meets its limit of 0.5, as the draw of 0.7 in the paper's rule does.
    fields |= {"target_noise": 1e6, "critic_optimizer": {"type": "sgd", "learning_rate": 0}}
    agent = make_agent((Discrete(1), Box(-1, 1)), backend, type="td3", **fields)
    agent.set_weights(
        {
            "online/policy/output/kernel": [[0]],
            "target/policy/output/kernel": [[np.arctanh(0.9)]],
            "online/critics/layers/0/kernel": [[[5], [4]], [[-9], [-6]]],
            "target/critics/layers/0/kernel": [[[2], [1]], [[0], [2]]],  # 3 and 2 at an action of 1
        }
    )
    state = np.zeros(6, np.int64)
    outcome = Outcome(f32(*[1] * 6), f32(*[0.9] * 5, 0), state)
    batch, before = Batch(state, np.zeros((6, 1), np.float32), outcome), agent.get_weights()

    is_up = graphrl.seeding.generator(0, "learn/normal").standard_normal(6, np.float32) > 0
    assert set(is_up[:5]) == {True, False}
    targets = np.append(np.where(is_up[:5], 2.8, 1 + 0.9 * 2 * 0.4), 1)
    values, _ = agent.executor.function("learn_with_values")(batch)
    np.testing.assert_allclose(values["td_errors"], targets[:, None] - [5, -9], atol=1e-5)
    for path, value in agent.get_weights().items():  # It was the critics' turn alone.
        np.testing.assert_array_equal(value, before[path], err_msg=path)

    assert update_on(agent, batch)[0]["policy_loss"] == pytest.approx(-5)
    after = agent.get_weights()
    # It climbs the first critic, although that is the higher. Adam's first step is its rate.
    assert after["online/policy/output/kernel"] == pytest.approx(0.01, rel=1e-4)
    for path in ("policy/output/kernel", "critics/layers/0/kernel"):
        moved = 0.995 * before[f"target/{path}"] + 0.005 * after[f"online/{path}"]
        np.testing.assert_allclose(after[f"target/{path}"], moved, atol=1e-6)
    assert update_on(agent, batch)[0]["policy_loss"] == pytest.approx(-5)


@pytest.mark.parametrize(
    ("space", "message"),
    [(Box(-np.inf, 1), "needs bounded actions"), (MIXED_ACTIONS, "needs Box actions.*use sac")],
)
def test_spaces_that_cannot_work_are_refused(space, message):
    with pytest.raises(BuildError, match=message):
        make_agent((floats(1), space), type="td3")
