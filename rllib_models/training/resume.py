"""The checks of `--resume`. All of them run before anything is written."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from d2d_env.core.settings import SettingsError
from rllib_models.algorithms.config import RunConfig
from rllib_models.tasks.base import Task, describe_differences
from rllib_models.training import RunError
from rllib_models.training.config import (
    RESUMABLE_SETTINGS,
    apply_changes,
    create_task,
    dump_fixed_settings,
    parse_config,
)
from rllib_models.training.migrations import migrate_config
from rllib_models.training.run_directory import RunDirectory


def load_resumed_task(run_directory: RunDirectory, changes: Mapping[str, Any]) -> Task:
    """Load the stored task with `changes`, which may touch only `RESUMABLE_SETTINGS`. The caller holds the lock."""
    checkpoint = run_directory.read_checkpoint()
    if checkpoint and not run_directory.config_file.exists():
        values = migrate_config(checkpoint["config"], run_directory.checkpoint_file)
    else:
        values = run_directory.read_values()
    stored, config = parse_config(values), parse_config(apply_changes(values, changes))
    if changed := describe_differences(dump_fixed_settings(config), dump_fixed_settings(stored)):
        allowed = ", ".join(sorted(RESUMABLE_SETTINGS & type(config).model_fields.keys()))
        raise SettingsError(f"a resumed run cannot change {next(iter(changed))}; it can change {allowed}")
    task = create_task(config)
    if checkpoint:
        run_directory.require_trained_with(stored, checkpoint["config"])
        _require_remaining_budget(config, checkpoint["config"], checkpoint["row"])
        with suppress(RunError):  # Missing or damaged weights are restored from the checkpoint.
            task.load_policy(run_directory.read_weights())  # Checks their shapes.
    return task


def _require_remaining_budget(config: RunConfig, previous: Mapping[str, Any], row: Mapping[str, float]) -> None:
    """Refuse a new limit that is already passed: the stored config would then misstate the run's length."""
    if (config.steps, config.minutes) == (previous.get("steps"), previous.get("minutes")):
        return
    for key, used, spec in ("steps", row["steps"], ",.0f"), ("minutes", row["elapsed_s"] / 60, ".3g"):
        if (limit := getattr(config, key)) and used >= limit:
            raise RunError(
                f"the limit of {limit:{spec}} {key} is already passed: the run has trained for {used:{spec}}. "
                f"A limit counts from the run's start, so give a larger --{key}"
            )
