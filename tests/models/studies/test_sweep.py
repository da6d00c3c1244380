"""The argument checks of `d2d sweep` and `--from`, and the sweep's tables. No Ray starts here."""

import csv
import json
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
from scipy import stats
from tiny_runs import read_directory
from untrained import make_task_and_weights, make_untrained_run

from rllib_models.cli import main
from rllib_models.studies import figures, loggers, sweep
from rllib_models.training.config import build_task
from rllib_models.training.new_run import create_run
from rllib_models.training.run_directory import RunDirectory

SMALL = {"num_channels": 3, "num_pairs": 2, "num_power_levels": 2, "max_cycles": 4}
SET = ["--set", "eval_episodes=2", *(f"env.{key}={value}" for key, value in SMALL.items())]
STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(autouse=True)
def stub_training(tmp_path, monkeypatch):
    """Replace training by a stub whose score is the seed plus the learning rate."""

    def run_jobs(planned, **_):
        for job in planned:
            config = job.run.task.config
            scores = {"policy": {"score": config.seed + config.ppo.lr}}
            (job.path / "evaluation.json").write_text(json.dumps({"scores": scores}))
            (job.path / "metrics.csv").write_text("steps,score\n1,0.1\n2,0.2\n")
        return []

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "run_jobs", run_jobs)
    monkeypatch.setattr(figures, "write_figures", lambda *args: None)
    monkeypatch.setattr("rllib_models.commands.ray_session", None)


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_tables_list_each_run_and_each_mean_over_seeds(capsys):
    assert main(["sweep", "--vary", "ppo.lr=0.1,0.2", "--seed=4", *SET]) == 0
    runs, means = (read_rows(f"runs/sweep-1/{name}.csv") for name in ("results", "summary"))
    assert [(row["ppo.lr"], row["seed"], row["score"]) for row in runs] == [
        (f"0.{lr}", str(seed), f"{seed}.{lr}") for lr in (1, 2) for seed in (4, 5, 6)
    ]
    interval = stats.t.interval(0.95, 2, scale=stats.sem([4, 5, 6]))[1]
    assert [[float(row[key]) for key in ("score", "score_interval")] for row in means] == [
        pytest.approx([mean, interval], 1e-5) for mean in (5.1, 5.2)
    ]
    assert f"ppo.lr=0.2 3 5.200 ± {interval:.3f}" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("traffic", "expected"),
    [("null", "Score"), ("{}", "Delivered share of bits"), ("null,{}", "Delivered share of bits / Score")],
)
def test_learning_figure_names_the_logged_quantity(monkeypatch, traffic, expected):
    drawn = {}
    monkeypatch.setattr(figures, "write_figures", lambda directory, named_figures: drawn.update(named_figures))
    assert main(["sweep", f"--vary=env.traffic={traffic}", "--seeds=1", *SET]) == 0
    assert drawn["learning"].axes[0].get_ylabel() == f"{expected} in training"


def test_directory_accepts_only_same_or_larger_sweep(capsys):
    def run_sweep(*args):
        return main(["sweep", "--out=out", "--seeds=1", *SET, *args])

    assert run_sweep("--vary=ppo.lr=0.1,0.2") == 0
    before, source = read_directory(Path("out")), make_untrained_run(Path("source"), SMALL)
    for args in "--vary=ppo.lr=0.1", "--vary=ppo.gamma=0.1", "--vary=ppo.lr=0.1,0.2,0.3 --steps=5":
        assert run_sweep(*args.split()) == 1
    assert run_sweep("--vary=ppo.lr=0.1,0.2", f"--from={source}") == 1
    assert capsys.readouterr().err.count("choose another --out") == 4
    assert main(["sweep", "--resume=out"]) == 0
    assert read_directory(Path("out")) == before
    assert run_sweep("--vary=ppo.lr=0.1,0.2,0.3", "--seeds=2") == 0
    assert len(read_rows("out/results.csv")) == 6


