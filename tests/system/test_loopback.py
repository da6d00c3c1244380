"""A private Ray contacts nothing beyond loopback, and a run in one process starts no Ray at all."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TINY = "--actor=mlp", "--steps=1", "--set", "env.num_pairs=2", "env.num_channels=2", "eval_episodes=1"


@pytest.fixture
def run_guarded(tmp_path):
    """Runs Python with every process under the network guard. Returns the guard's log."""

    def run_python(*arguments):
        log = tmp_path / "network.log"
        paths = os.pathsep.join(map(str, [ROOT / "tests/support/network_guard", ROOT]))
        variables = {"PYTHONPATH": paths, "NETWORK_GUARD_LOG": str(log), "HOME": str(tmp_path)}
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=os.environ | variables, check=True)
        return log.read_text()

    return run_python


def test_the_guard_refuses_a_remote_host(run_guarded):
    # The event is raised by hand, so no socket is opened even if the guard is broken.
    code = "import contextlib, sys\nwith contextlib.suppress(OSError): sys.audit('socket.getaddrinfo', 'host.invalid')"
    assert "\nrefused host.invalid" in run_guarded("-c", code)


def test_a_private_ray_contacts_only_loopback(run_guarded):
    log = run_guarded(ROOT / "train_rllib.py", "--num-env-runners=1", *TINY)
    assert "default_worker.py" in log
    assert "\nrefused" not in log
    assert "dashboard.py" not in log
    interpreters = {line.split()[1] for line in log.splitlines()}
    assert not any("runtime_resources" in path for path in interpreters)  # No new environment, also under `uv run`.


def test_a_run_in_one_process_starts_no_ray_service(run_guarded):
    log = run_guarded(ROOT / "train_rllib.py", "--num-env-runners=0", *TINY)
    assert "train_rllib.py" in log
    assert f"{os.sep}ray{os.sep}" not in log
    assert "\nrefused" not in log
