import runpy
from pathlib import Path

import numpy as np
import pytest

import graphrl
from graphrl import BuildError, DataError, tree
from graphrl.spaces import Box, Dict, Discrete
from tests.helpers import (
    Crowd,
    assert_same_weights,
    batch_at,
    dense,
    floats,
    make_agent,
    stored,
    update_on,
    without_tensorflow,
)

pettingzoo = pytest.importorskip("pettingzoo")
pytest.importorskip("mpe2")

KINDS = {
    "vdn": {"type": "vdn"},
    "qmix": {"type": "qmix"},
    "qtran_base": {"type": "qtran"},
    "qtran_alt": {"type": "qtran", "variant": "alt"},
    "had3qn": {
        "type": "had3qn",
        "critic_network": dense(8),
        "critic_optimizer": {"learning_rate": 0},
    },
}
FROZEN = {"optimizer": {"learning_rate": 0}, "target_sync_updates": 10**6}


def collected(env, backend="numpy", steps=10, **fields):
    agent = make_agent(env, backend, **{"network": dense(8)} | fields)
    graphrl.train(agent, env, steps)
    return agent


def test_agents_leave_and_join(backend):
    held = stored(collected(Crowd(), backend, 5, type="vdn", discount=0.5))
    assert held.observation["alive"].astype(int).tolist() == [
        [1, 1, 0],
        [1, 1, 0],
        [1, 0, 0],
        [1, 0, 1],
        [1, 0, 1],
    ]
    assert 3 * held.outcome.reward == pytest.approx([3, 3, 1, 4, 4])  # The leaver's last counts.
    assert held.outcome.discount.tolist() == [0.5] * 5  # A time limit is not the end.
    assert held.outcome.observation["alive"][-1].tolist() == [True, False, True]
    assert held.outcome.observation["state"][:, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@without_tensorflow
def test_permuting_a_batch_permutes_its_losses_and_absent_agents_do_not_count(backend, kind, share):
    agent = collected(Crowd(), backend, share_parameters=share, **KINDS[kind] | FROZEN)
    samples, order = stored(agent), np.random.default_rng(0).permutation(10)
    samples.outcome.reward[:] += np.arange(10) / 100  # Two steps may have one state and action.
    metrics, errors = update_on(agent, samples)
    assert len(set(errors)) == 10
    np.testing.assert_allclose(
        update_on(agent, tree.map_leaves(lambda x: x[order], samples))[1], errors[order], atol=1e-5
    )
    for observation in (samples.observation, samples.outcome.observation):
        observation["agents"][~observation["alive"]] = 9
    changed, same_errors = update_on(agent, samples)
    np.testing.assert_allclose(same_errors, errors, atol=1e-5)
    if kind != "had3qn":  # Its agents' losses depend on their random order.
        assert changed["loss"] == pytest.approx(metrics["loss"])


@pytest.mark.parametrize("kind", KINDS)
@without_tensorflow
def test_without_a_global_state_joined_observations_serve(backend, kind):
    agent = collected(Crowd(has_state=False), backend, 20, warmup_steps=8, **KINDS[kind])
    assert "state" not in stored(agent).observation
    seen, _ = Crowd().reset(seed=0)
    assert (agent.updates, agent.joint_q_values(seen).shape) == (3, (2, 4, 3))
    assert not np.allclose(
        agent.joint_q_values(seen), agent.joint_q_values(seen | {"first": [5, 5]})
    )


@pytest.mark.parametrize("kind", KINDS)
@without_tensorflow
def test_padding_does_not_enter_the_loss(backend, kind):
    fields = KINDS[kind] | FROZEN | {"network": [{"type": "gru", "units": 4}], "burn_in_steps": 0}
    losses = []
    for length in (5, 6):
        agent = collected(Crowd(), backend, sequence_steps=length, **fields)
        samples, drawn = batch_at(agent, [2, 9, 5])
        assert drawn.real.sum() == 15
        losses.append(update_on(agent, samples)[0])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("fields", "has_state"),
    [
        ({"type": "qmix", "network": [{"type": "gru", "units": 4}], "sequence_steps": 3}, True),
        ({"type": "qtran", "share_parameters": False}, False),
    ],
    ids=["padded windows", "own networks and no state"],
)
def test_backends_agree_on_an_update(fields, has_state):
    def updated(backend):
        step = {"type": "sgd", "learning_rate": 0.01}
        agent = collected(Crowd(has_state), backend, burn_in_steps=0, optimizer=step, **fields)
        samples, drawn = batch_at(agent, range(10))
        assert "sequence_steps" not in fields or not drawn.real.all()
        return agent, *update_on(agent, samples)

    (reference, metrics, errors), *others = map(updated, graphrl.installed_backends())
    for agent, own_metrics, own_errors in others:
        assert own_metrics == pytest.approx(metrics, rel=1e-4, abs=1e-6)
        np.testing.assert_allclose(own_errors, errors, atol=1e-4)
        assert_same_weights(reference, agent, 1e-5)


