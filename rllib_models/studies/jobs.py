"""Many runs, each in its own directory. The directories are the only record of which are finished."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rllib_models.tasks.base import Task, describe_differences
from rllib_models.training import RunError
from rllib_models.training.cluster import check_reachable, count_usable_cores, ray_session
from rllib_models.training.config import dump_config, parse_config
from rllib_models.training.console import show_progress_bar
from rllib_models.training.migrations import is_evaluation_outdated
from rllib_models.training.new_run import NewRun, check_before_training
from rllib_models.training.report import evaluate_and_report
from rllib_models.training.run_directory import ERROR_FILE, ORIGIN_FILE, RunDirectory

MAX_SEEDS = 1000

EvaluateRun = Callable[[Task, RunDirectory], Mapping[str, Any]]
"""Called after a run's training. It returns the results and writes them to evaluation.json, which marks it as done."""


class Job(NamedTuple):
    """One run of a study."""

    path: Path
    run: NewRun
    labels: Mapping[str, Any] = {}
    """The varied settings and the seed, for loggers and tables."""

    @property
    def is_done(self) -> bool:
        """Whether it is trained, and evaluated with the current definitions of the metrics."""
        return RunDirectory(self.path).evaluation_file.exists() and not is_evaluation_outdated(self.read_results())

    def read_error(self) -> str:
        """Return the reason why it is not done."""
        file = self.path / ERROR_FILE
        return file.read_text("utf-8").partition("\n")[0] if file.exists() else "it did not finish"

    def read_results(self) -> dict[str, Any]:
        """Read evaluation.json."""
        file = RunDirectory(self.path).evaluation_file
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise RunError(f"{file} is damaged ({error}); delete it to have it written again") from None


def check_jobs(jobs: Iterable[Job]) -> None:
    """Reject a job that cannot be evaluated, or whose directory holds a different run. Writes nothing."""
    checked = set()
    for job in jobs:
        directory, config = RunDirectory(job.path), job.run.task.config
        if directory.config_file.exists():
            stored_config = parse_config(directory.read_values())
            changed = list(describe_differences(dump_config(config), dump_config(stored_config)))
            origin, stored_origin = json.loads(job.run.files.get(ORIGIN_FILE, "{}")), directory.read_origin() or {}
            if origin.get("weights_sha256") != stored_origin.get("weights_sha256"):
                changed.append("--from")
            if changed:
                raise RunError(f"{job.path} comes from other settings ({', '.join(changed)}); choose another --out")
        evaluation_settings = config.model_dump_json(exclude={"seed", "steps", "algo", *config.learner_sections})
        if not job.is_done and evaluation_settings not in checked:
            check_before_training(job.run.task)
            checked.add(evaluation_settings)


def create_directories(jobs: Iterable[Job]) -> None:
    """Create each new job's directory, with its config."""
    for job in jobs:
        if not (directory := RunDirectory(job.path)).config_file.exists():
            job.path.mkdir(parents=True, exist_ok=True)
            directory.write_config(job.run.task.config, job.run.files)


def run_jobs(
    jobs: Sequence[Job],
    evaluate_run: EvaluateRun = evaluate_and_report,
    address: str | None = None,
    max_concurrent: int | None = None,
    build_loggers: Callable[[], list] = list,
) -> list[Job]:
    """Train the unfinished `jobs`, which `check_jobs` has accepted, from their checkpoints. Returns those that failed.

    Each runs in one process, `max_concurrent` at a time or one for each CPU. `build_loggers` returns Tune callbacks.
    """
    if not (pending := [job for job in jobs if not job.is_done]):
        return []
    check_reachable(address)
    cpu_count = 1 if address else min(len(pending), max_concurrent or count_usable_cores())
    progress = {str(job.path): 0.0 for job in pending}
    with ray_session(address, cpu_count), show_progress_bar() as show_progress:
        from rllib_models.studies.trials import run_trials  # Ray reads its environment variables on import.

        def update_progress(path: str, fraction: float) -> None:
            progress[path] = fraction
            finished_count = len(jobs) - sum(value < 1 for value in progress.values())
            show_progress(sum(progress.values()) / len(pending), f"{finished_count} of {len(jobs)} runs")

        create_directories(pending)
        gpu_count = max(job.run.task.config.num_gpus for job in pending)
        labels = {str(job.path): dict(job.labels) for job in pending}
        run_trials(labels, evaluate_run, gpu_count, max_concurrent, build_loggers(), update_progress)
    return [job for job in pending if not job.is_done]


def require_all_done(failed: Sequence[Job]) -> None:
    """Raise an error with the cause of each job in `failed`, if there are any."""
    if failed:
        causes = "".join(f"\n  {job.path}: {job.read_error()}" for job in failed)
        raise RunError(f"{len(failed)} failed, and the rest are kept. The same command tries these again:{causes}")
