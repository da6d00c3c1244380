"""The real command, interrupted in every way. `make kill-test` raises the number of kills."""

import os
import pickle
import random
import resource
import signal
import socket
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from tiny_runs import TINY, build_tiny_task, train_task, wait_for_rows

from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.training import RunError
from rllib_models.training.config import serialize_config
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.run_directory import RunDirectory

SLOTS = TINY["ppo"]["num_envs"] * TINY["ppo"]["rollout_slots"]


def write_config(tmp_path, changes):
    (tmp_path / "tiny.yaml").write_bytes(serialize_config(build_tiny_task(changes).config))
    return "--config", "tiny.yaml", "--out", "run"


def assert_contiguous_rows(run_directory):
    steps = read_metrics(run_directory)["steps"]
    assert steps.tolist() == list(range(SLOTS, SLOTS * len(steps) + 1, SLOTS))
    return len(steps)


def get_children(process):
    return psutil.Process(process.pid).children(recursive=True)


def get_process_names(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield process.name()


def find_surviving_processes(processes, timeout_s=20):
    alive = psutil.wait_procs(processes, timeout=timeout_s)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_private_ray_listens_on_loopback_and_stops_cleanly_on_signals(tmp_path, start_d2d, monkeypatch, capsys):
    run_directory = tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as other_cluster:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{other_cluster.getsockname()[1]}")
        monkeypatch.setenv("HOME", str(tmp_path))
        for name in "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "RAY_AUTH_TOKEN_PATH":
            monkeypatch.delenv(name)
        process = start_d2d("train", *write_config(tmp_path, {"steps": 10**9, "num_env_runners": 1}))
        wait_for_rows(run_directory, 3, process)
        other_cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_cluster.accept()

    processes = [driver := psutil.Process(process.pid), *driver.children(recursive=True)]
    listening = [c.laddr.ip for other in processes for c in other.net_connections() if c.status == psutil.CONN_LISTEN]
    assert len(listening) >= 3
    assert set(listening) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert processes[1].environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert (tmp_path / ".ray/auth_token").exists()
    assert not (tmp_path / "ray_results").exists()
    assert main(["train", "--resume", str(run_directory)]) == 1
    assert "another process" in capsys.readouterr().err

    for number in signal.SIGTERM, signal.SIGINT:
        process.send_signal(number)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 128 + number, output
        assert "--resume run" in output
        assert "Traceback" not in output
        rows = assert_contiguous_rows(run_directory)
        assert len(RunDirectory(run_directory).read_checkpoint()["metrics"]["steps"]) == rows
        assert not find_surviving_processes(processes)
        if number == signal.SIGTERM:
            process = start_d2d("train", "--resume", "run", "--num-env-runners", 0)
            wait_for_rows(run_directory, rows + 3, process)
            processes = get_children(process)


def test_signal_during_ray_start_leaves_a_reusable_directory_and_a_closed_pipe_is_ignored(tmp_path, start_d2d):
    args = "train", *write_config(tmp_path, {"steps": 2 * SLOTS, "actor.kind": "mlp", "eval_episodes": 2})
    for number in signal.SIGTERM, signal.SIGINT:
        process = start_d2d(*args, "--num-env-runners=1")
        while "gcs_server" not in get_process_names(get_children(process)):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        processes = get_children(process)
        process.send_signal(number)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 128 + number, output
        assert output.splitlines()[-1] == "Stopped before the first step"
        assert not find_surviving_processes(processes)

    process = start_d2d(*args)
    assert process.stdout.readline() == "Training in run\n"
    process.stdout.close()  # As `| head -1` does.
    assert process.wait(120) == 0
    assert assert_contiguous_rows(tmp_path / "run") == 2
    assert (tmp_path / "run/report.html").exists()


def test_a_run_resumes_after_sigkills(tmp_path, start_d2d):
    run_directory, rng, interval_s = tmp_path / "run", random.Random(0), 0.3
    kills, in_checkpoints = int(os.environ.get("D2D_KILLS", "3")), 0
    args, rows = write_config(tmp_path, {"algo": "ac", "steps": 10**9, "checkpoint_s": interval_s}), 0
    orphans, partial, max_saved_count = [], run_directory / ".checkpoint.pkl.partial", 0
    for kill in range(kills):
        process = start_d2d("train", *args)
        if kill % 5 == 4:  # While it starts.
            time.sleep(rng.uniform(0.5, 6))
        else:
            rows = wait_for_rows(run_directory, rows + 2, process)
            due_s = read_metrics(run_directory)["elapsed_s"][rows - 1] + interval_s
            rows = wait_for_rows(run_directory, rows, process, lambda row, due_s=due_s: row["elapsed_s"] > due_s)
            wait_for_rows(run_directory, rows + 1, process)
            time.sleep(rng.uniform(0, 1))
        orphans += get_children(process)
        while kill % 5 in (1, 3):  # Freeze it while it writes a checkpoint.
            assert process.poll() is None
            if partial.exists():
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                if partial.exists():
                    in_checkpoints += 1
                    break
                process.send_signal(signal.SIGCONT)
        process.kill()
        process.wait()
        rows, args = assert_contiguous_rows(run_directory), ("--resume", "run")
        checkpoint, elapsed_s = RunDirectory(run_directory).read_checkpoint(), read_metrics(run_directory)["elapsed_s"]
        # A checkpoint is due at the first row that comes an interval after the last one was written, and that is before
        # the first unsaved row. So only the newest row can be unsaved and later than that.
        saved = len(checkpoint["metrics"]["steps"]) if checkpoint else 0
        assert (elapsed_s[saved:-1] <= elapsed_s[min(saved, rows - 1)] + interval_s).all()
        assert saved >= max_saved_count
        if kill % 5 != 4:  # It ran for more than an interval, so it has saved something new.
            assert saved > max_saved_count
            assert checkpoint["metrics"]["steps"].tolist() == read_metrics(run_directory)["steps"][:saved].tolist()
        max_saved_count = saved

    process = start_d2d("train", *args, "--steps", (rows + 2) * SLOTS)
    assert process.wait(120) == 0, process.stdout.read()
    assert assert_contiguous_rows(run_directory) == rows + 2
    assert in_checkpoints
    assert not find_surviving_processes(orphans, 120)  # Two of Ray's agents wait a minute for their dead parent.
    assert (run_directory / "report.html").exists()
    print(f"{kills} kills, {in_checkpoints} inside a checkpoint; {rows + 2} rows, none repeated or missing")


def test_a_full_disk_stops_the_run_and_keeps_the_checkpoint(tmp_path, start_d2d):
    run_directory = tmp_path / "run"
    process = start_d2d("train", *write_config(tmp_path, {"algo": "ac", "steps": 10**9, "checkpoint_s": 0}))
    wait_for_rows(run_directory, 2, process)
    # The replay buffer makes every checkpoint larger than the last, so one of them meets this limit halfway.
    psutil.Process(process.pid).rlimit(
        resource.RLIMIT_FSIZE, ((run_directory / "checkpoint.pkl").stat().st_size * 3,) * 2
    )
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert output.splitlines()[-1].endswith("checkpoint.pkl: File too large")
    assert "Traceback" not in output
    assert pickle.loads((run_directory / "checkpoint.pkl").read_bytes())["row"][
        "steps"
    ] == SLOTS * assert_contiguous_rows(run_directory)
    assert not list(run_directory.glob(".*.partial"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("algo", ["ppo", "ac"])
def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(tmp_path, algo):
    good = train_task(tmp_path, build_tiny_task({"algo": algo, "steps": 2 * SLOTS})).read_weights()
    with pytest.raises(RunError, match="the loss is not finite at step 960"):
        train_task(
            tmp_path, build_tiny_task({"algo": algo, "steps": 10**6, "checkpoint_s": 0, f"{algo}.reward_scale": 1e36})
        )
    assert all(np.array_equal(good[name], values) for name, values in load_policy(tmp_path).actor.state_dict().items())
    assert assert_contiguous_rows(tmp_path) == 2


@pytest.mark.usefixtures("ray_session")
def test_sampling_timeout_fails_the_run(tmp_path):
    with pytest.raises(RunError, match=r"no env runner delivered.*nothing was trained"):
        train_task(
            tmp_path, build_tiny_task({"num_env_runners": 1, "sample_timeout_s": 0.001, "ppo.rollout_slots": 2000})
        )


@pytest.mark.parametrize(("listens", "message"), [(False, "cannot reach a Ray cluster"), (True, "is not a Ray head")])
def test_an_address_without_ray_is_refused(tmp_path, capsys, listens, message):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        assert main(["train", "--address", f"127.0.0.1:{server.getsockname()[1]}", "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
