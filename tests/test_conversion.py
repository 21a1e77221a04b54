"""RLgraph's agent specs become graphrl's, and no key is lost unmentioned."""

import copy
import json

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrl
from graphrl import SpecError
from graphrl.cli import main
from graphrl.errors import json_path

CARTPOLE, PENDULUM = "graphrl/CartPole-v1", "graphrl/Pendulum-v1"


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (24, 20, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)


class Arm(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(joints=gymnasium.spaces.Box(-1, 1, (5,)))
    action_space = gymnasium.spaces.Box(-1, 1, (4,))


@pytest.fixture(autouse=True, scope="module")
def _registered():
    for kind in (Camera, Arm):
        gymnasium.register(f"conversion/{kind.__name__}-v0", kind)
    yield
    for kind in (Camera, Arm):
        del gymnasium.registry[f"conversion/{kind.__name__}-v0"]


def dense(units, activation="tanh"):
    return {"type": "dense", "units": units, "activation": activation}


def converted(old, env=CARTPOLE):
    spec, notes = graphrl.convert(old, env, 5000)
    return spec, {note.key: note.kind for note in notes}


DQN = {
    "type": "DQN-Agent",
    "network_spec": {"layers": [dense(6) | {"scope": "first"}]},
    "memory_spec": {"type": "prioritized-replay", "capacity": 300},
    "exploration_spec": {"epsilon_spec": {"decay_spec": [0.9, 0.2]}},
    "update_spec": {"update_interval": 5, "sync_interval": 60, "batch_size": 6},
    "optimizer_spec": {"type": "Adam", "learning_rate": 0.003, "clip_grad_norm": 7},
}
APEX = DQN | {
    "type": "apex",
    "execution_spec": {
        "seed": 4,
        "ray_spec": {
            "executor_spec": {
                "redis_address": "head.invalid:1",
                "num_sample_workers": 3,
                "num_worker_samples": 20,
            },
            "worker_spec": {"num_worker_environments": 2, "n_step_adjustment": 4},
            "apex_replay_spec": {"memory_spec": {"capacity": 900}, "min_sample_memory_size": 70},
        },
    },
}
PPO = {
    "type": "ppo",
    "sample_episodes": False,
    "clip_ratio": ["poly", 0.3, 0.1, 3],
    "network_spec": [dense(6)],
    "value_function_spec": [dense(5)],
    "update_spec": {
        "update_interval": 48,
        "batch_size": 48,
        "sample_size": 12,
        "num_iterations": 8,
    },
    "optimizer_spec": {"type": "adam", "learning_rate": 0.002},
}
SAC = {
    "type": "sac",
    "initial_alpha": 0.3,
    "network_spec": [dense(6)],
    "value_function_spec": [dense(5)],
    "update_spec": {"update_interval": 2, "sync_interval": 6, "batch_size": 8},
}
IMPALA = {
    "type": "single_impala_agent",
    "worker_sample_size": 7,
    "network_spec": [
        {"type": "reshape", "fold_time_rank": True},
        dense(6),
        {"type": "lstm-layer", "units": 4, "time_major": True},
    ],
    "update_spec": {"batch_size": 3},
    "optimizer_spec": {"type": "rms_prop", "learning_rate": 0.001, "epsilon": 0.04},
}
ACTOR_CRITIC = {
    "type": "actor-critic",
    "sample_episodes": True,
    "memory_spec": {"capacity": 150},
    "update_spec": {"update_mode": "episodes", "update_interval": 2, "batch_size": 2},
}


def test_rlgraphs_defaults_are_filled_in():
    spec, _ = converted({"type": "dqn", "memory_spec": {"type": "prioritized"}})
    expected = {
        "discount": 0.98,
        "double": True,
        "dueling": True,
        "head": [dense(128, "relu")],
        "value": {"type": "scalar", "penalty": {"type": "squared"}},
        "memory": {"type": "prioritized", "capacity": 1000, "alpha": 1, "beta": 0},
        "optimizer": {"type": "sgd", "learning_rate": 1e-4},
        "exploration": {"type": "epsilon_greedy", "epsilon": 0},
        "batch_size": 64,
        "warmup_steps": 0,
        "update_every_steps": 4,
        "target_sync_updates": 32,
        "run": {"env": CARTPOLE, "steps": 5000},
    }
    assert {key: spec[key] for key in expected} == expected


def test_what_does_not_carry_over_is_listed():
    spec, notes = converted(DQN)
    assert spec["target_sync_updates"] == 60 / 5
    assert notes == {
        "network_spec.layers[0].scope": "dropped",
        "optimizer_spec.clip_grad_norm": "approximated",
        "policy_spec.units_state_value_stream": "approximated",
    }


def test_apex_counts_records_and_leaves_its_cluster_behind():
    spec, notes = converted(APEX)
    assert (spec["target_sync_updates"], spec["n_step"], spec["warmup_steps"]) == (60 / 6, 4, 70)
    assert spec["value"]["penalty"] == {"type": "huber"}
    assert spec["memory"]["capacity"] == 900
    assert (spec["execution"]["samplers"], spec["execution"]["fragment_steps"]) == (3, 40)
    assert (spec["run"]["num_envs"], spec["run"]["seed"]) == (2, 4)
    assert "head.invalid" not in json.dumps(spec)
    assert notes["execution_spec.ray_spec.executor_spec.redis_address"] == "dropped"


def test_dqfd_keeps_its_margin():
    spec, notes = converted(DQN | {"type": "dqfd", "supervised_weight": 2, "demo_memory_spec": {}})
    assert spec["demonstrations"] == {"margin": 0.5, "margin_weight": 2, "l2_weight": 0}
    assert notes["demo_memory_spec"] == "dropped"


def test_ppo_makes_as_many_gradient_steps_as_it_did():
    spec, notes = converted(PPO, PENDULUM)
    assert not notes
    assert spec["distribution"] == {"type": "beta"}
    assert (spec["advantages"]["decay"], spec["normalize_advantages"]) == (1, False)
    assert spec["value_optimizer"] == spec["optimizer"]
    agent = graphrl.Agent.from_spec(spec, backend="numpy")
    assert agent.spec.optimizer.max_grad_norm is None
    assert graphrl.train(agent, steps=48).updates == 8


def test_sac_learns_its_temperature_only_towards_a_target():
    spec, _ = converted(SAC, PENDULUM)
    assert (spec["temperature"], spec["learn_temperature"]) == (0.3, False)
    assert (spec["target_sync_updates"], spec["target_sync_rate"]) == (3, 0.005)
    assert spec["critic_network"] == [dense(5)]
    spec, _ = converted(SAC | {"target_entropy": -2}, "conversion/Arm-v0")
    assert (spec["learn_temperature"], spec["entropy_per_amount"]) == (True, -2 / 4)


def test_impala_learns_from_a_batch_of_unrolls():
    spec, _ = converted(IMPALA)
    assert (spec["discount"], spec["rollout_steps"], spec["run"]["num_envs"]) == (0.99, 21, 3)
    assert spec["network"] == [dense(6), {"type": "lstm", "units": 4}]
    assert spec["optimizer"]["epsilon"] == pytest.approx(0.2)


def test_episodes_become_steps_that_the_memory_held():
    spec, notes = converted(ACTOR_CRITIC)
    assert (spec["type"], spec["rollout_steps"]) == ("a2c", 150)
    assert notes["update_spec.batch_size"] == "approximated"


@pytest.mark.parametrize(
    ("old", "values", "is_exact"),
    [
        (0.25, [0.25, 0.25, 0.25], True),
        ({"type": "constant_decay", "constant_value": 0.5}, [0.5, 0.5, 0.5], True),
        ([0.8, 0.4], [0.8, 0.6, 0.4], True),
        ({"type": "linear-decay", "to": 0.5, "max_time_steps": 2500}, [1, 0.5, 0.5], True),
        (["polynomial", 0.9, 0.1, 3], [0.9, 0.2, 0.1], True),
        (["exp", 0.8, 0.0, 0.25], [0.8, 0.4, 0.2], True),
        (["exponential", 0.9, 0.1], [0.9, (0.9 * 0.18) ** 0.5, 0.18], False),
    ],
)
def test_schedules_span_the_run(old, values, is_exact):
    spec, notes = converted(PPO | {"weight_entropy": old})
    bonus = graphrl.Algorithm.from_spec(spec).clone().entropy_bonus
    assert [bonus.at(steps) for steps in (0, 2500, 5000)] == pytest.approx(values)
    assert ("weight_entropy" not in notes) == is_exact


PIXELS = {
    "type": "dqn",
    "dueling_q": False,
    "network_spec": [
        {"type": "conv2d", "filters": 2, "kernel_size": [4, 4], "strides": 4},
        {"type": "reshape", "flatten": True},
    ],
    "preprocessing_spec": [
        {"type": "image_crop", "x": 1, "y": 3, "width": 16, "height": 18},
        {"type": "grayscale", "keep_rank": True},
        {"type": "convert_type", "to_dtype": "float"},
        {"type": "divide", "divisor": 255},
        {"type": "sequence", "sequence_length": 3},
    ],
}


def test_pixels_are_scaled_once():
    assert converted(PIXELS, "conversion/Camera-v0")[0]["preprocessors"] == [
        {"type": "crop", "top": 3, "left": 1, "height": 18, "width": 16},
        {"type": "grayscale", "keep_rank": True},
        {"type": "frame_stack", "frames": 3},
    ]
    floats = DQN | {"preprocessing_spec": [{"type": "divide", "divisor": 255}]}
    assert converted(floats)[0]["preprocessors"] == [{"type": "scale", "factor": 1 / 255}]


def test_atari_frames_are_prepared_once():
    pytest.importorskip("ale_py")
    spec, notes = converted(PIXELS, "ALE/Pong-v5")
    assert "preprocessors" not in spec
    assert notes == {f"preprocessing_spec[{i}]": "dropped" for i in (0, 1, 4)}


def test_input_streams():
    streams = {"input_network_specs": {"joints": [dense(3)]}, "post_network_spec": [dense(2)]}
    old = PPO | {"network_spec": {"type": "multi-input-stream-nn", **streams}}
    expected = [{"type": "per_key", "streams": {"joints": [dense(3)]}}, dense(2)]
    assert converted(old, "conversion/Arm-v0")[0]["network"] == expected
    with pytest.raises(SpecError, match=r"(?s)does not build for .*Dict or Tuple"):
        converted(old)


@pytest.mark.parametrize(
    ("old", "key"),
    [
        ({"type": "random"}, "type"),
        ({"network_spec": []}, "type"),
        ({"type": "dqn", "network": [8]}, "network"),
        ({"type": "impala"}, "architecture"),
        (IMPALA | {"feed_previous_reward_through_nn": True}, "feed_previous_reward_through_nn"),
        (PPO | {"optimizer_spec": {"type": "nadam"}}, "optimizer_spec.type"),
        (PPO | {"discount": "0.9"}, "discount"),
        (DQN | {"update_spec": {"do_updates": False}}, "update_spec.do_updates"),
        (DQN | {"update_spec": {"update_interval": 0}}, "update_spec.update_interval"),
        (DQN | {"network_spec": [dense(4, "crelu")]}, "network_spec[0].activation"),
        (DQN | {"network_spec": "layers.json"}, "network_spec"),
        (DQN | {"exploration_spec": {"noise_spec": {}}}, "exploration_spec.noise_spec"),
    ],
)
def test_a_refusal_names_the_key(old, key):
    with pytest.raises(SpecError) as refusal:
        converted(old)
    assert json_path(refusal.value.path) == key


def places(data, path=()):
    yield path, data
    if isinstance(data, (dict, list)):
        for key, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from places(child, (*path, key))


@pytest.mark.parametrize("old", [APEX, PPO, SAC, IMPALA], ids=lambda old: old["type"])
def test_no_key_is_passed_over_in_silence(old):
    for path in [path for path, value in places(old) if isinstance(value, dict)]:
        changed = copy.deepcopy(old)
        dict(places(changed))[path]["mystery"] = 1
        try:
            named = converted(changed)[1]
        except SpecError as error:
            named = [json_path(error.path)]
        assert {json_path((*path, "mystery")[: i + 1]) for i in range(len(path) + 1)} & set(named)


_WORDS = st.sampled_from(["type", "layers", "from", "units", "dense", "linear", "exp", "", "x"])
_NUMBERS = st.sampled_from([0, -1, 1, 2.5, 1e-320, 1e12, 10**400, float("nan"), float("inf")])
_JUNK = st.recursive(
    st.none() | st.booleans() | _NUMBERS | _WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(_WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=100)
@given(st.sampled_from([APEX, PPO, SAC, IMPALA, ACTOR_CRITIC, PIXELS]), _JUNK, st.data())
def test_a_damaged_spec_converts_or_gets_a_clear_error(old, junk, data):
    env, old = "conversion/Camera-v0" if old is PIXELS else CARTPOLE, copy.deepcopy(old)
    parts = dict(places(old))
    path = data.draw(st.sampled_from(list(parts)[1:]))
    parts[path[:-1]][path[-1]] = junk
    try:
        spec, _ = converted(old, env)
    except SpecError as error:
        is_clear = bool(error.path) or "does not build" in error.problem
    else:
        is_clear = graphrl.Algorithm.from_spec(json.loads(json.dumps(spec))).run.env == env
    assert is_clear


def test_the_commands(tmp_path, capsys):
    old, new = tmp_path / "old.json", tmp_path / "specs" / "new.json"
    old.write_bytes(json.dumps(APEX, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    for command in ("train", "validate"):
        assert main([command, str(old), "--env", CARTPOLE]) == 1
        assert "graphrl convert FILE" in capsys.readouterr().err

    convert = ["convert", str(old), "--env", CARTPOLE, "--steps", "5e3", "--out"]
    assert main([*convert, str(new)]) == 0
    printed, (spec, notes) = capsys.readouterr().out, converted(APEX)
    assert all(key in printed for key in notes)
    assert json.loads(new.read_text()) == spec
    assert main(["validate", str(new)]) == 0

    before = old.read_bytes()
    assert main([*convert, str(old)]) == 1
    assert "exists" in capsys.readouterr().err
    assert old.read_bytes() == before
