import numpy as np
import pytest

import graphrl
from tests.helpers import dense, make_agent, stored


@pytest.mark.parametrize("num_envs", [1, 2])
def test_returns_are_game_scores(num_envs):
    pytest.importorskip("ale_py")
    fields = {"preprocessors": [{"type": "resize", "height": 8, "width": 8}], "network": dense(2)}
    agent = make_agent(
        "ALE/SpaceInvaders-v5",
        reward_preprocessors=[{"type": "clip"}],
        warmup_steps=10**6,
        **fields,
    )
    returns = graphrl.train(agent, steps=1200 * num_envs, num_envs=num_envs).returns
    assert returns
    assert all(score > 0 and score % 5 == 0 for score in returns)
    assert set(stored(agent).outcome.reward) == {0, 1}
    assert sum(returns) > 2 * stored(agent).outcome.reward.sum()


def test_one_game_and_several_give_the_same_kind_of_stack():
    pytest.importorskip("ale_py")
    for num_envs in (1, 2):
        agent = make_agent("ALE/Pong-v5", network=dense(2))
        graphrl.train(agent, steps=8, num_envs=num_envs)
        held = stored(agent)
        assert held.observation[0].any((1, 2)).tolist() == [False, False, False, True]
        np.testing.assert_array_equal(held.outcome.observation[:, :3], held.observation[:, 1:])
