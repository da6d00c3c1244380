"""Runs as Ray Tune trials. Nodes need no shared disk: a trial trains in a copy of its directory, and sends it back."""

import logging
import math
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune

from rllib_models.tasks.base import Task
from rllib_models.training import loop
from rllib_models.training.config import build_task
from rllib_models.training.run_directory import ERROR_FILE, ORIGIN_FILE, START_FILE, RunDirectory, write_atomically

_REPORT_INTERVAL_S = 3  # A trial blocks while the driver and its loggers process a report.
_MAX_RETRIES = 2  # For a trial whose process or node is lost. One that raises is not retried.
_TRAINING_FRACTION = 0.99  # Of a trial's progress, so that it reaches 1 only after the evaluation.

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run writes its own CSV and TensorBoard files.
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer output prints a banner at every verbosity.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # Nothing is restored from Tune's own snapshots.
}

Files = dict[str, bytes]

_baseline_cache: dict[str, Any] = {}  # Shared by a process's trials: baselines can take longer than a short run.


def _read_files(directory: Path, paths: Iterable[Path]) -> Files:
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def _write_files(directory: Path, files: Files) -> None:
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, data)


def _format_error_file(cause: str, details: str) -> Files:
    # Escaped as on stderr, since an exception may quote a path that is not UTF-8.
    return {ERROR_FILE: f"{' '.join(cause.split())}\n\n{details}".encode(errors="backslashreplace")}


def _read_input_files(path: Path, interned: dict[bytes, bytes]) -> Files:
    """Read what a trial needs. Equal contents, such as a recording, are interned, so that they are sent once."""
    run = RunDirectory(path)
    paths = run.config_file, run.checkpoint_file, path / START_FILE, path / ORIGIN_FILE, *run.list_recording_files()
    return {name: interned.setdefault(data, data) for name, data in _read_files(path, paths).items()}


def _train_with_reports(task: Task, run: RunDirectory) -> None:
    """Train, and periodically report a row of metrics with any new checkpoint."""
    report_time, sent_mtime = -math.inf, None

    def report_row(row: Mapping[str, float]) -> None:
        nonlocal report_time, sent_mtime
        progress, files = loop.compute_progress(task.config, row), {}
        if time.monotonic() - report_time < _REPORT_INTERVAL_S and progress < 1:
            return
        if run.checkpoint_file.exists() and sent_mtime != (mtime := run.checkpoint_file.stat().st_mtime_ns):
            files, sent_mtime = _read_files(run.path, [run.checkpoint_file, run.weights_file]), mtime
        metrics = {name: value for name, value in row.items() if math.isfinite(value)}
        status = {"timesteps_total": int(row["steps"]), "progress": _TRAINING_FRACTION * progress}
        tune.report(metrics | status | {"files": files})
        report_time = time.monotonic()

    loop.run_training(task, run, report_row)


def _run_trial(config: Mapping, inputs: Mapping[str, Files], evaluate_run: Callable, driver_directory: str) -> None:
    with suppress(OSError):  # Another node may lack it.
        os.chdir(driver_directory)  # Paths in a config are relative to it.
    with tempfile.TemporaryDirectory(dir=tune.get_context().get_trial_dir()) as temporary_directory:
        run, metrics = RunDirectory(Path(temporary_directory, Path(config["directory"]).name)), {}
        _write_files(run.path, input_files := inputs[config["directory"]])
        try:
            task = build_task(run.read_values())
            task.baseline_cache = _baseline_cache
            _train_with_reports(task, run)
            metrics = task.get_policy_metrics(evaluate_run(task, run))
        except Exception as error:  # Raising it would make Tune retry in a new process. The loggers read "failed".
            _write_files(run.path, _format_error_file(f"{type(error).__name__}: {error}", traceback.format_exc()))
            run.evaluation_file.unlink(missing_ok=True)
        steps = run.read_trained_steps()
        # The driver may be killed between two writes, so evaluation.json, which marks a run as done, goes last.
        order = {run.checkpoint_file: -1, run.evaluation_file: 1}
        files = _read_files(run.path, sorted(run.path.rglob("[!.]*"), key=lambda path: order.get(path, 0)))
    files = {name: data for name, data in files.items() if data != input_files.get(name)}
    test_metrics = {f"test/{name}": value for name, value in metrics.items() if value is not None}
    status = {"timesteps_total": steps, "failed": int(ERROR_FILE in files), "progress": 1, "done": True}
    tune.report(test_metrics | status | {"files": files})


class _FileReceiver(tune.Callback):
    """Stores the files that trials send, and removes them from the result before the loggers get it."""

    def __init__(self, update_progress: Callable[[str, float], None]) -> None:
        self._update_progress = update_progress

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        _write_files(Path(trial.config["directory"]), result.pop("files"))
        self._update_progress(trial.config["directory"], result["progress"])

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        cause = f"its process was lost {_MAX_RETRIES + 1} times; did it run out of memory?"
        _write_files(Path(trial.config["directory"]), _format_error_file(cause, str(trial.get_error())))
        self._update_progress(trial.config["directory"], 1)


def run_trials(
    labels: Mapping[str, dict[str, Any]],
    evaluate_run: Callable,
    gpu_count: int,
    max_concurrent: int | None,
    loggers: list,
    update_progress: Callable[[str, float], None],
) -> None:
    """Train and evaluate each run directory in `labels`. `update_progress` gets a directory and its fraction done."""
    interned: dict[bytes, bytes] = {}
    inputs = {directory: _read_input_files(Path(directory), interned) for directory in labels}
    for directory in labels:
        Path(directory, ERROR_FILE).unlink(missing_ok=True)
    os.environ.update(_TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as storage_directory:
        tune.run(
            tune.with_parameters(_run_trial, inputs=inputs, evaluate_run=evaluate_run, driver_directory=os.getcwd()),
            name=Path(os.path.commonpath(map(os.path.realpath, labels))).name,
            config={
                "directory": tune.grid_search(list(labels)),
                "settings": tune.sample_from(lambda config: labels[config["directory"]]),
            },
            resources_per_trial={"cpu": 1, "gpu": gpu_count},
            max_concurrent_trials=max_concurrent,
            reuse_actors=True,  # Importing torch and RLlib takes longer than a short run.
            max_failures=_MAX_RETRIES,
            raise_on_failed_trial=False,
            trial_name_creator=lambda trial: "/".join(Path(trial.config["directory"]).parts[-2:]),
            trial_dirname_creator=lambda trial: trial.trial_id,
            callbacks=[_FileReceiver(update_progress), *loggers],
            storage_path=storage_directory,
            verbose=0,
        )
