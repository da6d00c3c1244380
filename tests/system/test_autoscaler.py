"""Ray's real autoscaler, with its provider that starts nodes on this machine."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from rllib_models.algorithms.internals import disable_api_server


@pytest.fixture
def address(tmp_path, monkeypatch):
    """A head with one CPU, whose autoscaler may add a node with another."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
    from ray.cluster_utils import Cluster

    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    types = {"ray.head.default": 0, "small": 1}
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "available_node_types": {
            name: {"resources": {"CPU": 1}, "node_config": {}, "max_workers": limit} for name, limit in types.items()
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 1,
        "idle_timeout_minutes": 5,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    variables = {"RAY_FAKE_CLUSTER": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
    variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID, "RAY_NODE_TYPE_NAME": "ray.head.default"}
    with monkeypatch.context() as starting, disable_api_server():
        for name, value in (variables | {"AUTOSCALER_UPDATE_INTERVAL_S": "1"}).items():
            starting.setenv(name, value)
        head = {"num_cpus": 1, "include_dashboard": False, "gcs_server_port": port, "no_monitor": False}
        head["_system_config"] = {"enable_autoscaler_v2": False}  # Version 2 needs a file that Ray's wheel lacks.
        cluster = Cluster(True, head_node_args=head | {"autoscaling_config": str(tmp_path / "cluster.json")})
    yield cluster.address
    added = psutil.Process(cluster.head_node.all_processes["monitor"][0].process.pid).children(recursive=True)
    cluster.shutdown()
    for process in added:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_an_autoscaler_is_asked_for_cpus(address):
    code = f"""if True:
        from rllib_models.training import cluster
        cluster._CONNECT_TIMEOUT_S = 0.1  # These nodes start far sooner than a cloud's.
        with cluster.ray_session({address!r}, 2) as cpus:
            print("got", cpus)
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=False)
    assert "Asked the cluster's autoscaler for 2 CPUs" in result.stdout, result.stderr
    assert "got 2" in result.stdout, result.stderr
