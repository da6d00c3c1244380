"""Resuming a directory that someone has changed, and the files that a run keeps up to date."""

import shutil
import time

import numpy as np
import pytest
from tiny_runs import build_tiny_task, parse_events, read_directory, train_task

from rllib_models.cli import main
from rllib_models.tasks.d2d import D2DTask
from rllib_models.training.metrics_log import MetricsLog, read_metrics

SMALL = {"steps": 640, "actor.kind": "mlp", "eval_episodes": 2}


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(D2DTask, "draw_figures", lambda *args: {})  # Drawing would be most of the time.
    return train_task(tmp_path / "run", build_tiny_task(SMALL)).path


def replace_bytes(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def read_events(run_directory):
    [file] = run_directory.glob("tensorboard/*")
    return [event for event in parse_events(file.read_bytes()) if event.step]


@pytest.mark.parametrize(
    ("change", "args", "message"),
    [
        (None, "--steps=320", "320 steps is already passed: the run has trained for 640"),
        (None, "--minutes=1e-9", "minutes is already passed"),
        (("config.yaml", b"steps: 640", b"steps: 320"), "", "already passed"),
        (("config.yaml", b"num_pairs: 3", b"num_pairs: 4"), "--steps=960", "env.num_pairs=4 (3 in training)"),
        (("config.yaml", b"  - 16\n", b"  - 8\n"), "--steps=960", "actor.hidden=[8, 8] ([16, 16] in training)"),
        (("checkpoint.pkl", b"numpy", b"nompy"), "--steps=960", "checkpoint.pkl is damaged"),
        (None, "--steps=960 --set env.max_cycles=9", "cannot change env.max_cycles"),
    ],
)
def test_a_refused_resume_names_the_cause_and_changes_nothing(run_directory, capsys, change, args, message):
    if change:
        replace_bytes(run_directory / change[0], *change[1:])
    before = read_directory(run_directory)
    assert main(["train", "--resume", str(run_directory), *args.split()]) == 1
    assert message in capsys.readouterr().err
    assert read_directory(run_directory) == before


@pytest.mark.parametrize(
    ("fraction", "message"), [(0.5, "is damaged"), (1, "is from step 640 and the weights from step 960")]
)
def test_truncated_or_outdated_checkpoint_is_refused(run_directory, capsys, fraction, message):
    old = (run_directory / "checkpoint.pkl").read_bytes()
    assert main(["train", "--resume", str(run_directory), "--steps=960"]) == 0
    (run_directory / "checkpoint.pkl").write_bytes(old[: int(fraction * len(old))])
    before = read_directory(run_directory)
    assert main(["train", "--resume", str(run_directory), "--steps=1280"]) == 1
    assert message in capsys.readouterr().err
    assert read_directory(run_directory) == before


def test_editing_metrics_csv_does_not_affect_a_resume(run_directory, tmp_path):
    untouched, before = (
        shutil.copytree(run_directory, tmp_path / "untouched"),
        (run_directory / "metrics.csv").read_text(),
    )
    header, *rows = (line.split(",") for line in before.splitlines())
    lines = [header, *([f"{float(cell):.2f}".replace(".", ",") for cell in row] for row in rows)]
    (run_directory / "metrics.csv").write_bytes("\r\n".join(map(";".join, lines)).encode("utf-8-sig"))
    for path in run_directory, untouched:
        assert main(["train", "--resume", str(path), "--steps=960"]) == 0
    assert (run_directory / "metrics.csv").read_text().startswith(before)
    assert (run_directory / "weights.safetensors").read_bytes() == (untouched / "weights.safetensors").read_bytes()


def test_tensorboard_events_have_wall_times_and_appear_between_checkpoints(tmp_path):
    started = time.time()

    def wait_for_event(row):
        deadline = time.monotonic() + 60
        while row["steps"] not in [event.step for event in read_events(tmp_path)]:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    train_task(tmp_path, build_tiny_task(SMALL), on_row=wait_for_event)
    assert [event.step for event in read_events(tmp_path)] == [320, 640]
    before = read_events(tmp_path)
    train_task(tmp_path, build_tiny_task(SMALL | {"steps": 960}))
    assert read_events(tmp_path)[:-1] == before
    assert all(started < event.wall_time < time.time() for event in read_events(tmp_path))


def test_a_metric_that_a_resumed_run_adds_gets_a_column(tmp_path):
    log = MetricsLog(tmp_path, {"steps": np.array([1.0]), "old": np.array([5.0]), "unix_time_s": np.array([9.0])})
    log.append_row({"steps": 2, "new": 7})
    log.commit_rows()
    log.close()
    rows = read_metrics(tmp_path)
    np.testing.assert_equal([rows["steps"], rows["old"], rows["new"]], [[1, 2], [5, np.nan], [np.nan, 7]])


def test_rows_after_the_last_checkpoint_are_dropped_from_both_files(tmp_path):
    log = MetricsLog(tmp_path, {})
    log.append_row({"steps": 1, "loss": 0.5})
    log.commit_rows()
    log.append_row({"steps": 2, "loss": 0.25})
    log.close()
    assert read_metrics(tmp_path)["loss"].tolist() == [0.5]
    [event] = read_events(tmp_path)
    assert [(value.tag, value.simple_value) for value in event.summary.value] == [("loss", 0.5)]
