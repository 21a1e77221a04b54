import numpy as np
import pytest

import graphrl
from graphrl import SpecError
from graphrl.spaces import Ranked
from graphrl.testing import ComponentTest
from tests.helpers import Counter, floats, make_agent, update_on

GRU = {"type": "gru", "units": 5}


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_layers_match_torch_at_once_and_step_by_step(backend, name):
    torch = pytest.importorskip("torch")
    spec = {"type": name, "units": 4}
    whole, stepwise = (
        ComponentTest(spec, Ranked(floats(2), time=t), backend=backend) for t in (True, False)
    )
    rng = np.random.default_rng(0)
    weights = {path: rng.normal(size=x.shape) for path, x in whole.get_weights().items()}
    whole.set_weights(weights)
    stepwise.set_weights(weights)
    reference = getattr(torch.nn, name)(2, 4, batch_first=True)
    for parameter, path in zip(
        reference.parameters(),
        ["kernel", "recurrent_kernel", "bias", "recurrent_bias"],
        strict=True,
    ):
        parameter.data = torch.tensor(weights[path].T.copy(), dtype=torch.float32)
    (x,) = whole.sample_inputs()
    expected = reference(torch.tensor(x))[0].detach()
    np.testing.assert_allclose(whole(x), expected, atol=1e-5)
    np.testing.assert_allclose(
        np.stack([stepwise(x[:, t]) for t in range(3)], 1), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "layer", [GRU, {"type": "lstm", "units": 5}, {"type": "frame_stack"}], ids=lambda x: x["type"]
)
def test_replay_sees_the_values_that_acting_saw(backend, layer):
    """Two environments, windows of 3 and enough burn-in, against the episodes played again."""
    envs = [Counter(7, terminates=True), Counter(4, start=-9)]
    fields = {
        "sequence_steps": 3,
        "burn_in_steps": 6,
        "n_step": 2,
        "discount": 0.5,
        "double": False,
    }
    agent = make_agent(envs, backend, network=[layer], optimizer={"learning_rate": 0}, **fields)
    graphrl.train(agent, envs, 28)
    values = {}
    for start, length in ((0, 7), (-9, 4)):
        agent.reset()
        for count in range(start, start + length + 1):
            values[count] = agent.q_values([count])
            agent.act([count], explore=False)
    ring = agent.learner.memory.steps
    slots, real = ring.windows(np.arange(24))
    assert all(drawn in slots[:, drawn] for drawn in range(24))
    _, errors = update_on(agent, agent.learner.read(slots, None, real))
    for slot, error in zip(slots[real], errors[real.ravel()], strict=True):
        reward, discount, following, _ = ring.outcome(np.array([slot]), 2, 0.5)
        target = reward[0] + discount[0] * values[following.item()].max()
        assert error == pytest.approx(
            abs(target - values[ring.observation[slot, 0]][ring.action[slot, 0]]), abs=1e-5
        )


def test_windows_stay_inside_their_episode_when_the_ring_wraps():
    envs = [Counter(9), Counter(5, start=100)]
    agent = make_agent(
        envs, network=[GRU], sequence_steps=4, burn_in_steps=3, memory={"capacity": 11}
    )
    for steps in (12, 16, 26):
        graphrl.train(agent, envs, steps)
        ring = agent.learner.memory.steps
        slots, real = ring.windows(np.arange(11))
        history = ring.history(slots, 1)
        seen = np.concatenate([history.burn_in, history.observations])[..., 0]
        counts = np.concatenate([history.started, real])
        assert (np.diff(seen, axis=0)[counts] == 1).all()
        assert all(drawn in slots[:, drawn] for drawn in range(11))


def test_every_step_has_the_same_expected_weight():
    agent = make_agent(Counter(5), sequence_steps=4)
    graphrl.train(agent, Counter(5), 5)
    slots, real = agent.learner.memory.steps.windows(np.arange(5))
    assert (
        np.bincount(slots.ravel(), agent.learner.read(slots, None, real).share).tolist() == [4] * 5
    )


def test_a_window_has_one_priority():
    agent = make_agent(Counter(6), network=[GRU], sequence_steps=3, memory={"type": "prioritized"})
    graphrl.train(agent, Counter(6), 6)
    agent.update()
    masses = agent.learner.memory.tree.masses[:6].reshape(2, 3)
    assert (masses == masses[:, :1]).all()
    assert 1 != masses[0, 0] != masses[1, 0]


def test_acting_state_is_kept_for_each_environment_and_reset_with_its_episode(backend):
    envs = [Counter(2), Counter(3)]
    agent = make_agent(envs, backend, network=[GRU], act_on="backend")
    with agent.spec.run.open(envs, agent.codec, None) as group:
        actor = graphrl.agents.actor.Actor(agent, "evaluate", group.reset(0))
        states = {}
        for _ in range(12):
            actions = actor.act()
            actor.follow(actions, group.step(actions))
            for count, state in zip(
                actor.seen.observation[:, 0], *actor.network_state.values(), strict=True
            ):
                np.testing.assert_allclose(states.setdefault(count, state), state, atol=1e-6)
    assert [states[count].any() for count in (0, 2)] == [False, True]


def test_a_recurrent_layer_where_it_cannot_work_is_refused():
    with pytest.raises(SpecError, match="head: cannot depend on earlier steps"):
        make_agent(Counter(2), head=[GRU])


def test_memory_is_needed_and_used():
    spec = graphrl.Algorithm.from_spec("drqn_recall").to_spec()
    scores = []
    for network in (
        spec["network"],
        [layer for layer in spec["network"] if layer["type"] != "gru"],
    ):
        agent = graphrl.Agent.from_spec(spec | {"network": network})
        graphrl.train(agent)
        scores.append(graphrl.evaluate(agent, episodes=100).mean_return)
    assert scores[0] == 1
    assert scores[1] < 0.4  # Guessing gets 0.25.
