"""The layout of a pair's observation: named parts, concatenated in one array."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from d2d_env.observations.parts import DB_PER_UNIT, get_built_in_layout, local_layout

__all__ = ["DB_PER_UNIT", "get_observation_size", "local_layout", "observation_layout"]


def observation_layout(scenario: Any, mean_field: bool = False) -> dict[str, slice]:
    """Return the slice of each named part of an observation.

    Args:
        scenario: The `Scenario`. A user's observation function gives one part, "own".
        mean_field: Whether to add the mean action's histograms, "mean_channel" and "mean_level". Default: False.
    """
    if not (layout := get_built_in_layout(scenario)):
        from d2d_env.observations.observer import Observer  # It imports numba, which validating settings must not.

        layout = Observer(scenario).layout
    if not mean_field:
        return layout
    start, (num_channels, num_levels) = max(part.stop for part in layout.values()), scenario.codec.factors
    middle = start + num_channels
    return layout | {"mean_channel": slice(start, middle), "mean_level": slice(middle, middle + num_levels)}


def get_observation_size(scenario: Any, mean_field: bool) -> int:
    """Return the length of a pair's observation, with or without the mean action's histograms."""
    return max(part.stop for part in observation_layout(scenario, mean_field).values())


def extend_box(space: Box, width: int) -> Box:
    """Return a flat float32 space with `width` more values in [0, 1]."""
    return Box(np.append(space.low, np.zeros(width)).astype("f"), np.append(space.high, np.ones(width)).astype("f"))
