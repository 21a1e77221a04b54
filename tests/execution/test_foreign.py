import numpy as np
import pytest

import graphrl
from graphrl import Agent, BuildError, KerasLayer, TorchModule
from tests.helpers import assert_same_weights, make_agent

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")


class Encoder(TorchModule):
    width: int = 6

    def make(self, inputs):
        return torch.nn.Sequential(
            torch.nn.Linear(inputs.shape[0], self.width), torch.nn.BatchNorm1d(self.width)
        )


def wrapped(library):
    """A layer, and its model's own output for ones."""
    if library == "torch":
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 2), torch.nn.Dropout(), torch.nn.Tanh()
        ).eval()
        return TorchModule(model=model), lambda: model(torch.ones(1, 4)).detach().numpy()[0]
    model = keras.Sequential([keras.layers.Dense(2, "tanh"), keras.layers.BatchNormalization()])
    return KerasLayer(model=model), lambda: model(np.ones((1, 4)))[0]


@pytest.mark.parametrize("library", ["torch", "tensorflow"])
def test_a_wrapped_model_trains_and_is_saved_on_its_own_backend(tmp_path, library):
    layer, own_output = wrapped(library)
    spec = graphrl.DQN(network=[layer], dueling=False, warmup_steps=20, updates_per_round=2)
    agent = Agent.from_spec(spec, "CartPole-v1")
    agent.set_weights({"online/head/actions/0/kernel": np.eye(2)})
    first, before = np.array(own_output()), agent.get_weights()
    np.testing.assert_allclose(agent.q_values(np.ones(4)), first, atol=1e-6)
    graphrl.train(agent, steps=40)
    trained = [path for path in before if path.startswith("online/network/0/weights")]
    assert agent.backend == library
    assert trained
    assert all((agent.get_weights()[path] != before[path]).any() for path in trained)
    np.testing.assert_array_equal(own_output(), first)
    agent.save(tmp_path)
    assert_same_weights(Agent.load(tmp_path, spec=agent.spec), agent)
    with pytest.raises(BuildError, match=r"Agent.load\(folder, spec="):
        Agent.load(tmp_path)
    for other in {"numpy", "torch", "tensorflow"} - {library}:
        with pytest.raises(BuildError, match=f"network/0 wraps a {library} model"):
            Agent.from_spec(spec, "CartPole-v1", backend=other)


def test_a_subclass_is_named_in_json_and_seeded(tmp_path):
    state = torch.get_rng_state()
    agent, same = (
        make_agent("CartPole-v1", "torch", network=[{"type": "encoder"}]) for _ in range(2)
    )
    assert_same_weights(agent, same)
    assert torch.equal(state, torch.get_rng_state())
    graphrl.train(agent, steps=520, out=tmp_path)
    assert_same_weights(Agent.load(tmp_path), agent)
