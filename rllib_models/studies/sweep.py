"""`d2d sweep`: a run for each combination of the varied settings and each seed."""

import json
import shlex
from argparse import Namespace
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from d2d_env.core.settings import SettingsError
from rllib_models.studies import loggers
from rllib_models.studies.grid import expand_grid, format_point, parse_vary, sanitize_file_name
from rllib_models.studies.jobs import MAX_SEEDS, Job, check_jobs, create_directories, require_all_done, run_jobs
from rllib_models.training import RunError
from rllib_models.training.cluster import check_reachable
from rllib_models.training.config import build_task, parse_assignments
from rllib_models.training.console import print_tables
from rllib_models.training.new_run import NewRun, collect_changes, create_run
from rllib_models.training.run_directory import RunDirectory, write_atomically
from rllib_models.training.signals import ignore_broken_pipe

MAX_RUNS = 10_000
DEFAULT_SEEDS = 3

_PLAN_FILE = "sweep.json"  # Each run's labels, by its directory.


def _plan_jobs(args: Namespace, directory: Path) -> list[Job]:
    varied, changes = parse_vary(args.vary), collect_changes(args)
    if conflicts := varied.keys() & (changes.keys() | {"seed"}):
        raise SettingsError(f"{min(conflicts)} is varied, and also set by another flag")
    if (parse_assignments(args.set) | varied).get("num_env_runners"):
        raise SettingsError("each run of a sweep has one process; --num-env-runners says how many run at a time")
    grid, num_seeds = expand_grid(varied), DEFAULT_SEEDS if args.seeds is None else args.seeds
    max_seeds = min(MAX_SEEDS, MAX_RUNS // len(grid))
    if not 1 <= num_seeds <= max_seeds:
        raise SettingsError(f"--seeds must be from 1 to {max_seeds:,} here: a sweep has at most {MAX_RUNS:,} runs")
    jobs = []
    for point in grid:
        first = create_run(args, changes | point | {"num_env_runners": 0}, varies_algo="algo" in varied)
        config = first.task.config
        config.parse({"seed": config.seed + num_seeds - 1})
        for seed in range(config.seed, config.seed + num_seeds):
            path = directory / "runs" / (sanitize_file_name(format_point(point)) or "default") / f"seed-{seed}"
            task = type(first.task)(config.model_copy(update={"seed": seed}))
            jobs.append(Job(path, first._replace(task=task), point | {"seed": seed}))
    if len({type(job.run.task) for job in jobs}) > 1:
        raise SettingsError("a sweep cannot mix algorithms of different tasks")
    return jobs


def _read_plan(directory: Path) -> dict[str, dict]:
    try:
        return dict(json.loads((directory / _PLAN_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise RunError(f"{directory / _PLAN_FILE} is damaged: {error}") from None


def _load_jobs(args: Namespace, directory: Path) -> list[Job]:
    changed_keys = collect_changes(args).keys() - {"num_env_runners"}
    if any([args.config, args.source, args.out, args.vary, args.seeds, changed_keys]):
        raise SettingsError("--resume continues a sweep as it was; to add values or seeds, repeat its first command")
    if not (directory / _PLAN_FILE).is_file():
        raise RunError(f"{directory} is not a sweep's directory: it has no {_PLAN_FILE}")
    return [
        Job(directory / name, NewRun(build_task(RunDirectory(directory / name).read_values())), labels)
        for name, labels in _read_plan(directory).items()
    ]


def _write_plan(directory: Path, jobs: Sequence[Job]) -> None:
    """Record the jobs, which must include those of any sweep already in `directory`."""
    plan = {job.path.relative_to(directory).as_posix(): job.labels for job in jobs}
    if (directory / _PLAN_FILE).exists() and (missing := _read_plan(directory).keys() - plan.keys()):
        raise RunError(f"{directory} holds another sweep, with {min(missing)}; choose another --out")
    write_atomically(directory / _PLAN_FILE, json.dumps(plan, indent=1, default=str).encode())
    create_directories(jobs)


@ignore_broken_pipe()
def sweep(args: Namespace) -> int:
    """Train the missing runs, then write the tables and figures. Returns the exit status."""
    if (args.num_env_runners or 0) < 0:
        raise SettingsError("--num-env-runners must not be negative")
    loggers.prepare_loggers(args)
    check_reachable(args.address)
    if args.resume:
        jobs = _load_jobs(args, directory := Path(args.resume))
    else:
        if args.out and not Path(args.out, _PLAN_FILE).is_file():
            RunDirectory(args.out).require_unused()
        jobs = _plan_jobs(args, directory := Path(args.out) if args.out else _find_unused_directory())
        check_jobs(jobs)
    with RunDirectory(directory).acquire_lock():
        if not args.resume:
            _write_plan(directory, jobs)
        print(f"{len(jobs)} runs in {directory}, of which {sum(job.is_done for job in jobs)} are done")
        try:
            failed = run_jobs(
                jobs,
                address=args.address,
                max_concurrent=args.num_env_runners,
                build_loggers=lambda: loggers.build_loggers(args, directory),
            )
        except BaseException:
            command = shlex.join(["d2d", "sweep", "--resume", str(directory)])
            print(f"Finished runs and checkpoints are kept. Continue with: {command}")
            raise
        from rllib_models.studies.sweep_results import write_results  # matplotlib is slow to import.

        print_tables([write_results(directory, jobs)])
    print(f"results.csv, summary.csv and the figures are in {directory}")
    require_all_done(failed)
    return 0


def _find_unused_directory() -> Path:
    return next(path for number in count(1) if not (path := Path("runs", f"sweep-{number}")).exists())
