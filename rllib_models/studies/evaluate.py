"""`d2d evaluate`: one run's tables, or a comparison of runs over scenarios, with its files and figures."""

from argparse import Namespace
from pathlib import Path

from d2d_env.core.settings import SettingsError
from rllib_models.studies.comparison import Comparison, GridPoint
from rllib_models.studies.comparison_tables import build_csv_files, build_tables
from rllib_models.studies.grid import expand_grid, format_point, parse_vary
from rllib_models.studies.groups import load_runs
from rllib_models.tasks.d2d import require_d2d
from rllib_models.training import RunError
from rllib_models.training.config import extract_env_changes, parse_assignments
from rllib_models.training.console import print_tables, show_progress_bar
from rllib_models.training.run_directory import write_atomically
from rllib_models.training.signals import ignore_broken_pipe


@ignore_broken_pipe()
def evaluate(args: Namespace) -> int:
    """Score runs and baselines, without modifying the runs' directories. Returns the exit status."""
    varied, changes = parse_vary(args.vary), parse_assignments(args.set)
    if conflicts := varied.keys() & changes.keys():
        raise SettingsError(f"{min(conflicts)} is given to both --set and --vary")
    directory = args.out and Path(args.out)
    if directory and directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise RunError(f"{directory} exists, and is not an empty directory; choose another --out")
    runs = load_runs(args.runs, args.allow_imports)
    task, policy = runs[0].task, runs[0].policy
    episode_count = task.config.eval_episodes if args.episodes is None else args.episodes
    task.config.parse({"algo": task.config.algo, "eval_episodes": episode_count})
    is_comparison = len(runs) > 1 or varied or directory or args.baselines is not None
    for run in runs if is_comparison or changes else ():
        require_d2d(run.task, run.name)
    if not is_comparison:
        policy = policy.on(policy.scenario.replace(**extract_env_changes(changes))) if changes else policy
        print_tables(task.summarize(task.evaluate(policy, episode_count)).tables)
        return 0
    points = [
        GridPoint(point, policy.scenario.replace(**extract_env_changes(changes | point)))
        for point in expand_grid(varied)
    ]
    override_observation = bool(extract_env_changes(changes | points[0].varied).keys() & {"observation", "preset"})
    comparison = Comparison(runs, points, episode_count, args.baselines, override_observation)
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
    with show_progress_bar() as show_progress:
        for count, point in enumerate(comparison.evaluate_points(), 1):
            show_progress(count / len(points), format_point(point.varied))
    print_tables(build_tables(comparison))
    if directory:
        for name, data in build_csv_files(comparison).items():
            write_atomically(directory / name, data)
        from rllib_models.studies.comparison_figures import write_comparison_figures  # matplotlib is slow to import.

        write_comparison_figures(comparison, directory)
        print(f"results.csv and the figures are in {directory}")
    return 0
