import pytest


@pytest.fixture(autouse=True)
def _in_scratch_folder_without_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("graphrl.experiments.scheduler.connected")