def test_the_target_uses_the_next_states_masks(backend):
    pair = Dict(a=Discrete(1), b=Discrete(1)), Dict(a=Discrete(2), b=Discrete(2))
    agent = make_agent(pair, backend, type="vdn", network=[], discount=0.9)
    for network in ("online", "target"):
        head = f"{network}/agents/head/actions/0"
        agent.set_weights({f"{head}/kernel": [[0, 0], [100, 1], [2, 3]]})
    seen, no = {"a": 0, "b": 0}, {"a": False, "b": False}
    agent.observe(
        seen, {"a": 1, "b": 0}, {"a": 0, "b": 2}, seen, no, no, info={"a": {"action_mask": [0, 1]}}
    )
    assert update_on(agent, stored(agent))[0]["loss"] == pytest.approx(
        (1 + 0.9 * (1 + 3) - (1 + 2)) ** 2
    )


@pytest.mark.parametrize("variant", ["base", "alt"])
@without_tensorflow
def test_each_of_qtrans_losses_trains_its_own_parts(backend, variant):
    def change(**weights):
        step = {"type": "sgd", "learning_rate": 0.1}
        agent = collected(
            Crowd(), backend, type="qtran", variant=variant, optimizer=step, **weights
        )
        before = agent.get_weights()
        update_on(agent, stored(agent))
        return {path: x - before[path] for path, x in agent.get_weights().items()}

    def parts(changes):
        return {
            "/".join(path.split("/")[1:3]) for path, x in changes.items() if np.abs(x).max() > 1e-6
        }

    td_alone = change(opt_weight=0, nopt_weight=0)
    assert parts(td_alone) == {"agents/network", "joint/encoder", "joint/network"}
    for weights in ({"opt_weight": 0}, {"nopt_weight": 0}):
        added = {path: x - td_alone[path] for path, x in change(**weights).items()}
        assert parts(added) == {"agents/network", "agents/head", "joint/state_value"}


@without_tensorflow
def test_had3qn_moves_each_target_once_by_its_rate(backend):
    agent = collected(Crowd(), backend, type="had3qn", target_sync_rate=0.25, auto_scale=False)
    before = agent.get_weights()
    agent.update()
    after = agent.get_weights()
    for path in (path for path in after if path.startswith("target/")):
        expected = 0.75 * before[path] + 0.25 * after[path.replace("target", "online")]
        np.testing.assert_allclose(after[path], expected, atol=1e-6)
    assert len(agent.executor.host.counts) == 4  # An Adam for the critic and for each agent.


def test_a_joint_action_space_that_is_too_large_is_refused_with_its_size():
    names = list("abcdefghij")
    pair = Dict(dict.fromkeys(names, floats(1))), Dict(dict.fromkeys(names, Discrete(5)))
    with pytest.raises(BuildError, match="9,765,625 joint actions"):
        make_agent(pair, type="had3qn")


def test_an_own_loop_trains_as_train_does():
    fields = {
        "type": "qmix",
        "warmup_steps": 10,
        "n_step": 2,
        "network": [{"type": "lstm", "units": 4}],
        "preprocessors": [{"type": "frame_stack"}],
    }
    by_train = collected(Crowd(), steps=30, **fields)
    env, agent = Crowd(), make_agent(Crowd(), **fields)
    seen, info = env.reset(seed=int(graphrl.seeding.generator(0, "environments/0").integers(2**30)))
    for _ in range(30):
        actions, state = agent.act(seen, info=info), env.state()
        following, *outcome, info = env.step(actions)
        agent.observe(
            seen,
            actions,
            outcome[0],
            following,
            *outcome[1:],
            info=info,
            states=(state, env.state()),
        )
        agent.update_if_due()
        seen, info = (following, info) if env.agents else env.reset()
    assert_same_weights(by_train, agent)
    with pytest.raises(DataError, match="pass states="):
        agent.observe(seen, {}, {"first": 0}, seen, {}, {})


def test_copies_keep_their_own_frame_stacks():
    envs = [pettingzoo.make("parallel", "mpe/simple_spread-v4", max_cycles=n) for n in (2, 3)]
    held = stored(collected(envs, steps=24, type="vdn", preprocessors=[{"type": "frame_stack"}]))
    filled = held.observation["agents"].any(-1).sum(-1)
    assert filled[0::2, 2].tolist() == [1, 2] * 6
    assert filled[1::2, 0].tolist() == [1, 2, 3] * 4


