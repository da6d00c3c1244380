"""The built wheel, in a new virtual environment outside the checkout, and the lock file."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).parents[2]

STEP = """
import importlib.util, d2d_env
env = d2d_env.d2d_v0.parallel_env()
env.reset(seed=0)
assert len(env.step(dict.fromkeys(env.agents, 0))[0]) == 10
assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("ray")
"""


def test_the_base_install_steps_the_env_and_the_wheel_trains(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run_command(*command, status=0):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    run_command("uv", "build", "--out-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    run_command("uv", "export", "--project", ROOT, "--frozen", "--no-emit-project", "--no-hashes", "-o", "locked.txt")
    run_command("uv", "venv", "--python", sys.executable, "base")
    run_command("uv", "pip", "install", "--python", "base", "--constraint", "locked.txt", wheel)
    run_command(tmp_path / "base/bin/python", "-c", STEP)
    assert 'pip install ".[train]"' in run_command(tmp_path / "base/bin/d2d", "train", status=1)

    # This interpreter supplies the train extra. The wheel's packages come first on its path.
    [site_packages] = tmp_path.glob("base/lib/*/site-packages")
    environment["PYTHONPATH"] = str(site_packages)
    flags = "--config", "short", "--actor", "mlp", "--steps", "1", "--set", "eval_episodes=2"
    assert "keep-mean-action" in run_command(sys.executable, tmp_path / "base/bin/d2d", "train", *flags)
    assert (tmp_path / "runs/ppo-1/report.html").exists()
    code = "import rllib_models; rllib_models.load_policy('builtin:general'); print(rllib_models.__file__)"
    assert str(site_packages) in run_command(sys.executable, "-c", code)


def test_the_lock_file_names_no_mirror():
    packages = tomllib.loads((ROOT / "uv.lock").read_text("utf-8"))["package"]
    urls = [package["source"]["registry"] for package in packages if package["name"] != "d2d-env"]
    urls += [wheel["url"] for package in packages for wheel in package.get("wheels", ())]
    assert {urlsplit(url).hostname for url in urls} == {"pypi.org", "files.pythonhosted.org"}
