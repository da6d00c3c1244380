"""The env in new processes: what it imports, and numba's cache in an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import d2d_env

STEP = """
import d2d_env
from d2d_env.radio.sinr import simulate_links
env = d2d_env.BatchedD2DEnv(preset="paper")
env.reset(0)
print(d2d_env.__file__, env.step([range(0, 300, 30)])[4]["gain"][0], sum(simulate_links.stats.cache_hits.values()))
"""

EVERYTHING = """
import importlib, pkgutil, sys
import d2d_env
for module in pkgutil.walk_packages(d2d_env.__path__, "d2d_env."):
    importlib.import_module(module.name)
env = d2d_env.MeanActionWrapper(d2d_env.d2d_v0.parallel_env())
env.reset()
env.step(dict.fromkeys(env.agents, 0))
print(*{name.partition(".")[0] for name in sys.modules})
"""


def run_concurrently(codes, directory, **variables):
    """The words that each process prints."""
    inherited = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    options = {"cwd": directory, "env": inherited | variables, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", code], **options) for code in codes]
    try:
        outputs = [process.communicate(timeout=300)[0].split() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(codes)
    return outputs


@pytest.fixture
def install(tmp_path):
    """A copy of the package where no cache directory can be made. Permissions would not stop root, so files do."""
    package = tmp_path / "site" / "d2d_env"
    shutil.copytree(Path(d2d_env.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for init in package.rglob("__init__.py"):
        (init.parent / "__pycache__").touch()
    return package.parent


def test_the_env_imports_neither_torch_nor_ray():
    (imported,) = run_concurrently([EVERYTHING], Path(d2d_env.__file__).parents[1])
    assert "pettingzoo" in imported
    assert not {"torch", "ray", "rllib_models", "supersuit"} & set(imported)


def test_processes_that_start_together_fill_one_cache_outside_a_read_only_install(install, tmp_path):
    env = d2d_env.BatchedD2DEnv(preset="paper")
    env.reset(0)
    expected = env.step([range(0, 300, 30)])[4]["gain"][0]
    outputs = [words for count in (3, 1) for words in run_concurrently([STEP] * count, install, HOME=str(tmp_path))]
    for path, gain, _ in outputs:
        assert Path(path).is_relative_to(install.resolve())
        assert float(gain) == expected
    assert outputs[-1][2] == "1"  # The last process loaded the kernel.


def test_kernels_run_when_there_is_nowhere_to_cache_them(install):
    code = "from d2d_env.core.fastmath import exp, np; print(exp(np.float32(0)), exp.stats.cache_path)"
    assert run_concurrently([code], install, HOME=str(install / "d2d_env" / "__init__.py")) == [["1.0", "None"]]
