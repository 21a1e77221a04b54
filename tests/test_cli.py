import json
import re
import subprocess
import sys
import textwrap

import cv2
import jsonschema
import matplotlib
import pytest

from graphrl import Algorithm
from graphrl.cli import main
from graphrl.overrides import apply_override
from graphrl.spec_files import shipped_specs


def python(code, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *arguments],
        capture_output=True,
        text=True,
        **options,
    )


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_shows_progress_then_evaluates(capsys):
    arguments = [
        "--steps",
        "700",
        "--backend",
        "numpy",
        "--set",
        "warmup_steps=100",
        "--set",
        "update_every_steps=100",
    ]
    assert main(["train", "dqn_cartpole", *arguments, "--set", "updates_per_round=2"]) == 0
    printed = capsys.readouterr()
    assert "700 steps and 12 updates" in printed.out
    assert "Mean return over 20 evaluation episodes" in printed.out
    assert "step/s, return" in printed.err
    assert printed.err.count("\r") == 2  # Outside a terminal, a short run draws its start and end.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["validate", "dqn_cartpole", "--set", "optimizer.learnig_rate=1"],
            "did you mean 'learning_rate'",
        ),
        (["validate", "dqn_cartpole", "--set", "network[9].units=1"], "network: --set found no 9"),
        (["validate", "dqn_cartpole", "--set", "discount"], "KEY=VALUE"),
        (["validate", "dqn_cartpole", "--env", "Pendulum-v1"], "needs discrete actions"),
        (["validate", "dqn_cartpole", "--env", "CartPol-v1"], "did you mean 'CartPole-v1'"),
        (["validate", "dqn_cartpole", "--set", 'run.env_options={"mass": 1}'], "run.env_options"),
        (["validate", "dqn_cartpole", "--import", "no_such_module"], "no_such_module"),
        (["train", "missing.json"], "neither a file nor a shipped spec"),
        (["train", "--resume", "nowhere"], "is not a run folder"),
        (
            [
                "validate",
                "dqn_cartpole",
                "--env",
                "FrozenLake-v1",
                "--set",
                "run.env_options.map_name=5x5",
            ],
            "does not take these: '5x5'",
        ),
        (
            ["validate", "dqn_cartpole", "--set", "head[0].units=1"],
            "head: the spec lists nothing here",
        ),
        (["evaluate", "nowhere"], "there is no checkpoint in nowhere"),
        (["list", "adamm"], "did you mean 'adam'"),
    ],
)
def test_errors_take_one_line(capsys, arguments, message):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_list_shows_specs_types_and_fields(capsys):
    assert main(["list"]) == main(["list", "Adam"]) == 0
    printed = capsys.readouterr().out
    for expected in (
        "dqn_cartpole",
        "epsilon_greedy",
        "beta1 (0.9)",
        "The decay of the gradient's average.",
    ):
        assert expected in printed


def test_an_override_keeps_the_defaults_around_it():
    data = {"type": "dqn", "network": [{"type": "dense", "units": 4}]}
    for assignment in (
        "optimizer.learning_rate=.5",
        "network[0].units=8",
        "double=False",
        "value.type=qr",
    ):
        apply_override(data, assignment)
    assert (data["optimizer"]["learning_rate"], data["optimizer"]["max_grad_norm"]) == (0.5, 10)
    assert (data["network"][0]["units"], data["double"], data["value"]) == (
        8,
        False,
        {"type": "qr"},
    )


def test_a_users_component_is_named_in_json(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import graphrl\n"
        "class Halve(graphrl.Component):\n"
        "    @graphrl.graph_fn\n"
        "    def __call__(self, x): return x / 2\n"
    )
    (tmp_path / "spec.json").write_text(json.dumps({"type": "dqn", "network": [{"type": "halve"}]}))
    command = "import sys, graphrl.cli; sys.exit(graphrl.cli.main())"
    done = python(command, "validate", "spec.json", "--import", "./mine.py", "--env", "cartpole-v1")
    assert "15 parameters" in done.stdout, done.stderr


def test_numpy_training_loads_no_framework():
    done = python("""
        import sys, graphrl
        assert not {"torch", "tensorflow", "autograd"} & sys.modules.keys()
        agent = graphrl.Agent.from_spec({"type": "dqn"}, "CartPole-v1", backend="numpy")
        graphrl.train(agent, steps=520, out="run")
        assert not {"torch", "tensorflow"} & sys.modules.keys()
    """)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("module", "options", "extra"),
    [
        ("torch", ["--backend", "torch"], "torch"),
        ("Box2D", ["--env", "LunarLander-v3"], "box2d"),
        ("ale_py", ["--env", "ALE/Pong-v5"], "atari"),
    ],
)
def test_what_is_missing_is_named(module, options, extra):
    command = (
        f"import sys, graphrl.cli; sys.modules[{module!r}] = None; sys.exit(graphrl.cli.main())"
    )
    done = python(command, "train", "dqn_cartpole", *options)
    assert done.returncode == 1
    assert f'pip install ".[{extra}]"' in done.stderr
    assert "Traceback" not in done.stderr


def train(*more):
    return main(
        [
            "train",
            "dqn_cartpole",
            "--backend",
            "numpy",
            "--steps",
            "2e3",
            "--set",
            "warmup_steps=1990",
            *more,
        ]
    )


def test_runs_get_folders_of_their_own_and_are_evaluated_and_filmed(capsys):
    assert train() == train() == 0
    assert train("--out", "runs/dqn_cartpole-1") == 1
    capsys.readouterr()
    assert (
        main(
            ["evaluate", "runs/dqn_cartpole-2", "--json", "--episodes", "3", "--video", "play.mp4"]
        )
        == 0
    )
    scores = json.loads(capsys.readouterr().out)
    assert scores["mean_return"] == pytest.approx(sum(scores["returns"]) / 3)
    assert cv2.VideoCapture("play.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == scores["lengths"][0]
    assert main(["export", "runs/dqn_cartpole-2/best", "--format", "saved_model"]) == 0
    assert "takes observation: float32[1, 4]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ([], {"exploration", "memory.insert", "optimizer.step"}),
        (["--of", "act"], {"exploration", "online/network/0"}),
        (["--of", "update"], {"optimizer.step"}),
    ],
)
def test_graph_shows_components_spaces_and_parameters(tmp_path, capsys, options, shown):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert main(["graph", "dqn_cartpole", *options, "--out", "flow.svg"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"0: dense +320  float32\[B, 4\] -> float32\[B, 64\]", printed)
    assert "Concatenate" not in printed  # It only hands a vector on.
    texts = set(re.findall(r">([^<>]+)</text>", (tmp_path / "flow.svg").read_text()))
    assert texts & {"exploration", "online/network/0", "memory.insert", "optimizer.step"} == shown


def test_the_schema_accepts_all_shipped_specs_and_refuses_mistakes(capsys):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in shipped_specs().values():
        validator.validate(json.loads(path.read_text()))
    for mistake in (
        {"discount": 2},
        {"optimizer": {"learnig_rate": 1}},
        {"network": [{"type": "dense"}]},
        {"memory": {"alpha": 1}},
    ):
        assert not validator.is_valid({"type": "dqn"} | mistake)
    assert Algorithm.from_spec({"$schema": "schema.json", "type": "dqn"}).discount == 0.99
