import csv
import io
import json
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import graphrl
from graphrl.cli import main
from graphrl.experiments.naming import names_of
from graphrl.experiments.statistics import interquartile_mean, probability_of_improvement
from graphrl.overrides import parse_values

SPEC = graphrl.Algorithm.from_spec({"type": "dqn", "run": {"env": "CartPole-v1"}}).to_spec()
samples = st.lists(st.integers(-9, 9), min_size=1, max_size=12)


def write_run(folder, seed, value, env="CartPole-v1", **fields):
    """A run of 300 steps in 4 seconds, which was better on the way than at its end."""
    (folder := Path(folder)).mkdir(parents=True)
    spec = SPEC | fields | {"run": SPEC["run"] | {"seed": seed, "env": env}}
    rows = [
        {"steps": 100, "steps_per_second": 50, "episode_return": 1, "evaluation_return": 999},
        {"steps": 300, "steps_per_second": 100, "episode_return": 2},
        {"steps": 300, "evaluation_return": value},
    ]
    (folder / "spec.json").write_text(json.dumps(spec))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@given(samples, samples)
def test_the_mean_and_the_probability_are_scipys(first, second):
    assert interquartile_mean(first).iqm == pytest.approx(scipy.stats.trim_mean(first, 0.25))
    wins = scipy.stats.mannwhitneyu(first, second, method="asymptotic").statistic
    assert probability_of_improvement(first, second) == wins / (len(first) * len(second))


@pytest.mark.parametrize("count", [7, 10, 40])
def test_the_interval_is_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    expected = scipy.stats.bootstrap(
        [values],
        lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis),
        n_resamples=50_000,
        method="percentile",
        rng=1,
    ).confidence_interval
    _, low, high = interquartile_mean(values)
    assert (low, high) == pytest.approx(expected, abs=0.03 * (expected.high - expected.low))
    columns = interquartile_mean(np.stack([values, 2 * values[::-1]], axis=1))
    assert columns.high == pytest.approx([high, 2 * high])


def test_a_report_compares_final_returns_on_each_environment(capsys):
    for seed, (base, fast) in enumerate([(1, 4), (2, 5), (4, 9), (100, 3)]):
        write_run(f"sweep/base/{seed}", seed, base)
        write_run(f"sweep/steps/{seed}", seed, fast, n_step=5)
    write_run("sweep/other", 0, 1000, env="Acrobot-v1")
    write_run("sweep/base/cut", 9, 50)
    Path("sweep/base/cut/.unfinished").touch()
    assert main(["report", "sweep", "sweep/base", "--json"]) == 0
    printed = capsys.readouterr()
    assert "sweep/base/cut is not finished" in printed.err
    fast, base, other = json.loads(printed.out)
    assert fast == {
        "name": "run.env=CartPole-v1 n_step=5",
        "env": "CartPole-v1",
        "seeds": [0, 1, 2, 3],
        "returns": [4, 5, 9, 3],
        "iqm": 4.5,
        "low": 3,
        "high": 9,
        "steps": 300,
        "seconds": 4,
        "beats": {"run.env=CartPole-v1 n_step=3": 10.5 / 16},
    }
    assert (base["iqm"], other["beats"]) == (3, {})
    assert main(["report", "sweep"]) == 0
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[2].split("|")]
    assert cells[2:-1] == ["4.0, 5.0, 9.0, 3.0", "4.5", "3.0 to 9.0", "0.66", "300", "4.0"]
    assert graphrl.report("sweep/other", metric="episode_return")[0]["returns"] == [2]


def test_a_seed_counts_once_and_equal_specs_are_named_by_their_folders(capsys):
    for folder in ("scratch/0", "tuned/0", "tuned/copy"):
        write_run(folder, 0, 1)
    assert [(x["name"], x["seeds"]) for x in graphrl.report(".")] == [
        ("scratch/0", [0]),
        ("tuned/0", [0]),
    ]
    assert "copy is left out" in capsys.readouterr().err


def test_a_released_run_joins_newer_ones_of_its_setting():
    write_run("new", 0, 1)
    write_run("old", 1, 2)
    spec = json.loads(Path("old/spec.json").read_text())
    del spec["memory_on"], spec["run"]["evaluate_by_sampling"]
    Path("old/spec.json").write_text(json.dumps(spec))
    assert [result["returns"] for result in graphrl.report(["new", "old"])] == [[1, 2]]


@pytest.mark.parametrize(
    ("specs", "names"),
    [
        ([{"a": [{"b": 1}], "c": 0}, {"a": [{"b": 2}], "c": 0}], ["a[0].b=1", "a[0].b=2"]),
        (
            [{"v": {"type": "qr", "n": 8}}, {"v": {"type": "qr", "n": 9}}, {"v": {"type": "c51"}}],
            ["v.type=qr v.n=8", "v.type=qr v.n=9", "v.type=c51"],
        ),
        (
            [
                dict.fromkeys("abcd", 1) | {"type": "dqn"},
                dict.fromkeys("abcd", 2) | {"type": "ppo"},
            ],
            ["type=dqn", "type=ppo"],
        ),
        ([{"options": {}}, {"options": {"g": 5}}], ["options.g=null", "options.g=5"]),
    ],
)
def test_names(specs, names):
    assert names_of(specs) == names


@given(st.lists(st.recursive(st.integers() | st.text(), st.lists, max_leaves=4), min_size=1))
def test_a_grid_is_split_only_between_its_values(values):
    assert parse_values(",".join(map(json.dumps, values))) == values


def test_names_stay_text_in_csv_and_numbers_stay_numbers(capsys):
    for name in ("=1+1", "+a", "-a", "@a", "plain"):
        write_run(f"runs/{name}/0", 0, -2.5)
        write_run(f"runs/{name}/1", 1, -1.5)
    assert main(["report", "runs", "--csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert {row["name"] for row in rows} == {"'=1+1", "'+a", "'-a", "'@a", "plain"}
    assert {(row["iqm"], row["seed 0"]) for row in rows} == {("-2.0", "-2.5")}
    assert rows[-1]["beats =1+1"] == "0.5"


def test_a_plot_has_the_reports_names_as_plain_text(capsys):
    for seed in range(2):
        write_run(f"runs/base/{seed}", seed, 1, env="_a$x^$")
    write_run("runs/other/0", 0, 1)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert main(["plot", "runs", "--out", "curves.svg"]) == 0
    picture = Path("curves.svg").read_text()
    assert ">run.env=_a$x^$ (2 runs)<" in picture
    assert ">run.env=CartPole-v1<" in picture
    assert main(["plot", "runs", "--metric", "episode_retrun"]) == 1
    assert "did you mean 'episode_return'" in capsys.readouterr().err
