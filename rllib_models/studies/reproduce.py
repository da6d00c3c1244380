"""`d2d reproduce`: algorithms × experiments × seeds, with their figures and tables."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from d2d_env.core.intervals import compute_half_interval
from d2d_env.core.settings import SettingsError
from d2d_env.metrics import METRICS
from rllib_models.plots import render_png
from rllib_models.studies.analysis import SeedResults, Study, build_claims_table, build_summary_table
from rllib_models.studies.experiments import ALGORITHMS, RUNS_DIRECTORY, evaluate_without_report, plan_jobs
from rllib_models.studies.jobs import MAX_SEEDS, check_jobs, require_all_done, run_jobs
from rllib_models.tables import format_csv
from rllib_models.tasks.d2d_tables import QUANTITIES, get_label
from rllib_models.training.config import parse_assignments, require_effect
from rllib_models.training.console import print_tables
from rllib_models.training.run_directory import RunDirectory, write_atomically
from rllib_models.training.signals import ignore_broken_pipe

_QUICK_SETTINGS = {"steps": 1000}


def _draw_experiment(experiment: str, algorithms: Mapping[str, SeedResults]) -> Figure:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    # With 30 pairs nearly every slot has a collision, so the paper counts them.
    collision_metric = "collisions" if experiment == "fig5" else "collision_probability"
    metrics = "reward", collision_metric, "access_rate", "throughput_mbps"
    for axes, metric in zip(figure.subplots(2, 2).flat, metrics, strict=True):
        for name, runs in algorithms.items():
            curves = runs.smooth_curves(metric)
            mean, interval = curves.mean(axis=0), compute_half_interval(curves)
            axes.plot(runs.slots, mean, label=name, linewidth=1.3)
            axes.fill_between(runs.slots, mean - interval, mean + interval, alpha=0.12)
        for contender, style in zip(list(runs.results[0]["scores"])[1:], (":", "--"), strict=True):
            level = runs.get_test_metric(metric, contender).mean()
            axes.axhline(level, color="black", linestyle=style, linewidth=1, label=get_label(contender))
        axes.set(xlabel="Slots", ylabel=QUANTITIES[metric].label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=8, frameon=False)
    return figure


def _iterate_curve_rows(study: Study) -> Iterator[list]:
    yield ["experiment", "algorithm", "slot", *(f"{metric}{part}" for metric in METRICS for part in ("", "_interval"))]
    for experiment, algorithms in study.items():
        for name, runs in algorithms.items():
            columns = [
                part
                for curves in map(runs.smooth_curves, METRICS)
                for part in (curves.mean(axis=0), compute_half_interval(curves))
            ]
            for slot, *values in zip(runs.slots, *columns, strict=True):
                yield [experiment, name, int(slot), *values]


def _write_csv(path: Path, rows: Iterable[list]) -> None:
    write_atomically(path, format_csv(rows).encode("utf-8-sig"))  # Excel needs the BOM to decode "±".


@ignore_broken_pipe()
def reproduce(args: Namespace) -> int:
    """Train the missing runs, then write the figures and tables. Returns the exit status."""
    seed_count = args.seeds if args.seeds is not None else 2 if args.quick else 20
    if not 1 <= seed_count <= MAX_SEEDS or (args.num_env_runners or 0) < 0:
        raise SettingsError(f"--seeds must be from 1 to {MAX_SEEDS:,}, and --num-env-runners must not be negative")
    directory = Path(args.out or ("runs/reproduce-quick" if args.quick else "runs/reproduce"))
    changes = (_QUICK_SETTINGS if args.quick else {}) | parse_assignments(args.set)
    if fixed := changes.keys() & {"algo", "seed", "minutes", "mean_field", "actor.kind", "num_env_runners"}:
        raise SettingsError(f"reproduce chooses {min(fixed)} itself")
    jobs = {
        experiment: {name: plan_jobs(directory, experiment, name, range(seed_count), changes) for name in ALGORITHMS}
        for experiment in args.experiments
    }
    if not (directory / RUNS_DIRECTORY).is_dir():
        RunDirectory(directory).require_unused()
    all_jobs = [job for plans in jobs.values() for planned in plans.values() for job in planned]
    inapplicable = [job.run.task.config.find_inapplicable_settings() for job in all_jobs]
    unused = {key: value for key, value in changes.items() if all(key in keys for keys in inapplicable)}
    require_effect(all_jobs[0].run.task.config, unused)
    check_jobs(all_jobs)
    with RunDirectory(directory).acquire_lock():
        require_all_done(run_jobs(all_jobs, evaluate_without_report, args.address, args.num_env_runners))
        study = {
            experiment: {name: SeedResults([job.read_results() for job in planned]) for name, planned in plans.items()}
            for experiment, plans in jobs.items()
        }
        tables = {experiment: build_summary_table(experiment, algorithms) for experiment, algorithms in study.items()}
        tables["claims"] = build_claims_table(study)
        for name, table in tables.items():
            _write_csv(directory / f"{name}.csv", [table.header, *table.rows])
        for experiment, algorithms in study.items():
            write_atomically(directory / f"{experiment}.png", render_png(_draw_experiment(experiment, algorithms)))
        _write_csv(directory / "curves.csv", _iterate_curve_rows(study))
    print_tables(tables.values())
    minutes = sum(job.read_results()["seconds"] for job in all_jobs) / 60
    print(f"{len(all_jobs)} runs trained for {minutes:.1f} minutes in all. Figures and tables are in {directory}")
    return 0
