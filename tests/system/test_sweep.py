"""A sweep on Ray Tune: killed, resumed, and with runs that fail."""

import csv
import ipaddress
import sqlite3
import struct
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
from tiny_runs import build_tiny_task, measure_lead_over_random

from rllib_models import load_policy
from rllib_models.training.config import serialize_config
from rllib_models.training.metrics_log import read_metrics

# Training has 16 cells, and the checks before it have 2.
REWARDS = """
import os, time
from pathlib import Path

call_count = 0

def raise_error(slot, scenario):
    if len(slot.rate) == 16:
        raise ValueError("=no reward today")
    return slot.rate

def block(slot, scenario):
    global call_count
    call_count += len(slot.rate) == 16
    if call_count == 30 and Path("block").exists():  # In the second iteration.
        time.sleep(3)
    if call_count == 50 and Path("block").exists():  # In the third, once the second has been sent.
        Path("blocked").touch()
        time.sleep(600)
    return slot.contribution - slot.collision
"""


def write_config(directory, changes):
    (directory / "tiny.yaml").write_bytes(
        serialize_config(build_tiny_task({"actor.kind": "mlp", "eval_episodes": 2} | changes).config)
    )


def iterate_listening_ips(processes):
    for process in processes:
        with suppress(psutil.Error):
            yield from (conn.laddr.ip for conn in process.net_connections() if conn.status == psutil.CONN_LISTEN)


def test_killed_sweep_resumes_and_failed_run_does_not_affect_others(tmp_path, start_d2d):
    write_config(tmp_path, {"steps": 6400, "checkpoint_s": 0})
    (tmp_path / "own.py").write_text(REWARDS)
    (tmp_path / "block").touch()
    varied = "--vary=env.reward=own.py:raise_error,marginal,own.py:block"
    process = start_d2d("sweep", "--config=tiny.yaml", varied, "--seeds=1", "--num-env-runners=1", "--out=out")
    while not (tmp_path / "blocked").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    process_tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in iterate_listening_ips(process_tree)]
    for member in process_tree:
        with suppress(psutil.Error):
            member.kill()
    assert addresses
    assert all(address.is_loopback for address in addresses)
    psutil.wait_procs(process_tree, 10)
    [done], [blocked] = tmp_path.glob("out/runs/*/*/evaluation.json"), tmp_path.glob("out/runs/*block*/*")
    finished_at, killed_at = done.stat().st_mtime_ns, time.time()

    (tmp_path / "block").unlink()
    process = start_d2d("sweep", "--resume=out", "--num-env-runners=1")
    output = process.communicate(timeout=240)[0]
    assert (process.returncode, "Traceback" in output) == (1, False), output
    assert "ValueError: =no reward today" in output
    assert done.stat().st_mtime_ns == finished_at
    metrics = read_metrics(blocked)
    assert metrics["unix_time_s"][0] < killed_at < metrics["unix_time_s"][-1]
    assert np.array_equal(metrics["steps"], read_metrics(done.parent)["steps"])
    with (tmp_path / "out/results.csv").open() as file:
        assert [(bool(row["error"]), bool(row["score"])) for row in csv.DictReader(file)] == [(1, 0), (0, 1), (0, 1)]
    assert measure_lead_over_random(load_policy(done.parent)) > 0.3


def read_wandb_run(path):
    """Return the name, the logged keys and the exit code in an offline run's transaction log."""
    from wandb.proto.wandb_internal_pb2 import Record

    # LevelDB's log format after a 7-byte header. A file below 32 KiB has one block, so no record is fragmented.
    data, offset, records = path.read_bytes(), 7, []
    assert len(data) < 2**15
    while offset < len(data):
        _checksum, length, _type = struct.unpack_from("<IHB", data, offset)
        records.append(Record.FromString(data[offset + 7 : offset + 7 + length]))
        offset += 7 + length
    [name] = {record.run.display_name for record in records if record.HasField("run")}
    [exit_code] = [record.exit.exit_code for record in records if record.HasField("exit")]
    keys = {item.key or "/".join(item.nested_key) for record in records for item in record.history.item}
    return name, keys, exit_code


def test_mlflow_and_wandb_record_finished_and_failed_runs(tmp_path, start_d2d, monkeypatch):
    directories = {f"WANDB_{name}_DIR": str(tmp_path / "wandb") for name in ("CACHE", "CONFIG", "DATA")}
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (directories | offline).items():
        monkeypatch.setenv(name, value)
    write_config(tmp_path, {"steps": 640})
    (tmp_path / "own.py").write_text(REWARDS)
    arguments = "--config=tiny.yaml --vary=env.reward=own.py:raise_error,marginal --seeds=1 --num-env-runners=1"
    process = start_d2d("sweep", *arguments.split(), "--out=out", "--mlflow", "--wandb=d2d")
    output = process.communicate(timeout=400)[0]
    assert (process.returncode, "1 failed" in output) == (1, True), output
    with (tmp_path / "out/results.csv").open() as file:
        _, row = csv.DictReader(file)
    with closing(sqlite3.connect(tmp_path / "out/mlflow.db")) as database:
        scores = database.execute("select value, step from metrics where key = 'test/score'").fetchall()
        query = "select value, status from params join runs using (run_uuid) where key = 'settings/env.reward'"
        assert dict(database.execute(query)) == {"own.py:raise_error": "FAILED", "marginal": "FINISHED"}
    assert scores == [(pytest.approx(float(row["score"]), 1e-5), 640)]
    runs = map(read_wandb_run, tmp_path.glob("out/wandb/offline-run-*/*.wandb"))
    assert sorted(("raise_error" in name, "test/score" in keys, code) for name, keys, code in runs) == [
        (False, True, 0),
        (True, False, 1),
    ]
