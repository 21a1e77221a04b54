from unittest import mock

import mpe2  # noqa: F401 (it registers its environments)
import numpy as np
import pettingzoo
import pytest

from graphrl.envs.teams import make_team


@pytest.mark.parametrize("name", ["mpe/simple_spread-v4", "mpe/simple_speaker_listener-v4"])
def test_an_environment_from_an_id_plays_like_pettingzoos_own(name):
    ours, theirs = make_team(name, {}), pettingzoo.make("parallel", name)
    rng = np.random.default_rng(0)
    for seed in (1, None):
        np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
        while theirs.agents:
            actions = {agent: rng.integers(theirs.action_space(agent).n) for agent in theirs.agents}
            np.testing.assert_equal(ours.step(actions), theirs.step(actions))
            np.testing.assert_equal(ours.state(), theirs.state())
        assert not ours.agents


def test_a_step_observes_each_agent_once():
    env = make_team("mpe/simple_spread-v4", {})
    env.reset(seed=0)
    with mock.patch.object(env.unwrapped, "observe", wraps=env.unwrapped.observe) as observe:
        env.step(dict.fromkeys(env.agents, 0))
    assert [call.args[0] for call in observe.call_args_list] == env.possible_agents
