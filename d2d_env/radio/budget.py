"""The link budget in the linear units of the kernels."""

import math
from typing import TYPE_CHECKING

from d2d_env.core.units import db_to_linear

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


def compute_budget_constants(scenario: Scenario) -> dict[str, float]:
    """Return the power, noise and SINR fields of `Constants`."""

    def to_linear(value_db: float | None, default: float = 0) -> float:
        return float(default if value_db is None else db_to_linear(value_db))

    max_power = to_linear(scenario.max_power_dbm - scenario.noise_dbm)
    return {
        "cu_power": to_linear(scenario.cu_power_dbm - scenario.noise_dbm),
        "max_power": max_power,
        "lowest_power": max_power / float(scenario.level_weights[-1]),
        "bs_noise": to_linear(scenario.bs_noise_figure_db),
        "rx_noise": to_linear(scenario.pair_noise_figure_db),
        "min_cu_sinr": to_linear(scenario.min_cu_sinr_db),
        "min_pair_sinr": to_linear(scenario.min_pair_sinr_db),
        "max_sinr": to_linear(scenario.max_sinr_db, math.inf),
        "inverse_gap": to_linear(-scenario.snr_gap_db),
    }
