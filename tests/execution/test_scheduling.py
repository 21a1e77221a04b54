"""XLA's schedule is chosen for each graph, through a variable that belongs to the user."""

import os

import pytest

pytest.importorskip("tensorflow")

from graphrl.execution.tensorflow.scheduling import compiling

CONCURRENT = "--xla_cpu_enable_concurrency_optimized_scheduler"


def test_the_user_s_flags_win_and_come_back(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", own := f"{CONCURRENT}=true")
    with compiling(is_concurrent=False):
        assert os.environ["XLA_FLAGS"].split()[-2:] == [f"{CONCURRENT}=false", own]
    assert os.environ["XLA_FLAGS"] == own


def test_a_failed_compilation_leaves_no_flags_behind(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    with pytest.raises(KeyboardInterrupt), compiling(is_concurrent=False):
        raise KeyboardInterrupt
    assert "XLA_FLAGS" not in os.environ


def test_the_name_of_a_file_of_flags_is_left_alone(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    with compiling(is_concurrent=False):
        assert os.environ["XLA_FLAGS"] == "flags.txt"
