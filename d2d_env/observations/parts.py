"""The named parts of the built-in observations, their sizes and their units."""

from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box
from numpy import float32

from d2d_env.radio.ordering import make_consecutive_slices

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

DB_PER_UNIT = 30.0
"""Observations hold decibels divided by this."""

LOW, HIGH = -2.0, 4.0
"""The bounds of those values: −60 dB to 120 dB."""

_LOCAL = ("own_snr", "bs_inr", "cu_inr", "cu_sinr", "last_sinr", "last_channel", "last_power", "success", "collision")
_REPORTS = ("report_snr", "report_inr", "report_harm")
_QUEUE = ("queue", "queue_age")

STARTS = np.dtype([(name, np.int64) for name in (*_LOCAL, *_QUEUE, "interference", "bs_interference", *_REPORTS)])
"""The first column of each part."""

_FRACTIONS = ("last_channel", "last_power", "success", "collision", "queue_age")  # The parts that lie in [0, 1].


def _assign_slices(sizes: dict[str, int]) -> dict[str, slice]:
    return dict(zip(sizes, make_consecutive_slices(list(sizes.values())), strict=True))


def _get_queue_sizes(scenario: Scenario) -> dict[str, int]:
    return dict.fromkeys(_QUEUE if scenario.traffic else (), 1)


def _get_local_sizes(scenario: Scenario) -> dict[str, int]:
    channels, bands, has_cus = scenario.num_channels, scenario.num_bands, scenario.cus_per_channel > 0
    return dict.fromkeys(_LOCAL, 1) | {
        "own_snr": bands,
        "bs_inr": bands * has_cus,
        "cu_inr": channels * has_cus,
        "cu_sinr": channels * has_cus,
        "last_channel": channels + 1,
        **_get_queue_sizes(scenario),
    }


def local_layout(scenario: Scenario) -> dict[str, slice]:
    """Return the slice of each part of the `local` observation. The `reports` observation starts with the same parts.

    Args:
        scenario: The env's settings, `env.unwrapped.scenario`.
    """
    return _assign_slices(_get_local_sizes(scenario))


def get_built_in_layout(scenario: Scenario) -> dict[str, slice]:
    """Return the slice of each part of the scenario's observation. A user's observation has no named parts."""
    if scenario.observation == "paper":
        return _assign_slices({"cu_sinr": scenario.num_channels} | _get_queue_sizes(scenario))
    if scenario.observes_reports:
        reports = dict.fromkeys(_REPORTS, scenario.num_channels * scenario.num_reports)
        local = _get_local_sizes(scenario)
        interference = {"interference": scenario.num_channels, "bs_interference": local["cu_sinr"]}
        return _assign_slices(local | interference | reports)
    return local_layout(scenario) if scenario.observation == "local" else {}


def build_observation_space(layout: dict[str, slice]) -> Box:
    sizes = [columns.stop - columns.start for columns in layout.values()]
    is_fraction = np.repeat([name in _FRACTIONS for name in layout], sizes)
    return Box(np.where(is_fraction, 0, LOW).astype(float32), np.where(is_fraction, 1, HIGH).astype(float32))


def pack_part_starts(layout: dict[str, slice]) -> np.ndarray:
    """Return the bytes of a `STARTS` record, for kernels. A part that is not in `layout` gets 0."""
    starts = np.zeros(1, STARTS)
    for name, columns in layout.items():
        starts[name] = columns.start
    return starts.view(np.uint8)