@pytest.mark.parametrize("largest", [1, 255])
def test_images_beside_masks_are_stacked_as_they_are_and_scaled_alike(largest):
    def agent_and_view(dtype, high):
        own = Dict(observation=Box(0, high, (8, 8, 3), dtype), action_mask=Box(0, 1, (2,), np.int8))
        agent = make_agent((Dict(a=own, b=own), Dict(a=Discrete(2), b=Discrete(2))), type="qmix")
        return agent, {
            name: {"observation": np.full((8, 8, 3), high), "action_mask": [0, 1]} for name in "ab"
        }

    (agent, seen), (reference, same) = (
        agent_and_view(np.uint8, largest),
        agent_and_view(np.float32, 1),
    )
    np.testing.assert_allclose(agent.q_values(seen)["b"], reference.q_values(same)["b"], atol=1e-5)
    agent.observe(seen, agent.act(seen), {"a": 1}, seen, {}, {})
    agent.update()
    assert (stored(agent).observation["agents"].dtype, stored(agent).action.tolist()) == (
        np.uint8,
        [[1, 1]],
    )


def test_an_own_loop_with_a_leaver_and_with_slips():
    agent = make_agent(
        (Dict(a=floats(), b=floats()), Dict(a=Discrete(2), b=Discrete(2))), type="vdn"
    )
    seen, following, info = {"a": 0, "b": 0}, {"a": 1, "b": 1}, {"b": {"action_mask": [0, 0]}}
    with pytest.raises(DataError, match="an entry for each of"):
        agent.observe(seen, {"A": 1, "B": 1}, {"a": 0}, following, {}, {})
    with pytest.raises(DataError, match="dicts by agent"):
        agent.observe(seen, {"a": 1, "b": 1}, {"a": 0}, following, False, False)
    agent.observe(seen, agent.act(seen), {"a": 0}, following, {"b": True}, {}, info=info)
    assert list(agent.act(following, info=info)) == ["a"]


def test_each_agent_explores_by_its_own_coin():
    pair = Dict(a=Discrete(1), b=Discrete(1)), Dict(a=Discrete(50), b=Discrete(50))
    agent = make_agent(pair, type="vdn", network=[], warmup_steps=0, exploration={"epsilon": 0.5})
    seen = {"a": 0, "b": 0}
    best = agent.act(seen, explore=False)
    greedy = [
        sum(action == best[name] for name, action in agent.act(seen).items()) for _ in range(600)
    ]
    assert np.bincount(greedy) / 600 == pytest.approx([0.24, 0.5, 0.26], abs=0.06)


def test_environments_that_do_not_fit_are_explained():
    with pytest.raises(BuildError, match="is turn-based"):
        make_agent("classic/tictactoe-v3", type="vdn")
    with pytest.raises(BuildError, match="is turn-based"):
        make_agent(pettingzoo.make("aec", "classic/tictactoe-v3"), type="vdn")
    with pytest.raises(BuildError, match="is for a team; use vdn"):
        make_agent("mpe/simple_spread-v4")
    with pytest.raises(graphrl.SpecError, match="did you mean 'mpe/simple_spread-v4'"):
        make_agent("mpe/simple_spread_v3", type="vdn")
    assert collected(pettingzoo.make("aec", "mpe/simple_spread-v4"), type="vdn").steps == 10


def test_the_example_shows_who_solves_the_matrix_game_and_that_vdn_cannot(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "matrix_game.py"))
    scores, tables = {}, {}
    for paragraph in capsys.readouterr().out.strip().split("\n\n"):
        title, _, *rows = paragraph.splitlines()
        name, *_, score = title.split()
        scores[name], tables[name] = int(score), np.loadtxt(x.split("|")[1] for x in rows[:3])
    assert scores == {"vdn": 0, "qmix": 0, "qtran": 8, "qtran_alt": 8, "had3qn": 8}
    for name in ("qtran", "qtran_alt", "had3qn"):
        payoff = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]
        np.testing.assert_allclose(tables[name], payoff, atol=0.2, err_msg=name)
    best_sum = [[-6.22, -4.89, -4.89], [-4.89, -3.56, -3.56], [-4.89, -3.56, -3.56]]
    np.testing.assert_allclose(tables["vdn"], best_sum, atol=0.35)


@pytest.mark.parametrize(
    ("backend", "name", "score", "first", "last"),
    [
        ("tensorflow", "vdn_two_step", 7, [6.93, 6.435], [[-1.5, 2.5], [2.5, 6.5]]),
        ("torch", "qmix_two_step", 8, [6.93, 7.92], [[0, 1], [1, 8]]),
    ],
    indirect=["backend"],
)
def test_the_two_step_game(backend, name, score, first, last):
    graphrl.train(agent := graphrl.Agent.from_spec(name, backend=backend))
    assert graphrl.evaluate(agent, episodes=1).mean_return == score
    tables = [agent.joint_q_values({"agent_0": x, "agent_1": x}, x) for x in np.eye(3)]
    expected = [np.transpose([first, first]), np.full((2, 2), 7), last]
    np.testing.assert_allclose(tables, expected, atol=0.2)
