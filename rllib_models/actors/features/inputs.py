"""The inputs of the formulas in `filter_state.py` and `formulas.py`: a pair's measurements, and scenario parameters.

Those formulas run on torch tensors, and in a kernel on `Lanes`, so they use only what both support: arithmetic,
comparisons that give 0 or 1, and a few methods. Powers are normalised by the noise, rates are in bit/s/Hz, and the
prefix `ln_` marks a natural logarithm. Stored weights depend on every constant in these modules.
"""

import math
from typing import Any, NamedTuple

from numba.extending import overload

from d2d_env.core.elementwise import Value
from d2d_env.core.jit import formula
from d2d_env.core.lanes import load_lanes
from d2d_env.observations.parts import DB_PER_UNIT, HIGH

Rows = Any
"""A tensor (rows, A, I). In a kernel: an array, the offset of the first row's Lanes, and the stride between rows."""

NEPERS_PER_UNIT = DB_PER_UNIT * math.log(10) / 10

MEASUREMENTS = (
    *("own_snr", "bs_inr", "interference", "bs_interference", "cu_sinr", "last_sinr"),
    *("last_channel", "last_silent", "last_power", "success", "collision", "mean_channel", "queue", "queue_age"),
)
"""The rows of `measurements`, named after the observation's parts. Three rows for each report follow them."""
OWN_SNR, BS_INR, INTERFERENCE, BS_INTERFERENCE, CU_SINR, LAST_SINR = range(6)
LAST_CHANNEL, LAST_SILENT, LAST_POWER, SUCCESS, COLLISION, MEAN_CHANNEL, QUEUE, QUEUE_AGE = range(6, 14)


class FeatureParameters(NamedTuple):
    """The scenario's parameters that a pair knows. SINRs are linear, and flags are 0 or 1."""

    max_sinr: float
    inverse_gap: float
    min_pair_sinr: float
    min_cu_sinr: float
    has_cus: float
    has_collisions: float  # The collision rule applies.
    measures_pairs: float  # The measured interference includes other pairs'.
    fading_variance: float  # Of the logarithm of a gain
    fading_correlation: float  # Between a CU's broadcast and the next slot
    error_variance: float  # Of the logarithm of a measurement
    cu_variance: float  # Of the next ln SINR around its forecast, in addition to the filter's variance
    pair_variance: float
    has_traffic: float
    reward_per_rate: float  # The `queue` reward for each bit/s/Hz delivered
    delay_penalty: float
    unit_rate: float  # The rate that earns `delivery_reward`


def get_row(rows: Rows, index: int) -> Value:
    """Get one row."""
    return rows[index]


@overload(get_row, strict=False, jit_options={"forceinline": True, "_nrt": False})
def _overload_get_row(rows: Rows, index: int) -> Any:
    return lambda rows, index: load_lanes(rows[0], rows[1] + index * rows[2])


@formula
def convert_to_linear(units: Value) -> Value:
    """Convert from observation units to a power ratio."""
    return (units * NEPERS_PER_UNIT).exp()


@formula
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """Interpolate linearly. The result is exactly `start` at a weight of 0, and `end` at 1."""
    return (1 - weight) * start + weight * end


@formula
def get_continuation_mask(measurements: Rows) -> Value:
    """Get 0 in an episode's first slot, and 1 in the others."""
    return (get_row(measurements, LAST_SILENT) + get_row(measurements, LAST_POWER) > 0) * 1.0


@formula
def get_absent_cu_mask(measurements: Rows) -> Value:
    """Get 1 where the BS reports that the CU is off air, and 0 elsewhere."""
    return (get_row(measurements, CU_SINR) >= HIGH) * 1.0
