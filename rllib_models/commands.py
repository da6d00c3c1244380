"""`d2d train` and `d2d render`. Each takes the parsed arguments and returns an exit status.

Slow imports are inside the functions, after the settings are validated.
"""

import math
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from d2d_env.core.settings import SettingsError, suggest_name
from d2d_env.scenario import Scenario
from rllib_models.algorithms.config import RunConfig
from rllib_models.training.cluster import check_reachable, count_usable_cores, ray_session, set_ray_environment
from rllib_models.training.config import extract_env_changes, parse_assignments
from rllib_models.training.console import print_tables, show_progress_bar
from rllib_models.training.new_run import NewRun, check_before_training, collect_changes, create_run
from rllib_models.training.resume import load_resumed_task
from rllib_models.training.run_directory import RunDirectory
from rllib_models.training.signals import defer_signals, ignore_broken_pipe


@contextmanager
def _open_new_run(args: Namespace) -> Iterator[tuple[NewRun, RunDirectory]]:
    run = create_run(args, collect_changes(args))
    if args.out:
        RunDirectory(args.out).require_unused()
    check_reachable(args.address)
    check_before_training(run.task)
    stem = Path("runs", run.task.config.algo)
    run_directory = RunDirectory(args.out) if args.out else RunDirectory.create_numbered(stem)
    with run_directory.acquire_lock():
        run_directory.require_unused()  # Another process may have written to it before the lock was acquired.
        try:
            yield run, run_directory
        finally:
            run_directory.clear_if_untrained()


@contextmanager
def _open_resumed_run(args: Namespace) -> Iterator[tuple[NewRun, RunDirectory]]:
    run_directory = RunDirectory(args.resume)
    if args.config or args.source or (args.out and Path(args.out) != run_directory.path):
        raise SettingsError("--resume uses the run's own directory and config; omit --out, --config and --from")
    run_directory.require_run()
    with run_directory.acquire_lock():
        task = load_resumed_task(run_directory, collect_changes(args))
        check_reachable(args.address)
        check_before_training(task)
        yield NewRun(task), run_directory


def train(args: Namespace) -> int:
    """Train, then evaluate and write the report."""
    with ignore_broken_pipe(), (_open_resumed_run if args.resume else _open_new_run)(args) as (run, run_directory):
        from rllib_models.training.report import evaluate_and_report

        task = run.task
        print(f"Training in {run_directory.path}")
        if actor := task.describe_actor():
            print(f"Actor: {actor}")
        resume_command = f"d2d train --resume {shlex.quote(str(run_directory.path))}"
        if not _run_training(run, run_directory, args) or args.signals:
            if run_directory.checkpoint_file.exists():
                print(f"Stopped and saved. Continue with: {resume_command}")
            else:
                print("Stopped before the first step")
            return 128 + args.signals[0]
        try:
            print(f"Evaluating on {task.config.eval_episodes} episodes")
            results = evaluate_and_report(task, run_directory)
        except BaseException:
            print(f"The weights are saved. Finish the report with: {resume_command}")
            raise
        print_tables(task.summarize(results).tables)
        print(f"Report: {run_directory.report_file}")
    return 0


def _get_runner_count(config: RunConfig, cpu_count: int, address: str | None) -> int:
    if config.num_env_runners is None:
        return config.choose_runner_count(cpu_count, on_cluster=bool(address))
    return config.num_env_runners


def _run_training(run: NewRun, run_directory: RunDirectory, args: Namespace) -> bool:
    """Return whether the run finished. If it did not, `args.signals` holds the signal that stopped it."""
    from rllib_models.training import loop

    task, config = run.task, run.task.config
    runner_count = _get_runner_count(config, 1 if args.address else count_usable_cores(), args.address)
    with defer_signals(args.signals), ExitStack() as stack:
        if runner_count or args.address:
            cpu_count = stack.enter_context(ray_session(args.address, runner_count, lambda: args.signals))
            runner_count = _get_runner_count(config, cpu_count, args.address)
        else:  # A run in one process uses RLlib as a library, and starts none of Ray's services.
            set_ray_environment(local=True)
        if args.signals:
            return False
        if not args.resume:
            run_directory.write_config(config, run.files)
        if runner_count:
            from rllib_models.algorithms.runners import preload_rllib  # Ray reads its environment variables on import.

            print(f"Using {runner_count} env runner{'s' * (runner_count > 1)}")
            preload_rllib(runner_count)
        update_progress, labels = stack.enter_context(show_progress_bar()), {}

        def show_row(row: Mapping[str, float]) -> None:
            formats = task.progress_metrics
            labels.update({key: text.format(row[key]) for key, text in formats.items() if math.isfinite(row[key])})
            update_progress(loop.compute_progress(config, row), "  ".join(labels.values()))

        return loop.run_training(task, run_directory, show_row, lambda: args.signals, runner_count)


def render(args: Namespace) -> int:
    """Write a GIF of one episode."""
    if args.run and args.baseline:
        raise SettingsError("give a run or a --baseline, not both")
    changes = extract_env_changes(parse_assignments(args.set))
    if args.run:
        from rllib_models.tasks.d2d import require_d2d

        task, policy = RunDirectory(args.run).load(args.allow_imports)
        require_d2d(task, args.run)
        policy = policy.on(policy.scenario.replace(**changes))
        contender, scenario = policy.contender(), policy.scenario
    else:
        scenario, name = Scenario.parse(changes), args.baseline or "keep-mean-action"
        from d2d_env.baselines import BASELINES, baselines_for

        if name not in (baselines := BASELINES | baselines_for(scenario)):
            raise SettingsError(f"no baseline {name!r} suits this scenario; {suggest_name(name, list(baselines))}")
        contender = baselines[name]
    from d2d_env.rendering import write_gif

    write_gif(contender, scenario, Path(args.out), args.seed, args.slots)
    print(f"Wrote {args.out}")
    return 0
