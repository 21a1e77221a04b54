import numpy as np
import pytest

import graphrl
from graphrl import SpecError
from graphrl.spaces import Box, Dict, Discrete, Ranked
from graphrl.testing import ComponentTest
from tests.helpers import (
    Counter,
    batch_at,
    floats,
    make_agent,
    on_host,
    records,
    update_on,
    without_tensorflow,
)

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
@without_tensorflow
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
    samples, (slots, real, _) = batch_at(agent, range(24))
    assert all(drawn in slots[:, drawn] for drawn in range(24))
    _, errors = update_on(agent, samples)
    held = records(agent)
    for slot, error in zip(slots[real > 0], errors[real.ravel() > 0], strict=True):
        count = held.observation[slot, 0]
        steps = min(2, (7 if count >= 0 else -5) - count)
        discount = 0 if count + steps == 7 else 0.5**steps
        target = 1 + 0.5 * (steps - 1) + discount * values[count + steps].max()
        assert error == pytest.approx(abs(target - values[count][held.action[slot, 0]]), abs=1e-5)


def test_windows_stay_inside_their_episode_when_the_ring_wraps():
    envs = [Counter(9), Counter(5, start=100)]
    agent = make_agent(
        envs, network=[GRU], sequence_steps=4, burn_in_steps=3, memory={"capacity": 11}
    )
    for steps in (12, 16, 26):
        graphrl.train(agent, envs, steps)
        samples, (slots, real, _) = batch_at(agent, range(11))
        history = samples.observation
        seen = np.concatenate([history.burn_in, history.observations])[..., 0]
        counts = np.concatenate([history.started, real > 0])
        assert (np.diff(seen, axis=0)[counts] == 1).all()
        assert all(drawn in slots[:, drawn] for drawn in range(11))


def test_every_step_has_the_same_expected_weight():
    agent = make_agent(Counter(5), sequence_steps=4)
    graphrl.train(agent, Counter(5), 5)
    samples, drawn = batch_at(agent, range(5))
    assert np.bincount(drawn.slots.ravel(), samples.share).tolist() == [4] * 5


def test_a_window_has_one_priority():
    agent = make_agent(Counter(6), network=[GRU], sequence_steps=3, memory={"type": "prioritized"})
    graphrl.train(agent, Counter(6), 6)
    agent.update()
    masses = on_host(agent, agent.algorithm.memory.masses, np.arange(6)).reshape(2, 3)
    assert (masses == masses[:, :1]).all()
    assert 1 != masses[0, 0] != masses[1, 0]


def test_acting_state_is_kept_for_each_environment_and_reset_with_its_episode(backend):
    envs = [Counter(2), Counter(3)]
    agent = make_agent(envs, backend, network=[GRU], act_on="backend")
    with agent.spec.run.open(envs, agent.codec, None) as group:
        actor = graphrl.agents.actor.Actor(agent.placement, "evaluate", group.reset(0))
        states = {}
        for _ in range(12):
            actions = actor.act()
            actor.follow(actions, group.step(actions))
            for count, state in zip(
                actor.observed.observation[:, 0],
                *actor.episodes.network_state.values(),
                strict=True,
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


@pytest.mark.parametrize("preprocessors", [[], [{"type": "standardize"}]])
@pytest.mark.parametrize("kind", ["dqn", "sac"])
def test_a_target_network_reads_windows_as_the_online_one_reads_steps(kind, preprocessors):
    space = Dict(cell=Discrete(5), flags=Box(0, 1, (2,), np.uint8))
    fields = {"type": kind, "network": [GRU], "sequence_steps": 3, "preprocessors": preprocessors}
    agent = make_agent((space, Discrete(2)), **fields)
    seen = {"cell": np.arange(5), "flags": np.ones((5, 2), np.uint8)}
    seen = on_host(agent, agent.algorithm.after_memory, seen)
    online, target = agent.algorithm.online, agent.algorithm.target
    np.testing.assert_array_equal(*(on_host(agent, x.features, seen) for x in (online, target)))
