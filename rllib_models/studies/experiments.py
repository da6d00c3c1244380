"""The algorithms and experiments of Ye et al."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from d2d_env.baselines import BASELINES
from d2d_env.metrics import METRICS, TEST_SEED, evaluate
from rllib_models.algorithms.config import D2DConfig
from rllib_models.studies.jobs import Job
from rllib_models.tables import POLICY
from rllib_models.tasks.base import Task
from rllib_models.tasks.d2d import D2DTask
from rllib_models.training.config import find_config, parse_config, read_with_changes
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.new_run import NewRun
from rllib_models.training.run_directory import RunDirectory, write_atomically


class PaperAlgorithm(NamedTuple):
    """One of the paper's six. Its learning rates are the best of a common grid, from benchmarks/tune_paper.py."""

    algo: str
    actor: str
    mean_field: bool
    paper_lr: float
    default_lr: float


ALGORITHMS = {
    "AC": PaperAlgorithm("ac", "mlp", False, 1e-3, 2e-3),
    "PPO": PaperAlgorithm("ppo", "mlp", False, 3e-3, 2e-2),
    "S-AC": PaperAlgorithm("ac", "spiking", False, 1e-2, 6e-3),
    "S-PPO": PaperAlgorithm("ppo", "spiking", False, 1e-2, 2e-2),
    "S-MFAC": PaperAlgorithm("ac", "spiking", True, 3e-3, 2e-3),
    "S-MFPPO": PaperAlgorithm("ppo", "spiking", True, 1e-2, 6e-3),
}

EXPERIMENTS = {"fig3": "paper", "fig4": "paper_900_levels", "fig5": "paper_30_pairs", "default": "short"}
"""The config of each. The last is not in the paper: it is the same six under the default preset."""

RUNS_DIRECTORY = "trials"
"""The subdirectory of the runs."""

_MIN_CRITIC_LR_RATIO = 3  # As in the paper's configs, where no seed collapses to silence.


def _scale_critic_lr(config: D2DConfig) -> D2DConfig:
    """Scale the critic's learning rate with the actor's. A faster actor can collapse to permanent silence."""
    critic_lr = max(config.ac.critic_lr, _MIN_CRITIC_LR_RATIO * config.ac.lr)
    return config.model_copy(update={"ac": config.ac.model_copy(update={"critic_lr": critic_lr})})


def plan_jobs(
    directory: Path, experiment: str, name: str, seeds: Iterable[int], changes: Mapping[str, Any]
) -> list[Job]:
    """Create a job for each seed. Under the paper's preset the seed also draws the topology."""
    file, algorithm, is_paper_preset = find_config(EXPERIMENTS[experiment]), ALGORITHMS[name], experiment != "default"
    overrides = {"algo": algorithm.algo, "actor.kind": algorithm.actor, "mean_field": algorithm.mean_field}
    overrides[f"{algorithm.algo}.lr"] = algorithm.paper_lr if is_paper_preset else algorithm.default_lr
    overrides["num_env_runners"] = 0  # The runs are parallel instead.
    if algorithm.actor != "spiking":  # All six algorithms get the same `changes`.
        changes = {key: value for key, value in changes.items() if not key.startswith("actor.spiking")}
    jobs = []
    for seed in seeds:
        seeded = {"seed": seed, "env.topology_seed": seed if is_paper_preset else None}
        config = cast(D2DConfig, parse_config(read_with_changes(file, {**overrides, **seeded, **changes})))
        if "ac.critic_lr" not in changes:
            config = _scale_critic_lr(config)
        jobs.append(Job(directory / RUNS_DIRECTORY / experiment / name / f"seed-{seed}", NewRun(D2DTask(config))))
    return jobs


def evaluate_without_report(task: Task, directory: RunDirectory) -> dict[str, Any]:
    """Evaluate the policy and `random` without a report. Deletes the checkpoint, as a study has hundreds of runs."""
    config, policy = task.config, task.load_policy(directory.read_weights())
    # Each training seed has test episodes of its own, so tuning on some seeds cannot overfit the others'.
    first_seed = TEST_SEED + config.seed * config.eval_episodes
    scores = evaluate(
        {POLICY: policy, "random": BASELINES["random"]}, policy.scenario, config.eval_episodes, first_seed
    )
    metrics = read_metrics(directory.path)
    curves = {key: metrics[key].tolist() for key in ("steps", *METRICS)}
    results = {"seconds": metrics["elapsed_s"][-1], "curves": curves, "scores": scores}
    write_atomically(directory.evaluation_file, json.dumps(results).encode())
    directory.checkpoint_file.unlink()
    return results
