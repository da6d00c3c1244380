"""The commands and the code of docs/tutorial.md and docs/studies.md, in order, on a tiny cell."""

import csv
import json
import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import measure_lead_over_random, shared_ray  # noqa: F401

from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.training.run_directory import RunDirectory

DOCS = Path(__file__).parents[2] / "docs"

CELL = "env.num_channels=5 env.num_pairs=3 env.num_power_levels=4 env.max_cycles=10"
SHORT = "--steps 4800 --set eval_episodes=2 ppo.num_envs=16 ppo.rollout_slots=10 ppo.minibatch_slots=80"


def shrink_command(arguments):
    if arguments[0] == "evaluate":
        return [*arguments, "--episodes=2"]
    if "--from" in arguments:
        return [*arguments, "--steps=160", "--set", "ppo.lr=1e-5"]
    return [*arguments, "--actor=mlp", *SHORT.split(), *CELL.split(), *["--steps=160"] * (arguments[0] == "sweep")]


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("shared_ray")
def test_documented_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rllib_models.studies.jobs.ray_session", lambda *args: nullcontext())
    text = "".join((DOCS / page).read_text("utf-8") for page in ("tutorial.md", "studies.md"))
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        for command in re.findall(r"(?m)^d2d (.*)", block):
            assert main(shrink_command(shlex.split(command))) == 0, command

    rates = {
        (row["contender"], row["env.num_pairs"]): row["d2d_rate"] for row in read_rows("figures/pairs/results.csv")
    }
    assert float(rates["optimum", "5"]) > float(rates["mean-field", "5"]) > float(rates["random", "5"])
    pdf = Path("figures/pairs/d2d_rate.pdf").read_bytes()
    assert (pdf[:4], b"/Type3" in pdf) == (b"%PDF", False)
    assert [row["seeds"] for row in read_rows("runs/lr/summary.csv")] == ["2"] * 3
    assert len({row["gain"] for row in read_rows("runs/lr/results.csv")}) > 1

    # Fine-tuning began at the weights of its source, and resumes without that directory.
    source, tuned = (RunDirectory(f"runs/{name}").read_weights() for name in ("mean-field", "site"))
    assert 0 < max(np.abs(tuned[name] - source[name]).max() for name in source) < 1e-3
    assert measure_lead_over_random(load_policy("runs/site")) > 0.2
    assert json.loads(Path("runs/site/origin.json").read_text())["run"] == "runs/mean-field"
    shutil.rmtree("runs/mean-field")
    for name in "checkpoint.pkl", "weights.safetensors", "evaluation.json", "report.html":  # As after an early kill.
        Path("runs/site", name).unlink()
    assert main(["train", "--resume=runs/site"]) == 0
    assert all(np.array_equal(values, tuned[name]) for name, values in RunDirectory("runs/site").read_weights().items())
    assert "from the weights of runs/mean-field" in Path("runs/site/report.html").read_text("utf-8")
