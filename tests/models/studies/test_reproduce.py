"""The statistics behind the paper's claims, on synthetic curves."""

import numpy as np
import pytest

from d2d_env.metrics import METRICS
from rllib_models.cli import main
from rllib_models.studies.analysis import SeedResults, build_claims_table, build_summary_table
from rllib_models.studies.experiments import ALGORITHMS, plan_jobs

SLOTS = np.arange(25, 5001, 25)


def build_ramps(length, top=110):
    """Rewards that rise linearly from random's 10 to `top` over `length` slots, slightly different for each seed."""
    curves = [10 + (top - 10 + seed) * np.minimum(1, SLOTS / (length + 25 * seed)) for seed in (-1, 0, 1)]
    return SeedResults(
        [{"curves": {"steps": SLOTS, "reward": c}, "scores": {"random": {"reward": 10}}} for c in curves]
    )


def test_ramp_has_expected_values_and_convergence_slot():
    runs = build_ramps(2000)
    assert runs.compute_final_mean() == pytest.approx([109, 110, 111])
    assert runs.interpolate_reward(800)[1] == pytest.approx(50, abs=1)
    assert runs.find_convergence_slot()[1] == pytest.approx(1800, abs=25)


def test_claim_verdicts_follow_intervals():
    small = dict.fromkeys(ALGORITHMS, build_ramps(2000)) | {"S-PPO": build_ramps(1000), "S-AC": build_ramps(4000)}
    verdicts = {row[0]: row[-1] for row in build_claims_table({"fig3": small}).rows}
    assert verdicts["S-PPO beats PPO"] == verdicts["S-PPO converges before PPO"] == "holds"
    assert verdicts["S-AC beats AC"] == verdicts["S-MFPPO converges before S-PPO"] == "fails"
    assert verdicts["S-MFAC beats S-AC"] == "not shown"


@pytest.mark.parametrize(("name", "sizes"), [("fig3", (30, 10, 30)), ("fig4", (30, 10, 900)), ("fig5", (30, 30, 30))])
def test_experiments_match_paper_and_use_one_env(tmp_path, name, sizes):
    for algorithm in ALGORITHMS:
        for seed, job in enumerate(plan_jobs(tmp_path, name, algorithm, range(2), {})):
            values = job.run.task.config.model_dump()
            env = values["env"]
            assert (env["num_channels"], env["num_pairs"], env["num_power_levels"]) == sizes
            assert (env["preset"], env["topology_seed"], values["actor"]["shared"]) == ("paper", seed, False)
            assert values[values["algo"]]["num_envs"] == 1


@pytest.mark.parametrize("experiment", ["fig3", "default"])
@pytest.mark.parametrize("changes", [{}, {"ac.lr": 2e-2}])
def test_critic_lr_is_at_least_three_times_actor_lr(tmp_path, experiment, changes):
    for name in "AC", "S-AC", "S-MFAC":
        [job] = plan_jobs(tmp_path, experiment, name, [0], changes)
        assert job.run.task.config.ac.critic_lr >= 3 * job.run.task.config.ac.lr


@pytest.mark.parametrize(("slots", "expected"), [(775, "needs 800 slots"), (800, "1.0 ± 0.0")])
def test_runs_shorter_than_paper_slot_are_marked(slots, expected):
    steps = SLOTS[: slots // 25]
    curves = {"steps": steps} | dict.fromkeys(METRICS, np.ones(len(steps)))
    scores = dict.fromkeys(["policy", "random", "optimum"], dict.fromkeys(["score", *METRICS], 0))
    algorithms = dict.fromkeys(ALGORITHMS, SeedResults([{"curves": curves, "scores": scores}] * 2))
    tables = build_summary_table("fig3", algorithms), build_claims_table({"fig3": algorithms, "fig4": algorithms})
    assert tables[0].rows[0][1] == expected
    assert (tables[1].rows[0][-1] == "not tested") == (slots < 800)
    assert tables[0].rows[-1][0] == "optimum (for total rate)"
    assert "nan" not in str(tables)


def test_infeasible_evaluation_is_rejected_before_training(tmp_path, capsys):
    assert main(["reproduce", "--quick", "--out", str(tmp_path), "--set", "env.max_cycles=100000000"]) == 1
    assert "the final evaluation" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_setting_that_affects_no_algorithm_is_rejected(tmp_path, capsys):
    assert main(["reproduce", "--quick", "--out", str(tmp_path), "--set", "ac.lr=1e-4", "ppo.rival_weight=0.3"]) == 1
    assert capsys.readouterr().err.startswith("error: ppo.rival_weight has no effect")
