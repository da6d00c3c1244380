import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rllib_models.training import cluster

ROOT = Path(__file__).parents[1]

# Before any test imports ray: loopback only, no usage reports, and a token of the tests' own.
cluster.set_ray_environment(local=True)
_TOKEN_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["RAY_AUTH_TOKEN_PATH"] = str(Path(_TOKEN_DIRECTORY.name, "token"))
Path(_TOKEN_DIRECTORY.name, "token").write_text(os.urandom(32).hex())
os.environ.pop("RAY_ADDRESS", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def ray_session():
    """A private Ray with CPUs for two runners."""
    with cluster.ray_session(None, min(2, cluster.count_usable_cores())):
        yield


@pytest.fixture
def start_d2d(tmp_path):
    """Starts the `d2d` command in its own process, in `tmp_path`. Processes that outlive the test are killed."""
    processes = []

    def start_process(*args):
        code = "import sys; from rllib_models.cli import main; sys.exit(main())"
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, args)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
