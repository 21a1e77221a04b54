import numpy as np
import pytest

import graphrl
from graphrl import tree
from graphrl.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from tests.helpers import MIXED_ACTIONS, Crowd, Noise, dense, make_agent

SHIFTED = Box(99, 101, (3,))
CASES = {
    "standardised": (
        Noise(SHIFTED, Discrete(5, start=-2)),
        {"preprocessors": [{"type": "standardize"}], "value": {"type": "fqf", "quantiles": 4}},
    ),
    "pixels": (
        Noise(
            Dict(camera=Box(0, 255, (8, 8, 3), np.uint8), room=Discrete(4)),
            Tuple([MultiDiscrete([[2, 3]]), Discrete(4)]),
            masks=True,
        ),
        {
            "preprocessors": [
                {
                    "type": "per_key",
                    "streams": {
                        "camera": [{"type": "grayscale"}, {"type": "frame_stack", "frames": 2}]
                    },
                }
            ],
            "network": [
                {
                    "type": "per_key",
                    "streams": {"camera": [{"type": "conv2d", "filters": 2}, {"type": "pool2d"}]},
                },
                {"type": "lstm", "units": 8},
                *dense(8, kind="noisy_dense"),
            ],
            "value": {"type": "iqn", "quantiles": 3},
            "dueling": True,
        },
    ),
    "ppo": (
        Noise(SHIFTED, MIXED_ACTIONS, masks=True),
        {
            "type": "ppo",
            "preprocessors": [{"type": "standardize"}],
            "network": [{"type": "gru", "units": 8}],
            "optimizer": {"learning_rate": 0.1},
            "rollout_steps": 48,
            "epochs": 1,
        },
    ),
    "sac": (Noise(SHIFTED, Box(2, 5, (2, 2))), {"type": "sac", "network": dense(8)}),
    "team": (Crowd(), {"type": "qmix", "network": [{"type": "gru", "units": 8}]}),
}


def runner(form, path):
    if form == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    signature = (
        pytest.importorskip("tensorflow").saved_model.load(path).signatures["serving_default"]
    )
    return lambda inputs: {name: x.numpy() for name, x in signature(**inputs).items()}


@pytest.mark.parametrize("form", ["onnx", "saved_model"])
@pytest.mark.parametrize("case", CASES)
def test_the_exported_policy_acts_as_the_agent_does(tmp_path, case, form):
    env, fields = CASES[case]
    warmup = {} if case == "ppo" else {"warmup_steps": 40}
    agent = make_agent(env, **warmup | fields, batch_size=2, sequence_steps=4)
    graphrl.train(agent, env, 48)
    agent.save(tmp_path / "saved", policy_only=True)
    inputs = graphrl.export(
        graphrl.Agent.load(tmp_path / "saved", "numpy"), tmp_path / "policy", form
    )
    run, taken, calls = runner(form, tmp_path / "policy"), set(), []
    for seed in range(30):
        observation, info = env.reset(seed=seed)
        seen = agent.codec.encode([observation], [info])
        for key, leaf in tree.keyed_leaves({"observation": seen.observation}).items():
            if key != "observation/state":
                inputs[key.replace("/", "_")] = leaf
        given = inputs | ({} if seen.mask is None else {"action_mask": seen.mask})
        calls.append((given, outputs := run(given)))
        inputs |= {name.removeprefix("next_"): x for name, x in outputs.items() if "state" in name}
        expected = np.concatenate(
            tree.leaves(agent.act(observation, explore=False, info=info)), None
        )
        found = np.concatenate(
            [outputs[name] for name in sorted(outputs) if "action" in name], None
        )
        # The team's third is absent.
        np.testing.assert_allclose(found[: len(expected)], expected, rtol=0, atol=1e-4)
        taken.add(tuple(expected))
    assert len(taken) > 1
    # All those calls at once, as one batch.
    given, alone = (
        tree.map_leaves(lambda *x: np.concatenate(x), *part) for part in zip(*calls, strict=True)
    )
    for name, together in run(given).items():
        np.testing.assert_allclose(together, alone[name], atol=1e-4)


def test_a_batch_size_can_be_fixed_and_only_selected_keys_are_inputs(tmp_path):
    env = Noise(Dict(place=SHIFTED, secret=SHIFTED), Discrete(5))
    agent = make_agent(env, "numpy", preprocessors=[{"type": "select", "keys": ["place"]}])
    inputs = graphrl.export(agent, tmp_path / "policy", batch_size=3)
    (taken,) = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "policy").get_inputs()
    assert (taken.name, taken.shape) == ("observation_place", [3, 3])
    actions = agent.act_batch(dict.fromkeys(["place", "secret"], inputs["observation_place"]))
    assert runner("onnx", tmp_path / "policy")(inputs)["action"].tolist() == actions.tolist()


def test_a_module_that_cannot_be_vectorised_is_exported_for_one_environment(tmp_path, capsys):
    nn = pytest.importorskip("torch").nn
    layer = graphrl.TorchModule(model=nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten()))
    agent = make_agent(Noise(Box(0, 1, (3, 6, 6)), Discrete(9)), "torch", network=[layer])
    inputs = graphrl.export(agent, tmp_path / "policy")
    assert "one environment at a time" in capsys.readouterr().err
    action = runner("onnx", tmp_path / "policy")(inputs)["action"]
    assert action.tolist() == agent.act_batch(inputs["observation"]).tolist()
