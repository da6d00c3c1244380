"""Run directories as each released format stored them. Never regenerate one: add a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_runs import read_directory, shared_ray  # noqa: F401

from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.run_directory import RunDirectory

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"1-dqn": ["evaluation.baselines=[]", "evaluation.true_duration_s=25"]}

for_each_stored_run = pytest.mark.parametrize("name", ["1-ppo", "1-ac", "1-dqn", "2-ppo", "3-ppo", "4-ppo"])


def copy_stored_run(name, tmp_path, file="config.yaml", edit=lambda text: text):
    run = shutil.copytree(STORED / name, tmp_path / name)
    (run / file).write_bytes(edit((run / file).read_text()).encode())
    return run


def extend_run(run):
    steps = int(read_metrics(STORED / run.name)["steps"][-1]) + 1
    return main(
        ["train", "--resume", str(run), f"--steps={steps}", "--set", "eval_episodes=2", *QUICK.get(run.name, [])]
    )


@for_each_stored_run
def test_stored_policy_reproduces_its_recorded_actions(name):
    policy, decisions = load_policy(STORED / name), json.loads((STORED / name / "decisions.json").read_text())
    if name != "1-dqn":
        policy = policy.on(policy.scenario)
    policy.greedy = True
    assert [policy(obs) for obs, _ in decisions] == [actions for _, actions in decisions]


def test_features_match_those_of_the_stored_weights():
    """If this fails, a formula has changed. Give the new feature a new name, or add a format."""
    actor, filter_state = load_policy(STORED / "3-ppo").actor, None
    decisions, stored = (
        json.loads((STORED / "3-ppo" / name).read_text()) for name in ("decisions.json", "features.json")
    )
    for obs, _ in decisions:
        features, filter_state, _ = actor.perceive(torch.tensor(list(obs.values())), filter_state)
    np.testing.assert_allclose(features[0], list(stored.values()), atol=2e-3)


@for_each_stored_run
def test_stored_run_evaluates_without_modification(name, capsys):
    before = read_directory(STORED / name)
    assert main(["evaluate", str(STORED / name), "--episodes=1"]) == 0
    assert ("bisection" if name == "1-dqn" else "keep-mean-action") in capsys.readouterr().out
    assert read_directory(STORED / name) == before


@for_each_stored_run
def test_a_stored_run_resumes(name, tmp_path, capsys):
    run, before = copy_stored_run(name, tmp_path), read_metrics(STORED / name)
    assert extend_run(run) == 0
    actors = {"1-ac": "MLP (flat, per pair)", "2-ppo": "population-coded", "3-ppo": "event-driven", "1-ppo": ""}
    assert name not in actors or f"Actor: {actors[name]}" in capsys.readouterr().out
    after = read_metrics(run)
    assert after["steps"].tolist() == [*before["steps"], before["steps"][-1] + before["steps"][0]]
    assert all(np.array_equal(after[key][:-1], values, equal_nan=True) for key, values in before.items())
    for key in {"1-ac": ["policy_loss"], "1-dqn": []}.get(name, ["policy_loss", "approx_kl", "clipfrac"]):
        assert np.isfinite(after[key]).tolist() == [name == "4-ppo"] * len(before["steps"]) + [True]
    assert "format_version: 4" in (run / "report.html").read_text("utf-8")
    assert (run / "weights.safetensors").read_bytes() != (STORED / name / "weights.safetensors").read_bytes()
    assert main(["train", "--resume", str(run), "--steps=1"]) == 1


def test_a_stored_run_keeps_a_carrier_that_the_default_model_now_refuses(tmp_path):
    run = copy_stored_run("1-ac", tmp_path, edit=lambda text: text.replace("carrier_ghz: 2.0", "carrier_ghz: 5.9"))
    for command in lambda: main(["evaluate", str(run), "--episodes=2"]), lambda: extend_run(run):
        assert command() == 0
        scenario = load_policy(run).scenario
        assert scenario.carrier_ghz == 5.9
        assert scenario.bs_pathloss == scenario.d2d_pathloss == {"model": "default", "extrapolate": True}


@pytest.mark.parametrize("edit", [lambda text: "\ufeff" + text.replace("\n", "\r\n"), None], ids=["excel", "deleted"])
def test_a_stored_run_resumes_with_other_line_ends_or_no_metrics(tmp_path, edit):
    run = copy_stored_run("1-ac", tmp_path, "metrics.csv", edit or str)
    if not edit:
        (run / "metrics.csv").unlink()
    assert extend_run(run) == 0
    assert read_metrics(run)["steps"].tolist() == [320, 640, 960][0 if edit else 1 :]


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("1-ac", "metrics.csv", ",", ";", "did a spreadsheet save it?"),
        ("1-ac", "metrics.csv", "\n640,", "\n100,", "did a spreadsheet save it?"),
        ("1-ac", "config.yaml", "  - 8\n  spiking", "  - 9\n  spiking", "do not fit"),
        ("1-ac", "config.yaml", "  - 8\nppo", "  - 9\nppo", "does not fit"),
        ("1-dqn", "config.yaml", "  - 16\n", "  - 17\n", "do not fit"),
    ],
)
def test_edited_stored_run_is_refused_without_modification(tmp_path, capsys, name, file, old, new, message):
    run = copy_stored_run(name, tmp_path, file, lambda text: text.replace(old, new))
    before = read_directory(run)
    assert extend_run(run) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert read_directory(run) == before


@pytest.mark.usefixtures("shared_ray")
def test_stored_run_with_runners_keeps_its_batch_size_and_learning_rate(tmp_path):
    run = copy_stored_run("1-ac", tmp_path, edit=lambda text: text.replace("num_env_runners: 0", "num_env_runners: 2"))
    assert extend_run(run) == 0
    metrics, state = read_metrics(run), RunDirectory(run).read_checkpoint()["task"]
    assert (metrics["steps"].tolist(), metrics["runners"][-1]) == ([320, 640, 960], 2)
    assert len(state["replay"]) == 2
    [optimizer] = state["policy"]["_optimizer_variables"]
    assert optimizer["param_groups"][0]["lr"] == pytest.approx(0.005 * (1 - 640 / 641))
