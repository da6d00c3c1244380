"""Path loss, shadowing, antennas and fading."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from d2d_env.core.plugins import Plugin, is_user_function, require_known
from d2d_env.files.measured_gains import MeasuredGains
from d2d_env.radio.propagation import PathLossSetting, check_pathloss, list_unused_d2d_parameters
from d2d_env.settings import Inapplicable, Metres, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

AntennaGain = Annotated[float, Field(ge=-30, le=50)]

_REPLACED_BY_GAINS = [
    *("bs_pathloss", "d2d_pathloss", "min_link_distance_m"),
    *("shadowing_db", "d2d_shadowing_db", "shadowing_distance_m"),
    *("bs_antenna_gain_db", "cu_antenna_gain_db", "pair_antenna_gain_db", "direct_gain_db"),
]


class PropagationSettings(ScenarioPart):
    """`bs_pathloss` is for every path with a BS at one end, and `d2d_pathloss` for the others."""

    carrier_ghz: float = Field(2, gt=0, le=300)
    bs_pathloss: PathLossSetting = "default"
    d2d_pathloss: PathLossSetting = "default"
    min_link_distance_m: Metres = 3
    shadowing_db: float = Field(8, ge=0, le=30)
    d2d_shadowing_db: float | None = Field(None, ge=0, le=30)
    shadowing_distance_m: Metres = 25
    bs_antenna_gain_db: AntennaGain = 0
    cu_antenna_gain_db: AntennaGain = 0
    pair_antenna_gain_db: AntennaGain = 0
    direct_gain_db: AntennaGain = 0
    gains: MeasuredGains | None = None
    fading: bool | Plugin = Field(True, union_mode="left_to_right")

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        require_known("fading", scenario.fading, [True, False, "jakes", "independent"])
        for link, setting in scenario.pathloss_by_link.items():
            check_pathloss(setting, link, scenario.carrier_ghz)
        if scenario.gains is not None:
            scenario.gains.check_compatibility(scenario)

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if scenario.gains is not None:
            yield _REPLACED_BY_GAINS, "gains replaces path loss, shadowing and antenna gains"
        if not scenario.has_doppler and all(map(is_user_function, scenario.pathloss_by_link.values())):
            yield ["carrier_ghz"], f"neither a built-in path-loss model nor fading={scenario.fading!r} reads it"
        if not scenario.num_base_stations:
            yield ["bs_pathloss", "bs_antenna_gain_db"], "num_base_stations is 0"
            if scenario.d2d_shadowing_db is not None:
                yield ["shadowing_db"], "num_base_stations is 0, so d2d_shadowing_db applies to every path"
        if not scenario.cus_per_channel:
            yield ["cu_antenna_gain_db"], "the network has no CUs"
        if scenario.downlink:
            yield ["d2d_pathloss", "d2d_shadowing_db"], "downlink is true, so every path has a BS at one end"
            yield ["direct_gain_db"], "downlink is true, so a BS's links share one gain to each user"
            # The default must be inactive too, or lowering it would have an effect.
            distance_floor_m = max(scenario.min_link_distance_m, scenario.get_defaults()["min_link_distance_m"])
            is_static_cell = scenario.drawn_layout == "cells" and not scenario.mobility
            if is_static_cell and distance_floor_m <= scenario.min_bs_distance_m:
                yield ["min_link_distance_m"], f"no downlink is under min_bs_distance_m={scenario.min_bs_distance_m:g}"
        unused_parameters = list_unused_d2d_parameters(scenario.d2d_pathloss)
        yield [f"d2d_pathloss.{name}" for name in unused_parameters], "the model reads it only on paths to a BS"
        if not scenario.mobility:
            yield ["shadowing_distance_m"], "mobility is false"
        if not scenario.has_shadowing:
            yield ["shadowing_distance_m"], "no path has shadowing"

    @property
    def has_doppler(self) -> bool:
        """Whether the fading is a built-in model whose correlation follows the Doppler shift."""
        return self.fading in (True, "jakes")
