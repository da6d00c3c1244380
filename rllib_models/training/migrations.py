"""Conversion of earlier run formats to the current one, in memory. No other module knows an earlier format."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from d2d_env.core.settings import SettingsError
from d2d_env.files.recordings import STORED_COPY_PATTERN
from rllib_models.actors.settings import RENAMED_FEATURES
from rllib_models.algorithms.config import D2DConfig, RunConfig
from rllib_models.learning.scaling import compute_lr_factor, get_runner_batch_scale
from rllib_models.learning.settings import ACSettings, PPOSettings
from rllib_models.tables import POLICY
from rllib_models.training import RunError

FORMAT_VERSION = 4
"""Of the run directory and of its config. A config without `format_version` has this format."""

Values = dict[str, Any]

_DEFAULT_MODEL_RANGE_GHZ = 1.4, 2.8  # The carriers that the `default` path-loss model accepts since format 2.
_UNLIMITED_GAP_S = 1e9  # Longer than any recording.


def migrate_config(stored: Mapping[str, Any], source: Path) -> Values:
    """Convert the settings from the file `source` to the current format. Stored recordings lie beside that file."""
    values = {key: value for key, value in stored.items() if value is not None or key in RunConfig.model_fields}
    version = values.pop("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise SettingsError(
            f"{source} has format {version!r:.20}, and this release reads up to {FORMAT_VERSION}; upgrade d2d-env"
        )
    for key, value in _get_section(values, "env").items():
        if isinstance(value, str) and STORED_COPY_PATTERN.fullmatch(value):
            values = _update_section(values, "env", {key: str(source.with_name(value))})
    for old_version, step in _CONFIG_STEPS:
        if version <= old_version and values.get("algo", "ppo") in ("ppo", "ac"):
            values = step(values)
    return values


def _get_section(values: Values, name: str) -> Values:
    """Return a section, or an empty one if it is missing or malformed. Validation reports the latter."""
    return section if isinstance(section := values.get(name), dict) else {}


def _update_section(values: Values, name: str, changes: Values) -> Values:
    return values | {name: _get_section(values, name) | changes} if isinstance(values.get(name, {}), dict) else values


def _allow_extrapolation(values: Values) -> Values:
    """Let the `default` path-loss model extrapolate to a carrier that it now refuses."""
    env, (low_ghz, high_ghz) = _get_section(values, "env"), _DEFAULT_MODEL_RANGE_GHZ
    if isinstance(carrier_ghz := env.get("carrier_ghz"), int | float) and not low_ghz <= carrier_ghz <= high_ghz:
        for key in "bs_pathloss", "d2d_pathloss":
            match env.get(key, "default"):
                case "default" | {"model": "default"}:
                    values = _update_section(values, "env", {key: {"model": "default", "extrapolate": True}})
    return values


def _drop_removed_settings(values: Values) -> Values:
    """Drop the warm start and the toll."""
    return values | {
        section: {key: value for key, value in values[section].items() if key != removed}
        for section, removed in {"actor": "warm_start", "ppo": "toll", "ac": "toll"}.items()
        if _get_section(values, section)
    }


def _divide_batch_among_runners(values: Values) -> Values:
    """Keep the total batch and the learning rates, which now grow with the number of runners."""
    runner_count, algo = values.get("num_env_runners"), values.get("algo", "ppo")
    if not (isinstance(runner_count, int) and runner_count > 1):
        return values
    old = dict((PPOSettings if algo == "ppo" else ACSettings).parse(values.get(algo, {})))
    scale = runner_count * get_runner_batch_scale(runner_count)
    sizes = {key: math.ceil(old[key] / scale) for key in ("num_envs", "minibatch_slots")}
    rates = {key: old[key] / compute_lr_factor(scale) for key in ("lr", "critic_lr") if key in old}
    return _update_section(values, algo, sizes | rates)


def _keep_population_coding(values: Values) -> Values:
    """Keep the population-coded network or plain MLP, the decibel features, and PPO on sampled rewards."""
    old_defaults: Values = {"actor": {"event_driven": False, "features": "decibels", "memory": False}}
    for name, defaults in (old_defaults | {"ppo": {"exact": False}}).items():
        values = _update_section(values, name, defaults | _get_section(values, name))
    return values


def _keep_bridging_gaps(values: Values) -> Values:
    """Keep interpolating across every gap in tracks: `max_gap_s: null` now chooses a limit."""
    env = _get_section(values, "env")
    if env.get("tracks") is not None and env.get("max_gap_s") is None:
        return _update_section(values, "env", {"max_gap_s": _UNLIMITED_GAP_S})
    return values


def _rename_features(values: Values) -> Values:
    names = _get_section(values, "actor").get("features")
    if not isinstance(names, list):
        return values
    return _update_section(values, "actor", {"features": [RENAMED_FEATURES.get(str(name), name) for name in names]})


_CONFIG_STEPS: list[tuple[int, Callable[[Values], Values]]] = [
    (2, _drop_removed_settings),
    (1, _allow_extrapolation),
    (1, _divide_batch_among_runners),
    (2, _keep_population_coding),
    (3, _keep_bridging_gaps),
    (3, _rename_features),
    (3, D2DConfig.drop_inapplicable),  # It validates the settings, so it comes after every step that renames one.
]
"""The steps for a D2D config, in order, each with the newest format that needs it. A DQN config needs none."""


def migrate_origin(origin: Values) -> Values:
    """Up to format 3, origin.json did not identify the source's experiment. The weights' digest replaces that."""
    return {"experiment_id": origin["weights_sha256"]} | origin


def is_evaluation_outdated(results: Values) -> bool:
    """Return whether evaluation.json has metrics that format 4 redefined: those with traffic or with a recording."""
    metrics = results.get("scores", {}).get(POLICY, {})
    return "cu_rate_loss" not in metrics and ("delivery_ratio" in metrics or results.get("recorded", False))


def migrate_checkpoint(checkpoint: Values, file: Path, metrics_file: Path, read_config: Callable[[], Values]) -> Values:
    """Complete a checkpoint of format 1, which held neither the config nor the metrics, and only one replay buffer."""
    if "metrics" in checkpoint:
        return checkpoint
    last_row, row_count, state = checkpoint["row"], checkpoint["num_rows"], checkpoint["task"]
    if row_count and metrics_file.exists():
        metrics = _read_first_rows(metrics_file, last_row, row_count)
    else:
        metrics = {name: np.array([value], float) for name, value in last_row.items()} if row_count else {}
    if metrics:  # Dated backwards from the checkpoint.
        metrics["unix_time_s"] = file.stat().st_mtime - last_row["elapsed_s"] + metrics["elapsed_s"]
    if state.get("replay"):
        state = state | {"replay": [state["replay"]]}
    return checkpoint | {"metrics": metrics, "config": read_config(), "task": state}


def _read_first_rows(file: Path, last_row: dict[str, float], row_count: int) -> dict[str, np.ndarray]:
    try:
        table = np.genfromtxt(file, delimiter=",", names=True, ndmin=1, max_rows=row_count, encoding="utf-8-sig")
        columns = {name: table[name] for name in last_row}
        is_ordered = len(table) == row_count and (np.diff(columns["steps"]) > 0).all()
        if is_ordered and columns["steps"][-1] == last_row["steps"] and np.isfinite(columns["elapsed_s"]).all():
            return columns
    except ValueError, IndexError:
        pass
    raise RunError(
        f"{file} no longer holds the run's {row_count} rows as comma-separated numbers; did a spreadsheet save it? "
        "Restore it, or move it away to resume without the earlier rows"
    )