@pytest.mark.parametrize(
    ("results", "done_count"),
    [
        ({"recorded": False, "scores": {"policy": {"score": 1}}}, 1),
        ({"recorded": True, "scores": {"policy": {"score": 1}}}, 0),
        ({"recorded": False, "scores": {"policy": {"score": 11, "delivery_ratio": 1}}}, 0),
        ({"recorded": True, "scores": {"policy": {"score": 1, "delivery_ratio": 1, "cu_rate_loss": None}}}, 1),
    ],
)
def test_sweep_of_format_3_repeats_only_evaluations_with_redefined_metrics(capsys, results, done_count):
    run = shutil.copytree(STORED / "3-ppo", Path("out/runs/default/seed-0"))
    (run / "evaluation.json").write_text(json.dumps(results))
    Path("out/sweep.json").write_text(json.dumps({"runs/default/seed-0": {"seed": 0}}))
    assert main(["sweep", "--resume=out"]) == 0
    assert f"of which {done_count} are done" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("sweep --vary ppo.lrr=1,2", "did you mean 'lr'"),
        ("sweep --vary ppo.lr=0.1,-1", "ppo.lr"),
        ("sweep --vary seed=1,2", "also set"),
        ("sweep --vary actor.kind=mlp --actor spiking", "also set"),
        ("sweep --vary algo=ppo,dqn", "cannot mix"),
        ("sweep --vary env.max_cycles=100000000", "the final evaluation"),
        ("sweep --set num_env_runners=2", "one process"),
        ("sweep --seeds 0", "--seeds must be"),
        ("sweep --out source", "not empty"),
        ("sweep --resume source", "not a sweep's directory"),
        ("sweep --resume source --steps 5", "as it was"),
        ("sweep --wandb project", "pip install wandb"),
        ("sweep --from source --vary actor.hidden=[3]", "cannot start this run"),
        ("train --from source --set actor.hidden=[3]", "cannot start this run"),
        ("train --from flat --set env.num_channels=4", "cannot start this run"),
        ("train --from source --out source", "not empty"),
        ("train --from source --resume source", "omit --out"),
        ("train --from nowhere", "not a run directory"),
        ("train --from own", "--allow-imports"),
        (f"train --from {STORED / '1-dqn'}", "needs a D2D run"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(monkeypatch, capsys, args, cause):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    make_untrained_run(Path("source"), SMALL, kind="mlp")
    make_untrained_run(Path("own"), SMALL | {"reward": "own.py:reward"}, kind="mlp")
    make_untrained_run(Path("flat"), SMALL, kind="mlp", form="flat")
    before = sorted(Path().rglob("*"))
    assert main(args.split()) == 1
    assert cause in capsys.readouterr().err
    assert sorted(Path().rglob("*")) == before


def test_logger_telemetry_is_disabled_by_default(monkeypatch):
    monkeypatch.setattr(loggers.os, "environ", environment := {})
    loggers.prepare_loggers(Namespace(mlflow=None, wandb=None))
    assert environment == {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


@pytest.mark.parametrize(("changes", "kept"), [({"steps": 5}, True), ({"env.bandwidth_hz": 1e5}, False)])
def test_fine_tuning_with_env_changes_drops_ranges(changes, kept):
    task, weights = make_task_and_weights(SMALL | {"max_cycles": 100}, kind="mlp")
    task = build_task(task.config.model_dump() | {"ranges": {"num_pairs": {"uniform": [1, 3]}}})
    Path("source").mkdir()
    RunDirectory("source").write_checkpoint({}, weights, task)
    run = create_run(Namespace(source="source", config=None, allow_imports=False), changes)
    assert bool(run.task.config.ranges) == kept


def test_baseline_cache_applies_only_to_same_episodes():
    task, weights = make_task_and_weights(SMALL, kind="mlp")
    policy = task.load_policy(weights)
    wider = policy.on(policy.scenario.replace(num_pairs=3))
    for candidate, episodes in (policy, 2), (policy, 2), (policy, 3), (wider, 3):
        assert (
            task.evaluate(candidate, episodes)["scores"]
            == type(task)(task.config).evaluate(candidate, episodes)["scores"]
        )
