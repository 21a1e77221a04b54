import enum
import json
import re

import numpy as np
import pytest

import graphrl
from graphrl import DQN, Algorithm, Component, SpecError
from graphrl.components import Adam, Dense, Linear, Sequential
from graphrl.docstrings import field_descriptions
from graphrl.schema import json_schema
from graphrl.spec_files import MAX_BYTES, MAX_DEPTH, shipped_specs

TEXT = json.dumps(
    {"type": "dqn", "network": [{"type": "dense", "units": 8}], "discount": 0.5}, indent=2
)


def load(tmp_path, content):
    path = tmp_path / "spec.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Algorithm.from_spec(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"optimizer": {"learnig_rate": 1}},
            "optimizer.learnig_rate: unknown key 'learnig_rate'; did you mean 'learning_rate'?",
        ),
        (
            {"network": [{"type": "dens"}]},
            "network[0].type: unknown type 'dens'; did you mean 'dense'?",
        ),
        ({"network": [{"type": "adam"}]}, "network[0].type: unknown type 'adam'"),
        ({"network": [{"units": 3}]}, "network[0].type: must be one of"),
        ({"network": [{"type": "dense"}]}, "network[0].units: this key is required"),
        (
            {"network": [{"type": "dense", "units": "64"}]},
            "network[0].units: should be a valid integer, got '64'",
        ),
        (
            {"network": [{"type": "dense", "units": True}]},
            "network[0].units: should be a valid integer",
        ),
        ({"network": [{"type": "dense", "units": 4, "activation": "rlu"}]}, "did you mean 'relu'?"),
        ({"network": ["dense"]}, "network[0]: expected an object"),
        (
            {"network": [{"type": "per_key", "streams": {"a": [{"type": "dense", "units": 0}]}}]},
            "network[0].streams.a[0].units: should be greater than 0",
        ),
        ({"discount": 1.5}, "discount: should be less than or equal to 1, got 1.5"),
        ({"discount": float("nan")}, "discount: should be"),
        ({"discount": 0.9, "Discount": 0.8}, "Discount: duplicate key"),
        ({"exploration": {"epsilon": 2}}, "exploration.epsilon: should stay between 0 and 1"),
        ({"optimizer": {"learning_rate": -1}}, "optimizer.learning_rate: should stay between 0"),
        ({"optimizer": {"learning_rate": True}}, "optimizer.learning_rate"),
        ({"memory": {"type": "replay", "alpha": 0.5}}, "memory.alpha: unknown key"),
        ({"value": {"type": "c51", "v_min": 20}}, "value: v_min (20.0) should be below v_max"),
        ({"run": {"stpes": 1}}, "run.stpes: unknown key 'stpes'; did you mean 'steps'?"),
        ({"type": "dqm"}, "type: unknown type 'dqm'; did you mean 'dqn'?"),
    ],
)
def test_an_error_names_its_place_and_cause(fields, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        Algorithm.from_spec({"type": "dqn"} | fields)


def test_python_composition_is_checked_alike():
    with pytest.raises(SpecError, match="did you mean 'units'"):
        Dense(unit=3)


@pytest.mark.parametrize("name", ["noisy_dense", "Noisy-Dense", "NOISYDENSE"])
def test_case_dashes_and_underscores_in_a_type_do_not_matter(name):
    assert Component.from_spec({"type": name, "units": 2}).type_name == "noisy_dense"


def test_other_spellings_of_a_value_give_the_same_spec():
    typed = {
        "Type": "DQN",
        "Memory": {"capacity": 1e5},
        "network": ({"type": "Dense", "units": np.int64(4), "activation": "ReLU"},),
    }
    clean = {"type": "dqn", "network": [{"type": "dense", "units": 4, "activation": "relu"}]}
    assert Algorithm.from_spec(typed).to_spec() == Algorithm.from_spec(clean).to_spec()


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbf" + TEXT.encode(), TEXT.replace("\n", "\r\n"), TEXT.encode("utf-16")]
)
def test_files_as_people_save_them(tmp_path, content):
    assert load(tmp_path, content).to_spec() == Algorithm.from_spec(json.loads(TEXT)).to_spec()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n  "type": "dqn",\n}', "line 3, column 1"),
        (
            '{"type": "dqn", "memory": {"capacity": 1, "capacity": 2}}',
            "memory.capacity: duplicate key",
        ),
        ("[]", "a spec is a JSON object"),
        (b'{"type": "\xff"}', "cannot be read as JSON"),
        (" " * (MAX_BYTES + 1), "at most 1,000,000 bytes"),
        ("[" * 200_000, "levels deep"),
        ('{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), "levels deep"),
        ('{"network": [' + "0," * 30_000 + "0]}", "at most 20,000 values"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(SpecError, match=message):
        load(tmp_path, content)


def test_a_dict_that_holds_itself_is_refused():
    data = {"type": "dqn"}
    data["network"] = [data]
    with pytest.raises(SpecError, match="levels deep"):
        Algorithm.from_spec(data)


def test_a_missing_file_suggests_a_shipped_spec():
    with pytest.raises(SpecError, match="did you mean 'dqn_cartpole'"):
        Algorithm.from_spec("dqn_cartpol")


@pytest.mark.parametrize("name", shipped_specs())
def test_shipped_specs_round_trip(name):
    written = Algorithm.from_spec(name).to_spec()
    assert Algorithm.from_spec(json.loads(json.dumps(written))).to_spec() == written


def test_composed_components_turn_into_json():
    spec = DQN(
        network=[Dense(units=3)], optimizer=Adam(learning_rate=Linear(start=1, end=0, steps=9))
    ).to_spec()
    assert spec["network"][0]["units"] == 3
    assert spec["optimizer"]["learning_rate"] == {
        "type": "linear",
        "start": 1,
        "end": 0,
        "steps": 9,
    }
    assert "shared" not in json.dumps(spec).replace("shared_branch_target", "")


def test_sharing_survives_json_and_cloning():
    layer = Dense(units=3)
    spec = Sequential(layers=[layer, Dense(units=3), layer]).to_spec()
    first, second, third = Component.from_spec(spec).clone().layers
    assert first is third
    assert first is not second
    spec["layers"][2]["units"] = 4
    with pytest.raises(SpecError, match=r"layers\[2\].shared: differs"):
        Component.from_spec(spec)


def test_a_class_of_ones_own_hides_the_built_in_one_of_its_name(monkeypatch, capsys):
    monkeypatch.setattr("graphrl.spec._registry", dict(graphrl.spec._registry))

    class Dropout(graphrl.components.Layer):
        keep: float = 0.5

    for _ in range(2):
        assert type(Component.from_spec({"type": "dropout", "keep": 0.9})) is Dropout
    assert capsys.readouterr().err.count("Dropout, not the built-in one") == 1


def test_two_classes_with_one_name_are_not_confused():
    class One(graphrl.components.Layer, type="twin"):
        pass

    class Two(graphrl.components.Layer, type="Twin"):
        pass

    with pytest.raises(SpecError, match=r"names both .*One and .*Two"):
        Component.from_spec({"type": "twin"})


def test_a_users_tuple_and_enum_fields_round_trip():
    class Side(enum.Enum):
        LEFT = "left"

    class Shaped(graphrl.components.Layer):
        scale: tuple[float, float] = (1.0, 2.0)
        side: Side = Side.LEFT

    again = Component.from_spec(json.loads(json.dumps(Shaped(scale=(1.5, 2.5)).to_spec())))
    assert (again.scale, again.side) == ((1.5, 2.5), Side.LEFT)
    assert '"default": "left"' in json.dumps(json_schema())
    with pytest.raises(SpecError, match="side: should be 'left'"):
        Shaped(side="up")


def test_an_object_without_a_type_changes_the_agents_default():
    impala = Algorithm.from_spec({"type": "impala", "advantages": {"Decay": 0.9}})
    assert (impala.advantages.type_name, impala.advantages.decay) == ("vtrace", 0.9)
    ppo = Algorithm.from_spec({"type": "ppo", "optimizer": {"max_grad_norm": 1}})
    assert (ppo.optimizer.learning_rate.short.start, ppo.optimizer.max_grad_norm) == (1e-3, 1)
    assert (
        Algorithm.from_spec({"type": "ppo", "optimizer": {"type": "adam"}}).optimizer.max_grad_norm
        is None
    )


def test_a_field_is_described_by_the_class_that_declared_it_last():
    class Parent(graphrl.Component, type=None):
        kept: int = 1
        """The parent's.

        More."""
        changed: int = 2
        """Outdated."""
        plain: int = 3

    class Child(Parent, type=None):
        changed: int = 4
        """The child's."""

    expected = {"kept": "The parent's.\n\nMore.", "changed": "The child's."}
    assert field_descriptions(Child) == expected
