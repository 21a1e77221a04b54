import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import demonstrations
from graphrl.execution.choosing import installed_backends
from graphrl.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from tests.helpers import (
    Noise,
    action_spaces,
    assert_same_weights,
    dense,
    floats,
    make_agent,
    observation_spaces,
)

FQF = {"type": "fqf", "quantiles": 4, "cosines": 8, "fraction_loss": "exact", "entropy_bonus": 0.1}
options = st.fixed_dictionaries(
    {
        "value": st.sampled_from(
            [
                {"type": "scalar"},
                {"type": "scalar", "penalty": "squared"},
                {"type": "c51", "atoms": 7},
                {"type": "qr", "quantiles": 50},
                {
                    "type": "iqn",
                    "quantiles": 3,
                    "target_quantiles": 4,
                    "acting_quantiles": 2,
                    "cosines": 8,
                    "cvar": 0.5,
                },
                FQF,
            ]
        ),
        "preprocessors": st.sampled_from(
            [[], [{"type": "standardize"}], [{"type": "frame_stack", "frames": 2}]]
        ),
        "network": st.sampled_from(
            [
                None,
                dense(8),
                dense(8, kind="noisy_dense"),
                [{"type": "gru", "units": 4}],
                [{"type": "lstm", "units": 4}],
            ]
        ),
        "head": st.sampled_from([[], dense(4)]),
        "memory": st.sampled_from([{"type": "replay"}, {"type": "prioritized"}]),
        "demonstrations": st.sampled_from([None, {"pretrain_updates": 1}]),
        "sequence_steps": st.sampled_from([None, 3]),
        "double": st.booleans(),
        "dueling": st.booleans(),
        "shared_branch_target": st.booleans(),
        "n_step": st.sampled_from([1, 3]),
        "batch_size": st.sampled_from([1, 6]),
        "updates_per_round": st.sampled_from([1, 2]),
    }
)


def check_backends_agree(backends, observation_space, action_space, masks, fields):
    env, agents = Noise(observation_space, action_space, masks), []
    # Adam would blow rounding errors up wherever a gradient is zero but for them.
    optimizer = {"type": "sgd", "learning_rate": 0.02, "max_grad_norm": 10}
    for backend in backends:
        agent = make_agent(
            env, backend, warmup_steps=12, target_sync_updates=2, optimizer=optimizer, **fields
        )
        if fields.get("demonstrations"):
            agent.add_demonstrations(demonstrations.record(agent, env, 2))
        before = agent.get_weights()
        graphrl.train(agent, env, 28)
        assert agent.updates >= 4
        assert any((before[path] != value).any() for path, value in agent.get_weights().items())
        agents.append(agent)
        assert_same_weights(agents[0], agent, 1e-4)


@settings(max_examples=14)
@given(observation_spaces, action_spaces, st.booleans(), options)
def test_all_options_combine_and_torch_agrees(observation_space, action_space, masks, fields):
    if fields["network"] and fields["network"][0]["type"] in ("gru", "lstm"):
        fields = fields | {"sequence_steps": 4}
    backends = [name for name in installed_backends() if name != "tensorflow"]
    check_backends_agree(backends, observation_space, action_space, masks, fields)


# TensorFlow compiles each agent for seconds, so these few hold the options between them.
# runs/test_compiled_loop.py has IQN and a GRU.
COVERING = {
    "c51": (
        Dict(a=Discrete(3, start=-1), b=Box(0, 1, (3,), bool), c=Box(-3, 3, (2,), np.int64)),
        Discrete(4, start=1),
        True,
        {
            "value": {"type": "c51", "atoms": 7},
            "network": [{"type": "lstm", "units": 4}],
            "sequence_steps": 2,
            "burn_in_steps": 1,
            "memory": {"type": "prioritized"},
            "demonstrations": {"pretrain_updates": 1},
            "n_step": 3,
            "batch_size": 6,
        },
    ),
    "fqf": (
        Tuple([floats(2, 3), MultiBinary(2)]),
        MultiDiscrete([3, 2], start=[-1, 4]),
        True,
        {
            "value": FQF,
            "preprocessors": [{"type": "standardize"}],
            "network": dense(8, kind="noisy_dense"),
            "head": dense(4),
            "shared_branch_target": True,
            "updates_per_round": 2,
            "batch_size": 6,
        },
    ),
    "qr": (
        Box(0, 255, (6, 6, 2), np.uint8),
        Dict(a=MultiBinary(2), b=Discrete(1)),
        False,
        {
            "value": {"type": "qr", "quantiles": 50},
            "preprocessors": [{"type": "frame_stack", "frames": 2}],
            "sequence_steps": 3,
            "double": False,
            "dueling": True,
            "shared_branch_target": False,
            "batch_size": 1,
        },
    ),
}


@pytest.mark.parametrize("name", COVERING)
def test_tensorflow_agrees_on_combined_options(name):
    pytest.importorskip("tensorflow")
    check_backends_agree(["numpy", "tensorflow"], *COVERING[name])
