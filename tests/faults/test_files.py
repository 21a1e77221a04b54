"""No file is destroyed, and a checkpoint is always whole."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import graphrl
from graphrl import Agent, DataError
from graphrl.cli import main
from tests.helpers import assert_same_weights, dense, make_agent

RUN = {"evaluate_every_steps": 20, "evaluation_episodes": 1}


def small(seed=0):
    return make_agent("CartPole-v1", seed=seed, network=dense(4), run=RUN)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_does_not_replace_a_saved_agent(tmp_path):
    (old := small()).save(tmp_path / "latest")
    with pytest.raises(DataError, match="does not continue"):
        graphrl.train(small(1), steps=5, out=tmp_path)
    assert_same_weights(Agent.load(tmp_path / "latest"), old)
    assert graphrl.train(Agent.load(tmp_path), steps=5, out=tmp_path).steps == 5


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("checkpoint.json", '{"format_version": 1, "epoch": 3}'),
        ("checkpoint.json", "not JSON"),
        ("checkpoint.json", '{"format_version": 9, "checksum": 0, "content": {}}'),
        ("part-00001.safetensors", "theirs"),
        ("part-00000001-2.safetensors", "theirs"),
    ],
)
def test_saving_refuses_to_replace_anothers_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=name):
        small().save(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


def test_others_can_read_a_run_as_the_umask_allows(tmp_path):
    earlier = os.umask(0o027)
    try:
        graphrl.train(small(), steps=20, out=tmp_path)
    finally:
        os.umask(earlier)
    assert {path.stat().st_mode & 0o777 for path in contents(tmp_path)} == {0o640}


def test_loading_gets_a_whole_checkpoint_while_two_processes_save(tmp_path):
    code = """if True:
        import sys, graphrl
        agent = graphrl.Agent.from_spec({"type": "dqn"}, "CartPole-v1", backend="numpy")
        graphrl.train(agent, steps=int(sys.argv[2]))
        agent.save(sys.argv[1])
        print(flush=True)
        input()
        for _ in range(60):
            agent.save(sys.argv[1])
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, n], **pipes) for n in "57"]
    try:
        for saver in savers:
            saver.stdout.readline()
        for saver in savers:
            os.write(saver.stdin.fileno(), b"\n")
        while any(saver.poll() is None for saver in savers):
            assert Agent.load(tmp_path).steps in (5, 7)
    finally:
        for saver in savers:
            saver.communicate()
    assert [saver.returncode for saver in savers] == [0, 0]
    assert Agent.load(tmp_path).steps in (5, 7)
    assert len(contents(tmp_path)) == 2


def replace_by_another_runs(best):
    graphrl.train(small(1), steps=20, out=best.parent.parent / "other")
    shutil.rmtree(best)
    shutil.copytree(best.parent.parent / "other/best", best)


@pytest.mark.parametrize(
    "touch",
    [
        lambda best: (best / "checkpoint.json").write_text("{"),
        lambda best: next(best.glob("part-*")).write_text(""),
        lambda best: small(1).save(best),
        replace_by_another_runs,
    ],
)
def test_a_run_resumes_whatever_became_of_its_best_policy(tmp_path, touch):
    graphrl.train(small(), steps=20, out=(run := tmp_path / "run"))
    touch(run / "best")
    touched = sorted(contents(run / "best").values())
    assert main(["train", "--resume", str(run), "--steps", "40"]) == 0
    assert Agent.load(run / "best").steps == 40
    assert sorted(contents(run / "best-kept-1").values()) == touched


def test_an_edit_of_a_runs_spec_is_named_and_kept(tmp_path, capsys):
    graphrl.train(small(), steps=20, out=tmp_path)
    resume = ["train", "--resume", str(tmp_path), "--steps"]
    assert main([*resume, "30"]) == 0
    assert "edited" not in capsys.readouterr().err
    edited = json.loads((tmp_path / "spec.json").read_text()) | {"batch_size": 7}
    (tmp_path / "spec.json").write_text(json.dumps(edited))
    assert main([*resume, "40"]) == 0
    assert "spec.json was edited (batch_size)" in capsys.readouterr().err
    assert json.loads((tmp_path / "spec-kept-1.json").read_text()) == edited
