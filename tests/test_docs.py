"""The examples, and the code and specs in the docs, run as they stand."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import graphrl
from graphrl.spec_files import shipped_specs
from tests.helpers import assert_same_weights

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# agents/test_teams.py runs the matrix game, and checks what it prints.
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples" / "matrix_game.py"})


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def run(script, folder):
    paths = filter(None, [str(ROOT / "tests" / "mocks"), os.environ.get("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_code_in_the_docs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "json")], ids=lambda p: p.name)
def test_specs_in_the_docs(page):
    for text in blocks(page, "json"):
        assert graphrl.Component.from_spec(json.loads(text)).to_spec()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_example(script, tmp_path):
    run(script, tmp_path)


def test_the_ddpg_example_learns_alike_on_every_backend():
    ddpg = runpy.run_path(str(ROOT / "examples" / "ddpg.py"))["DDPG"]
    spec = ddpg(units=16, n_step=3, warmup_steps=40, optimizer={"type": "sgd"})
    agents = [
        graphrl.Agent.from_spec(spec, "Pendulum-v1", backend=backend)
        for backend in graphrl.installed_backends()
    ]
    for agent in agents:
        assert graphrl.train(agent, steps=80).updates == 10
        assert_same_weights(agents[0], agent, 1e-4)


def test_the_reference_is_up_to_date():
    page = subprocess.check_output(
        [sys.executable, "-m", "graphrl", "list", "--markdown"], text=True
    )
    assert page == (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")


def test_every_shipped_spec_is_in_the_results():
    results = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert [name for name in shipped_specs() if f"`{name}`" not in results] == []
