"""From a user's keywords to complete settings: files are loaded, then the preset and the implied values fill in."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from d2d_env.core.settings import SettingsError
from d2d_env.files.measured_gains import MeasuredGains
from d2d_env.files.position_files import read_positions
from d2d_env.files.positions import Positions
from d2d_env.files.tracks import Tracks
from d2d_env.presets import PRESETS
from d2d_env.settings.agents import get_default_reward
from d2d_env.settings.budget import BudgetSettings
from d2d_env.settings.traffic import merge_traffic

type Values = dict[str, Any]


def load_files(values: Mapping[str, Any]) -> Values:
    """Return a copy of `values` in which `positions`, `tracks` and `gains` are loaded."""
    if values.get("tracks") is not None:
        for other in "positions", "gains":
            if values.get(other) is not None:
                raise SettingsError(f"give tracks or {other}, not both")
    loaders = {"positions": _load_positions, "tracks": Tracks.load, "gains": MeasuredGains.load}
    return {**values} | {key: load(values[key]) for key, load in loaders.items() if values.get(key) is not None}


def _load_positions(value: Any) -> Positions:
    return read_positions(value) if isinstance(value, str | os.PathLike) else Positions.parse(value)


def nest_traffic(values: Mapping[str, Any], base: Any) -> Values:
    """Return a copy of `values` whose `traffic` is `base`, changed by `traffic` and keys such as `traffic.model`."""
    nested = {key: value for key, value in values.items() if not str(key).startswith("traffic.")}
    nested["traffic"] = merge_traffic(base, values.get("traffic", base))
    if dotted := {key.partition(".")[2]: values[key] for key in values.keys() - nested.keys()}:
        nested["traffic"] = merge_traffic(nested["traffic"], dotted)
    return nested


def derive_implied(values: Mapping[str, Any]) -> dict[str, Values]:
    """Return the settings that loaded files and a list of power levels determine, by the name of their source."""
    implied: dict[str, Values] = {}
    if isinstance(levels := values.get("power_levels"), Sequence | np.ndarray) and not isinstance(levels, str):
        levels = BudgetSettings.parse({"power_levels": levels}).power_levels
        implied["power_levels"] = {"num_power_levels": len(levels), "max_power_dbm": levels[-1]}
    if (positions := values.get("positions")) is not None:
        implied["the positions"] = _count_nodes(positions)
    elif values.get("gains") is not None:  # The nearest neighbours are unknown.
        implied["gains without positions"] = {"num_neighbors": None}
    if (tracks := values.get("tracks")) is not None:
        implied["the tracks"] = {"mobility": True} | _count_nodes(tracks.positions)
    return implied


def _count_nodes(positions: Positions | None) -> Values:
    if positions is None:
        return {}
    channels = {"num_channels": len(positions.cu) // len(positions.bs)} if positions.cu else {}
    return channels | {"num_pairs": len(positions.rx), "num_base_stations": len(positions.bs)}


def derive_defaults(values: Mapping[str, Any]) -> Values:
    """Return the defaults that the preset, the traffic and the loaded files of `values` change."""
    defaults = {"reward": get_default_reward(values.get("traffic"))} | PRESETS.get(str(values.get("preset")), {})
    if (tracks := values.get("tracks")) is not None:
        defaults["speed_kmh"] = tracks.typical_speed_kmh  # For a policy's features. Each device has its own speed.
    for implied in derive_implied(values).values():
        defaults |= implied
    return defaults


def fill_defaults(values: Mapping[str, Any]) -> Values:
    """Complete a user's keywords. Raises a `ValueError` if one contradicts an implied value."""
    preset = PRESETS.get(str(values.get("preset")), {})
    values = nest_traffic(load_files(values), preset.get("traffic"))
    values = derive_defaults(values) | values
    for source, implied in derive_implied(values).items():
        for key, value in implied.items():
            if values[key] != value:
                raise ValueError(f"{key} is {values[key]}, but {source} give {value}")
    return values
