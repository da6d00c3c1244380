"""A comparison as tables for the terminal, and as CSV files."""

from collections.abc import Mapping

from d2d_env.metrics import flatten_metrics
from d2d_env.metrics.estimate import Estimate
from rllib_models.studies.comparison import PROBABILITIES, Comparison
from rllib_models.studies.grid import format_point, format_results_csv
from rllib_models.tables import MISSING, Table, format_with_interval
from rllib_models.tasks.d2d import has_random_topologies, require_d2d
from rllib_models.tasks.d2d_tables import QUANTITIES, build_score_tables, describe_episodes, get_label

_GRID_METRICS = "score", "d2d_rate", "p95_delay_ms"
_DIFFERENCE_METRICS = "score", "d2d_rate", "cu_outage", "jain_index"


def _find_changes(comparison: Comparison) -> dict[str, list[str]]:
    """List the settings, except the varied ones, that differ from each group's training."""
    point, changes = comparison.points[0], {}
    for name, [run, *_] in comparison.groups.items():
        differences = require_d2d(run.task, run.name).compare_with_training(comparison.get_scenario(run, point))
        changes[name] = [text for key, text in differences.items() if f"env.{key}" not in point.varied]
    return changes


def _format_cell(metrics: Mapping[str, Estimate], key: str) -> str:
    return QUANTITIES[key].format_cell(metrics[key].value, metrics[key].interval) if key in metrics else MISSING


def build_tables(comparison: Comparison) -> list[Table]:
    """Tabulate the runs, then all metrics of a single scenario, or the main metrics at each point."""
    changes, points, episode_count = _find_changes(comparison), comparison.points, comparison.num_episodes
    rows = [
        [
            name,
            ", ".join(str(run.task.config.seed) for run in group),
            format_with_interval(group[0].directory.read_trained_steps(), None, ","),
            ", ".join(changes[name]) or "nothing",
        ]
        for name, group in comparison.groups.items()
    ]
    title = "Runs that differ only in their seed are pooled, and their intervals cover seeds and episodes"
    tables = [Table(title, ["", "Seeds", "Steps", "Changed from training"], rows, has_notes=True)]
    changed = len(points) > 1 or any(changes.values())
    kinds = {(has_random_topologies(scenario), changed, scenario.recording is not None) for _, scenario in points}
    episodes = describe_episodes(episode_count, *kinds.pop()) if len(kinds) == 1 else f"{episode_count} episodes"
    if points[0].varied:
        defined = {key for results in comparison.results for result in results.values() for key in result.metrics}
        return tables + [_build_grid_table(comparison, key, episodes) for key in _GRID_METRICS if key in defined]
    [results], selected = comparison.results, [*comparison.groups, *comparison.select_baselines()]
    tables += build_score_tables({name: result.to_row() for name, result in results.items()}, episodes, [])
    rows = [
        [f"{name} − {get_label(other)}", *(_format_cell(metrics, key) for key in _DIFFERENCE_METRICS)]
        for name, other, metrics in comparison.compute_differences(results)
        if other in selected
    ]
    header = ["", *(QUANTITIES[key].column for key in _DIFFERENCE_METRICS)]
    return [*tables, Table("Differences, paired by episode", header, rows)]


def _build_grid_table(comparison: Comparison, key: str, episodes: str) -> Table:
    names, rows = [*comparison.groups, *comparison.select_baselines()], []
    for point, results in zip(comparison.points, comparison.results, strict=True):
        cells = [_format_cell(results[name].metrics, key) if name in results else MISSING for name in names]
        rows.append([format_point(point.varied), *cells])
    return Table(f"{QUANTITIES[key].label} on {episodes}, with 95% intervals", ["", *map(get_label, names)], rows)


def build_csv_files(comparison: Comparison) -> dict[str, bytes]:
    """Return each file's contents, by name. Each begins with a column for each varied setting."""
    means, differences, cdfs = [], [], []
    for (varied, _), results in zip(comparison.points, comparison.results, strict=True):
        for name, result in results.items():
            counts = {"seeds": len(comparison.groups.get(name, ())) or None, "episodes": comparison.num_episodes}
            means.append((varied, {"contender": name, **counts, **result.to_row()}))
            for index, probability in enumerate(PROBABILITIES):
                quantiles = {key: values[index] for key, values in result.quantiles.items()}
                cdfs.append((varied, {"contender": name, "probability": probability, **quantiles}))
        for name, other, metrics in comparison.compute_differences(results):
            differences.append((varied, {"contender": name, "minus": other, **flatten_metrics(metrics)}))
    files = {"results.csv": means, "differences.csv": differences, "cdfs.csv": cdfs}
    return {name: format_results_csv(rows) for name, rows in files.items()}
