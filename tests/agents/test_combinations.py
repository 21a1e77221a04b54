from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import demonstrations
from graphrl.execution.choosing import installed_backends
from tests.helpers import (
    Noise,
    action_spaces,
    assert_same_weights,
    dense,
    make_agent,
    observation_spaces,
)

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
                {
                    "type": "fqf",
                    "quantiles": 4,
                    "cosines": 8,
                    "fraction_loss": "exact",
                    "entropy_bonus": 0.1,
                },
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


@settings(max_examples=14, phases=[Phase.generate])  # Shrinking would compile for minutes.
@given(observation_spaces, action_spaces, st.booleans(), options)
def test_all_options_combine_and_the_backends_agree(observation_space, action_space, masks, fields):
    if fields["network"] and fields["network"][0]["type"] in ("gru", "lstm"):
        fields = fields | {"sequence_steps": 4}
    env, agents = Noise(observation_space, action_space, masks), []
    # Adam would blow rounding errors up wherever a gradient is zero but for them.
    optimizer = {"type": "sgd", "learning_rate": 0.02, "max_grad_norm": 10}
    for backend in installed_backends():
        agent = make_agent(
            env, backend, warmup_steps=12, target_sync_updates=2, optimizer=optimizer, **fields
        )
        if fields["demonstrations"]:
            agent.add_demonstrations(demonstrations.record(agent, env, 2))
        before = agent.get_weights()
        graphrl.train(agent, env, 28)
        assert agent.updates >= 4
        assert any((before[path] != value).any() for path, value in agent.get_weights().items())
        agents.append(agent)
        assert_same_weights(agents[0], agent, 1e-4)
