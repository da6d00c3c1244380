"""The learning rates of the paper's six algorithms: one grid for all, on seeds that `d2d reproduce` never uses.

python benchmarks/tune_paper.py     Finished runs are kept in runs/tuning.
"""

from pathlib import Path

from timing import print_table

from rllib_models.studies.analysis import SeedResults
from rllib_models.studies.experiments import ALGORITHMS, evaluate_without_report, plan_jobs
from rllib_models.studies.jobs import MAX_SEEDS, check_jobs, require_all_done, run_jobs

GRIDS = {"fig3": ((1e-4, 3e-4, 1e-3, 3e-3, 1e-2), 4), "default": ((2e-3, 6e-3, 2e-2), 3)}

if __name__ == "__main__":
    for experiment, (rates, num_seeds) in GRIDS.items():
        seeds = range(MAX_SEEDS, MAX_SEEDS + num_seeds)
        jobs = {
            (name, rate): plan_jobs(
                Path("runs/tuning", str(rate)), experiment, name, seeds, {f"{algorithm.algo}.lr": rate}
            )
            for name, algorithm in ALGORITHMS.items()
            for rate in rates
        }
        check_jobs(all_jobs := [job for planned in jobs.values() for job in planned])
        require_all_done(run_jobs(all_jobs, evaluate_without_report))
        runs = {key: SeedResults([job.read_results() for job in planned]) for key, planned in jobs.items()}
        if experiment == "default":
            cells = {key: f"{results.get_test_metric('score').mean():.3f}" for key, results in runs.items()}
        else:
            cells = {key: f"{results.smooth_curves('reward').mean():.0f}" for key, results in runs.items()}
        print("Score" if experiment == "default" else "Mean reward over the whole run", "by learning rate\n")
        print_table(
            [experiment, *map(str, rates)], ([name, *(cells[name, rate] for rate in rates)] for name in ALGORITHMS)
        )
