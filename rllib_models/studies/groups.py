"""Loading the runs that a command names, and grouping the seeds of each experiment."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rllib_models.tasks.base import Task
from rllib_models.training.run_directory import RunDirectory


class LoadedRun(NamedTuple):
    """A run, with the `name` that the command line gave."""

    name: str
    directory: RunDirectory
    task: Task
    policy: Any


def load_runs(names: Iterable[str], allow_imports: bool) -> list[LoadedRun]:
    """Load each named run. A directory that is named twice counts once."""
    runs: dict[Path, LoadedRun] = {}
    for name in names:
        directory = RunDirectory(name)
        runs.setdefault(directory.path.resolve(), LoadedRun(name, directory, *directory.load(allow_imports)))
    return list(runs.values())


def group_runs(runs: Iterable[LoadedRun], reserved_names: Collection[str] = ()) -> dict[str, list[LoadedRun]]:
    """Group the runs that differ only in their seed, by a short name. A repeated seed starts another group."""
    groups, repeats = defaultdict(list), Counter[tuple[str, int]]()
    for run in runs:
        experiment_id, seed = run.directory.compute_experiment_id(run.task.config), run.task.config.seed
        groups[experiment_id, repeats[experiment_id, seed]].append(run)
        repeats[experiment_id, seed] += 1
    short_names = [_find_common_name(group) for group in groups.values()]
    named_groups = {}
    for name, group in zip(short_names, groups.values(), strict=True):
        if short_names.count(name) > 1 or not name:
            name = os.path.normpath(group[0].name) + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        while name in reserved_names or name in named_groups:
            name += " (run)"
        named_groups[name] = group
    return named_groups


def _find_common_name(group: Sequence[LoadedRun]) -> str:
    """Return "mlp" for runs/mlp-1 and runs/mlp-2, or for runs/mlp/seed-1 and runs/mlp/seed-2; "" if there is none."""
    paths = [os.path.abspath(run.name) for run in group]
    if len(paths) == 1:
        return os.path.basename(paths[0])
    stems = {re.sub(r"[-_/\\]*(seed[-_=]?)?\d+$", "", path) for path in paths}
    return os.path.basename(stems.pop()) if len(stems) == 1 else ""
