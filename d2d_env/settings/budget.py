"""The link budget: powers, noise and SINR limits."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from d2d_env.core.settings import require_ordered
from d2d_env.core.units import db_to_linear
from d2d_env.settings import Inapplicable, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

Decibels = Annotated[float, Field(ge=-30, le=120)]


class BudgetSettings(ScenarioPart):
    """An SINR limit of None is disabled."""

    num_power_levels: int = Field(30, ge=1, le=10_000)
    power_levels: Literal["linear", "db"] | tuple[Decibels, ...] = "linear"
    power_range_db: float = Field(30, gt=0, le=100)
    max_power_dbm: Decibels = 30
    cu_power_dbm: Decibels = 25
    bandwidth_hz: float = Field(10e6, ge=1, le=1e11)
    noise_dbm_per_hz: float = Field(-174, ge=-250, le=0)
    bs_noise_figure_db: float = Field(0, ge=0, le=50)
    pair_noise_figure_db: float = Field(0, ge=0, le=50)
    min_cu_sinr_db: Decibels | None = 3
    min_pair_sinr_db: Decibels | None = 3
    max_sinr_db: Decibels | None = 30
    snr_gap_db: float = Field(0, ge=0, le=30)

    @field_validator("power_levels", mode="wrap")
    @classmethod
    def _check_levels(cls, value: Any, validate: Any) -> Any:
        message = f"give 'linear', 'db', or a rising list of powers from −30 to 120 dBm, not {value!r:.80}"
        try:
            levels = validate(value)
        except ValueError:
            raise ValueError(message) from None
        if not levels or (isinstance(levels, tuple) and any(low >= high for low, high in pairwise(levels))):
            raise ValueError(message)
        return levels

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        if scenario.cus_per_channel:
            require_ordered(scenario, "min_cu_sinr_db", "max_sinr_db")
        require_ordered(scenario, "min_pair_sinr_db", "max_sinr_db")

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if not scenario.cus_per_channel:
            yield ["cu_power_dbm", "bs_noise_figure_db", "min_cu_sinr_db"], "the network has no CUs"
        if scenario.num_power_levels == 1:
            yield ["power_range_db"], "num_power_levels is 1"
            # Giving or removing a list also changes max_power_dbm.
            if isinstance(scenario.power_levels, str) and isinstance(scenario.get_defaults()["power_levels"], str):
                yield ["power_levels"], "num_power_levels is 1"
        if scenario.power_levels != "db":
            yield ["power_range_db"], f"power_levels is {scenario.power_levels!r:.80}, not 'db'"

    @property
    def noise_dbm(self) -> float:
        """The noise power in one channel, without a receiver's noise figure."""
        return self.noise_dbm_per_hz + 10 * math.log10(self.bandwidth_hz)

    @property
    def level_weights(self) -> np.ndarray:
        """The power of each level as a multiple of the lowest, shape (L,)."""
        count = self.num_power_levels
        if self.power_levels == "linear":
            return np.arange(1.0, count + 1)  # Equation 1.
        levels_db = np.linspace(0, self.power_range_db, count) if self.power_levels == "db" else self.power_levels
        return db_to_linear(np.subtract(levels_db, levels_db[0]))

    @property
    def level_shares(self) -> np.ndarray:
        """The power of each level as a fraction of the maximum, shape (L,)."""
        weights = self.level_weights
        return weights / weights[-1]
