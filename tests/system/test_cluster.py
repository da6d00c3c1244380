"""A real cluster of two nodes on loopback, reached through `--address` from another directory."""

import json
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from tiny_runs import build_tiny_task, measure_lead_over_random, wait_for_rows

from rllib_models import load_policy
from rllib_models.algorithms.internals import disable_api_server
from rllib_models.training.config import serialize_config
from rllib_models.training.metrics_log import read_metrics


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_timeout_ms": 3000}
    with disable_api_server():
        cluster = Cluster(
            True, head_node_args={"num_cpus": 1, "include_dashboard": False, "_system_config": health_checks}
        )
    cluster.add_node(num_cpus=1)
    yield cluster
    cluster.shutdown()


@pytest.fixture
def start_training(cluster, tmp_path, start_d2d):
    def start_process(changes, *args):
        (tmp_path / "tiny.yaml").write_bytes(
            serialize_config(build_tiny_task({"num_env_runners": None} | changes).config)
        )
        return start_d2d("train", "--config", "tiny.yaml", "--out", "run", "--address", cluster.address, *args)

    return start_process


def wait_for_exit(process, status=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output
    assert "object store" not in output
    return output


def test_both_nodes_sample_with_the_users_files_and_the_policy_learns(start_training, tmp_path, monkeypatch):
    rows = [f"cu,{n},{60 * n + 50},0\ntx,{n},0,{70 * n + 280}\nrx,{n},15,{70 * n + 280}" for n in range(3)]
    (tmp_path / "cell.csv").write_text("\n".join(["role,id,x_m,y_m\nbs,0,0,0", *rows]))
    (tmp_path / "own_reward.py").write_text("def reward(slot, scenario): return slot.contribution - slot.collision")
    (tmp_path / "own_loss.py").write_text("import numpy as np\ndef loss(d): return 28 + 40 * np.log10(d)")
    shutil.copy(Path(__file__).parents[2] / "examples/networks.py", tmp_path)
    plugins = "env.positions=cell.csv", "env.reward=own_reward:reward", "env.d2d_pathloss=own_loss.py:loss"
    plugins += "actor.network=networks.py:GRU", "actor.event_driven=false"
    wait_for_exit(start_training({"steps": 48_000, "mean_field": True, "env.num_channels": 3}, "--set", *plugins))
    assert set(read_metrics(tmp_path / "run")["nodes"]) == {2}
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert measure_lead_over_random(load_policy("run", allow_imports=True)) > 0.3


def test_dqn_trains_on_the_cluster(cluster, start_d2d, tmp_path):
    short = "eval_episodes=1", "evaluation.baselines=[]", "evaluation.true_duration_s=25"
    wait_for_exit(
        start_d2d("train", "--algo=dqn", "--steps=2000", "--address", cluster.address, "--out=run", "--set", *short)
    )
    assert read_metrics(tmp_path / "run")["loss"][-1] > 0


def test_reproduce_runs_on_the_cluster_and_skips_finished_runs(cluster, start_d2d, tmp_path):
    args = "reproduce", "--seeds=2", "--experiments=fig3", "--out=all", "--address", cluster.address, "--set"
    small = "steps=100", "eval_episodes=1", "env.num_channels=4", "env.num_pairs=2"
    assert "S-MFPPO" in wait_for_exit(start_d2d(*args, *small))
    files = sorted(tmp_path.glob("all/trials/fig3/*/*/evaluation.json"))
    assert len(files) == 12
    deleted, times = json.loads(files[0].read_text()), [file.stat().st_mtime_ns for file in files[1:]]
    assert deleted["curves"]["steps"] == [25, 50, 75, 100]
    shutil.rmtree(files[0].parent)
    wait_for_exit(start_d2d(*args, *small))
    assert json.loads(files[0].read_text())["curves"] == deleted["curves"]
    assert [file.stat().st_mtime_ns for file in files[1:]] == times
    assert all((tmp_path / "all" / name).stat().st_size for name in ("fig3.png", "curves.csv", "claims.csv"))
    assert "other settings" in wait_for_exit(start_d2d(*args, *small, "ppo.gamma=0"), 1)


def test_more_runners_than_free_cpus_are_refused(start_training):
    assert "the cluster has 2 free" in wait_for_exit(start_training({"num_env_runners": 3}), 1)


def test_training_survives_the_loss_of_a_runner_and_of_its_node(cluster, start_training, tmp_path):
    run_directory, [node] = tmp_path / "run", cluster.worker_nodes
    process = start_training({"algo": "ac", "steps": 10**9})
    rows = wait_for_rows(run_directory, 3, process, lambda row: row["nodes"] == 2)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    [runner] = [child for child in raylet.children(recursive=True) if "BatchedWorker" in " ".join(child.cmdline())]
    runner.kill()
    rows = wait_for_rows(run_directory, rows + 1, process, lambda row: row["runners"] == 1)
    rows = wait_for_rows(run_directory, rows + 1, process, lambda row: row["runners"] == 2)
    cluster.remove_node(node)
    rows = wait_for_rows(run_directory, rows + 1, process, lambda row: row["nodes"] == 1)
    wait_for_rows(run_directory, rows + 5, process)
    process.send_signal(signal.SIGTERM)
    wait_for_exit(process, 128 + signal.SIGTERM)
