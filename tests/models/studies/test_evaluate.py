"""`d2d evaluate` on several runs and scenarios."""

import csv
import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
from untrained import make_task_and_weights

from d2d_env import Scenario
from d2d_env.baselines import Contender
from d2d_env.metrics import evaluate, record
from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.plots import render_png
from rllib_models.studies import figures
from rllib_models.studies.grid import parse_vary, sanitize_file_name
from rllib_models.studies.groups import group_runs, load_runs
from rllib_models.tables import format_csv
from rllib_models.training.new_run import create_run
from rllib_models.training.run_directory import RunDirectory

SMALL = {"num_channels": 3, "num_pairs": 2, "num_power_levels": 2, "max_cycles": 4}
STORED = Path(__file__).parents[2] / "stored"


def make_run(name, seed=0, steps=100, trained=100, env=SMALL, lr=0.01, **actor):
    task, weights = make_task_and_weights(env, kind="mlp", **actor)
    ppo = task.config.ppo.model_copy(update={"lr": lr})
    task.config = task.config.model_copy(update={"seed": seed, "steps": steps, "eval_episodes": 3, "ppo": ppo})
    Path(name).mkdir(parents=True, exist_ok=True)
    weights = {key: values * (1 + seed) for key, values in weights.items()}
    RunDirectory(name).write_checkpoint({"row": {"steps": trained}}, weights, task)
    return name


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def drawn_figures(tmp_path, monkeypatch):
    """Capture the figures by name instead of writing them, which would dominate the test time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(figures, "write_figures", lambda directory, named_figures: captured.update(named_figures))
    return (captured := {})


def test_csv_files_and_curves_match_separate_evaluations(drawn_figures):
    runs = make_run("a-1", 1), make_run("a-2", 2), make_run("wide", hidden=[5])
    Path("a-1/metrics.csv").write_text("steps,score\n10,0.1\n20,0.3\n")
    Path("a-2/metrics.csv").write_text("steps,score\n10,0.3\n15,nan\n20,0.7\n")
    assert main(["evaluate", *runs, "--vary", "env.num_pairs=3,1", "--baselines", "random", "--out=out"]) == 0
    rows = {(row["env.num_pairs"], row["contender"]): row for row in read_rows("out/results.csv")}
    assert list(rows) == [(pairs, name) for pairs in "31" for name in ("a", "wide", "random", "optimum")]
    scenario = load_policy("wide").scenario.replace(num_pairs=3)
    expected = record({run: load_policy(run).on(scenario) for run in runs}, scenario, 3)
    rate = {run: one.metrics["d2d_rate"].value for run, one in expected.items()}
    pooled_rate = (rate["a-1"] + rate["a-2"]) / 2
    assert len(set(rate.values())) > 2
    assert (rows["3", "a"]["seeds"], float(rows["3", "a"]["d2d_rate"])) == ("2", pytest.approx(pooled_rate, 1e-5))
    assert float(rows["3", "wide"]["score_interval"]) == pytest.approx(expected["wide"].metrics["score"].interval, 1e-5)
    first = read_rows("out/differences.csv")[0]
    assert (first["minus"], float(first["d2d_rate"])) == ("wide", pytest.approx(pooled_rate - rate["wide"], 1e-5))
    top = next(row for row in read_rows("out/cdfs.csv") if row["contender"] == "wide" and row["probability"] == "1")
    assert float(top["pair_rate"]) == pytest.approx(expected["wide"].links["pair_rate"].max(), 1e-5)

    curve = drawn_figures["d2d_rate"].axes[0].lines[0]
    assert (list(curve.get_xdata()), curve.get_ydata()[1]) == ([1, 3], pytest.approx(pooled_rate))
    [learning] = drawn_figures["learning"].axes[0].lines  # "wide" has no metrics file.
    assert learning.get_ydata()[[0, -1]] == pytest.approx([0.2, 0.5])


def test_each_run_keeps_its_observation_and_changes_are_listed(capsys):
    runs = make_run("local"), make_run("paper", env=SMALL | {"observation": "paper", "num_pairs": 3})
    assert main(["evaluate", *runs, "--baselines", "--out=out"]) == 0
    assert "paper 0 100 num_pairs=2 (3 in training)" in " ".join(capsys.readouterr().out.split())
    policy = load_policy("paper")
    expected = evaluate(policy.on(policy.scenario.replace(num_pairs=2)), num_episodes=3)["policy"]["gain"]
    assert float(read_rows("out/results.csv")[1]["gain"]) == pytest.approx(expected, 1e-5)


def test_changed_preset_overrides_observation(capsys):
    changes = ["--set", "env.preset=adhoc", "env.num_pairs=8", "env.max_cycles=5", "--episodes", "3"]
    assert main(["evaluate", "builtin:general", *changes, "--baselines", "--out=out"]) == 0
    assert "No learning curve" not in capsys.readouterr().out
    adhoc = Scenario.parse({"preset": "adhoc", "num_pairs": 8, "max_cycles": 5})
    expected, row = evaluate(load_policy("builtin:general"), adhoc, 3)["policy"], read_rows("out/results.csv")[0]
    assert float(row["gain"]) == pytest.approx(expected["gain"], 1e-5)
    assert "reports" in row["knows"]


def test_reference_is_labelled_with_its_objective(drawn_figures, capsys):
    assert main(["evaluate", make_run("run"), "--baselines", "--out=out"]) == 0
    label = "optimum (for total rate)"
    assert drawn_figures["bits_per_joule"].axes[0].get_yticklabels()[-1].get_text() == label
    assert drawn_figures["cdf_pair_rate"].legends[0].get_texts()[-1].get_text() == label
    assert capsys.readouterr().out.count(label) == 3  # Scores, rates and differences.
    assert read_rows("out/results.csv")[-1]["contender"] == "optimum"


def test_cdfs_omit_pairs_without_data():
    run = make_run("run", env=SMALL | {"num_pairs": 10, "traffic": {"packets_per_s": 10}})
    assert main(["evaluate", run, "--baselines", "--out=out"]) == 0
    rows = [row for row in read_rows("out/cdfs.csv") if row["contender"] == "max-weight"]
    links = record({}, load_policy(run).scenario, 3)["max-weight"].links["pair_rate"]
    assert np.isnan(links).mean() > 0.5
    assert float(rows[100]["pair_rate"]) == pytest.approx(np.sort(links[links >= 0])[((links >= 0).sum() - 1) // 2])
    assert float(rows[100]["pair_rate"]) > 0


def make_fine_tuned_run(name, source, seed):
    run = create_run(Namespace(source=source, config=None, allow_imports=False), {"seed": seed, "steps": 100})
    Path(name).mkdir()
    Path(name, "origin.json").write_bytes(run.files["origin.json"])
    return make_run(name, seed)


@pytest.mark.parametrize("generations", [1, 2])
@pytest.mark.parametrize(("second_lr", "expected_sizes"), [(0.01, [2]), (0.001, [1, 1])])
def test_fine_tuned_runs_are_pooled_only_if_sources_differ_in_seed_alone(generations, second_lr, expected_sizes):
    runs = [make_run("a", 1, lr=0.01), make_run("b", 2, lr=second_lr)]
    for _ in range(generations):
        runs = [make_fine_tuned_run(f"{source}-tuned", source, seed) for seed, source in enumerate(runs)]
    assert [len(group) for group in group_runs(load_runs(runs, False)).values()] == expected_sizes


def test_stored_origins_without_source_settings_are_pooled_by_weights():
    runs = [make_run(f"run-{seed}", seed) for seed in range(3)]
    for run, digest in zip(runs, "aab", strict=True):
        Path(run, "origin.json").write_text(json.dumps({"run": "source", "steps": 100, "weights_sha256": digest}))
    assert [len(group) for group in group_runs(load_runs(runs, False)).values()] == [2, 1]


def test_shipped_policy_scores_below_1_under_overload():
    scenario = Scenario.parse({"num_channels": 3, "traffic": {"model": "payload", "packet_bits": 35_000_000}})
    policy, reference = evaluate(load_policy("builtin:general").on(scenario), num_episodes=10).values()
    assert 0.25 < policy["delivery_ratio"] < reference["delivery_ratio"]
    assert 0.4 < policy["score"] < 1


def test_verdict_reports_cu_rate_loss():
    task, policy = RunDirectory(make_run("run", env=SMALL | {"traffic": {}})).load()
    results = task.evaluate(policy, 3)
    silent = Contender(lambda obs, env, rng: np.full(obs.shape[:2], env.scenario.codec.silent))
    loss = 1 - results["scores"]["policy"]["cu_rate"] / evaluate(silent, policy.scenario, 3)["policy"]["cu_rate"]
    assert loss > 0.01
    assert f"The CUs lose {loss:.1%} of their rate." in task.summarize(results).verdict


def test_only_finished_seeds_of_one_config_are_pooled():
    runs = [make_run("x/mlp/seed-1", 1), make_run("x/mlp/seed-2", 2), "x/mlp/../mlp/seed-2"]
    runs += [make_run("longer", 3, 200, 200), make_run("stopped", 4, trained=50), str(shutil.copytree(runs[0], "copy"))]
    runs += [make_run("random", hidden=[2]), make_run("y/longer", hidden=[3])]
    groups = group_runs(load_runs(runs, False), reserved_names=["random"])
    expected = {"mlp": 2, "longer": 1, "stopped": 1, "copy": 1, "random (run)": 1, "y/longer": 1}
    assert {name: len(group) for name, group in groups.items()} == expected


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--vary env.num_pair=1,2", "did you mean 'num_pairs'"),
        ("--vary ppo.lr=1,2", "only the scenario can change"),
        ("--vary env.num_pairs=2,0", "num_pairs"),
        ("--vary env.num_pairs", "--vary needs KEY=A,B"),
        ("--vary env.num_pairs=1,[", "--vary needs KEY=A,B"),
        ("--vary env.num_pairs=2,2", "twice"),
        ("--vary env.num_pairs=1,2 --set env.num_pairs=3", "both"),
        ("--vary env.num_channels=3,4", "run cannot play env.num_channels=4"),
        ("--vary env.observation=local,paper", "run cannot play env.observation=paper"),
        ("--vary env.max_cycles=4,100000000", "an evaluation needs"),
        ("--vary " + " ".join(f"env.{key}=1,2,3,4,5,6" for key in "abcd"), "the limit is 1,000"),
        ("--baselines kep", "did you mean 'keep'"),
        ("--out run", "not an empty directory"),
        ("--out run/config.yaml", "not an empty directory"),
        (str(STORED / "1-dqn"), "needs a D2D run"),
    ],
)
def test_invalid_arguments_are_rejected_before_evaluation(monkeypatch, capsys, args, cause):
    monkeypatch.setattr("rllib_models.studies.comparison.record", None)
    assert main(["evaluate", "--out=out", make_run("run", form="flat"), *args.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


def test_run_name_is_escaped_in_csv_and_figures(drawn_figures):
    name = "=1+$\\bad{$,_<b>"
    assert main(["evaluate", make_run(name), "--baselines", "--out=out"]) == 0
    assert read_rows("out/results.csv")[0]["contender"] == f"'{name}"
    assert render_png(drawn_figures["score"])  # As a formula, the label would not parse.
    cells = ["@x", "\t=x", "+x", "-1+x", "-2.1 ± 4.3", "-1e-05", -3.5, np.nan, None]
    assert format_csv([cells]).strip() == "'@x,'\t=x,'+x,'-1+x,-2.1 ± 4.3,-1e-05,-3.5,,"


def test_values_are_yaml_and_make_distinct_file_names():
    varied = parse_vary(["actor.hidden=[8],[8,8]", "ppo.lr=1e-3", "env.reward=paper,../own.py:f"])
    assert varied == {"actor.hidden": [[8], [8, 8]], "ppo.lr": [0.001], "env.reward": ["paper", "../own.py:f"]}
    names = [sanitize_file_name(text) for text in ("a=../b", "a=.._b", "a=.._B", "..", "x" * 300, "x" * 301)]
    assert len({name.lower() for name in names}) == len(names)
    assert all(Path(name).name == name and len(name) < 120 and name[0] != "." for name in names)


def test_traffic_adds_delivery_and_delay(drawn_figures, capsys):
    run = make_run("run", env=SMALL | {"traffic": {"model": "poisson", "deadline_s": 0.02}})
    assert main(["evaluate", run, "--baselines", "--vary=env.traffic.packets_per_s=100,9000", "--out=out"]) == 0
    light, heavy = drawn_figures["delivery_ratio"].axes[0].lines[-1].get_ydata()
    assert light > heavy
    assert main(["evaluate", run]) == 0
    assert "95% delay" in capsys.readouterr().out
