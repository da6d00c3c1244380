"""A user's class as the actor's network: the commands of docs/own-actor.md, sweeps and resumption."""

import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import build_tiny_task, measure_lead, shared_ray, train_task  # noqa: F401

from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.training.run_directory import RunDirectory

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(autouse=True)
def _enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rllib_models.studies.jobs.ray_session", lambda *args: nullcontext())
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples/networks.py", "examples")


def test_documented_commands_train_a_gru():
    Path("tiny.yaml").write_text(
        "{steps: 12000, eval_episodes: 2, num_env_runners: 0, env: {num_channels: 5, num_pairs: 3, max_cycles: 20},"
        " ppo: {num_envs: 16, rollout_slots: 20, minibatch_slots: 80}}"
    )
    for command in re.findall(r"(?m)^d2d (.*)", (ROOT / "docs/own-actor.md").read_text("utf-8")):
        assert main(shlex.split(command) + ["--config=tiny.yaml"] * command.startswith("train")) == 0
    assert measure_lead("keep", load_policy("runs/gru", allow_imports=True)) > 0
    assert "cannot be counted" in Path("runs/gru/report.html").read_text("utf-8")

    options = "--from=runs/gru --allow-imports --steps=320 --set env.num_channels=7"
    assert main(f"train --out=tuned {options} ppo.lr=1e-5".split()) == 0
    assert main(f"sweep --out=swept --seeds=1 --num-env-runners=1 {options} ppo.lr=1e-5".split()) == 0
    source = RunDirectory("runs/gru").read_weights()
    for run_directory in Path("tuned"), next(Path("swept").rglob("weights.safetensors")).parent:
        tuned = RunDirectory(run_directory).read_weights()
        assert 0 < max(np.abs(tuned[name] - source[name]).max() for name in source) < 1e-3


def test_attention_learns_and_resumes_to_the_same_weights():
    task, rows = (
        build_tiny_task({"mean_field": True, "steps": 12_000, "actor.network": "examples/networks.py:Attention"}),
        [],
    )
    uninterrupted = train_task(Path("whole"), task)
    train_task(Path("parts"), task, on_row=rows.append, should_stop=lambda: len(rows) == 3)
    assert main(["train", "--resume=parts"]) == 0
    np.testing.assert_equal(RunDirectory("parts").read_weights(), uninterrupted.read_weights())
    assert measure_lead("keep", uninterrupted.load(allow_imports=True)[1]) > 0
