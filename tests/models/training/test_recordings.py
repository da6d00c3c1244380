"""A run directory stores a copy of its tracks or gains."""

import shutil
from pathlib import Path

import pytest
from env_cases import GRID
from untrained import make_task_and_weights, make_untrained_run

from d2d_env import Scenario
from rllib_models import load_policy
from rllib_models.training.config import build_task, read_with_changes
from rllib_models.training.run_directory import RunDirectory


@pytest.fixture(params=["tracks", "sumo", "gains"])
def case(request, tmp_path, monkeypatch):
    """A scenario's settings, whose file is in the working directory."""
    monkeypatch.chdir(tmp_path)
    files = {
        key: shutil.copy(value, value.name) for key, value in GRID[request.param].items() if isinstance(value, Path)
    }
    return GRID[request.param] | files


def test_moved_run_loads_without_the_original_file_or_config(case):
    scenario = Scenario.parse(case)
    make_untrained_run(Path("run"), case, kind="mlp")
    scenario.recording.path.write_text("changed")
    run = Path("run").rename("moved")
    assert f": {scenario.recording.name}\n" in (run / "config.yaml").read_text()
    assert build_task(read_with_changes(run / "config.yaml", {"env.max_cycles": 3})).config.env == scenario.replace(
        max_cycles=3
    )
    assert load_policy(run).scenario == scenario
    (run / "config.yaml").unlink()
    assert load_policy(run).scenario == scenario


def test_untrained_run_leaves_no_copy(case):
    Path("run").mkdir()
    directory = RunDirectory("run")
    directory.write_config(make_task_and_weights(case, kind="mlp")[0].config)
    assert len(directory.list_recording_files()) == 1
    directory.clear_if_untrained()
    assert not list(directory.path.iterdir())


def test_changed_or_deleted_copy_is_named_in_the_error(tmp_path):
    (stored_copy,) = RunDirectory(
        make_untrained_run(tmp_path / "run", GRID["tracks"], kind="mlp")
    ).list_recording_files()
    stored_copy.write_bytes(Scenario.parse(GRID["sumo"]).tracks.to_npz())
    with pytest.raises(ValueError, match=f"{stored_copy.name}.*it was changed"):
        load_policy(stored_copy.parent)
    stored_copy.unlink()
    with pytest.raises(ValueError, match=f"{stored_copy.name}.*No such file"):
        load_policy(stored_copy.parent)
