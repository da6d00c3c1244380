"""The SuperSuit and RLlib examples, briefly, and the code in the docs. examples/run_all.sh trains all in full."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import supersuit

from d2d_env import d2d_v0

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _import_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.parametrize("example", ["sb3_supersuit.py", "rllib_stock.py"])
def test_example_outperforms_random_after_quick_run(example, tmp_path):
    command = [sys.executable, ROOT / "examples" / example, "--quick"]
    environment = os.environ | {"HOME": str(tmp_path), "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    scores = {name: float(score) for name, score in re.findall(r"(\w+): score (\S+)", result.stdout)}
    assert scores["trained"] > scores["random"] + 0.1


def test_adapter_seeds_each_env_and_reports_truncation():
    from sb3_supersuit import SeededAndTruncated

    def get_first_observations(seed):
        env.seed(seed)
        return env.reset()

    cell = supersuit.pettingzoo_env_to_vec_env_v1(d2d_v0.parallel_env(num_pairs=1, max_cycles=2))
    env = SeededAndTruncated(supersuit.concat_vec_envs_v1(cell, 2, base_class="stable_baselines3"))
    assert np.array_equal(get_first_observations(1), get_first_observations(1))
    assert not np.array_equal(*get_first_observations(1))
    truncated = [env.step(np.zeros(2, int))[3][0].get("TimeLimit.truncated") for _ in range(3)]
    assert truncated == [None, True, None]


def test_video_recorder_receives_frames_through_adapter(tmp_path, monkeypatch):
    from sb3_supersuit import SeededAndTruncated
    from stable_baselines3.common.vec_env import VecNormalize, VecVideoRecorder

    for module in "moviepy", "moviepy.video.io.ImageSequenceClip":  # The encoder, which is not installed.
        monkeypatch.setitem(sys.modules, module, movies := Mock())
    cell = supersuit.pettingzoo_env_to_vec_env_v1(d2d_v0.parallel_env("rgb_array", num_pairs=2))
    cells = VecNormalize(SeededAndTruncated(supersuit.concat_vec_envs_v1(cell, 2, base_class="stable_baselines3")))
    recorder = VecVideoRecorder(cells, tmp_path, lambda step: step == 0, video_length=1)
    recorder.reset()
    recorder.step(np.zeros(4, int))
    [[before, after]] = movies.ImageSequenceClip.call_args.args
    assert before.shape == after.shape == (520, 880, 3)
    assert not np.array_equal(before, after)


def test_full_run_below_target_fails():
    from scoring import report_score

    with pytest.raises(SystemExit, match="below the target"):
        report_score(lambda obs: np.full(obs.shape[:2], 900), quick=False)


@pytest.mark.parametrize("page", ["own-network.md", "rendering.md", "libraries.md", "policy.md"])
def test_docs_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
