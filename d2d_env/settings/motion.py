"""The slot length and the movement of the nodes."""

from typing import TYPE_CHECKING

from pydantic import Field

from d2d_env.settings import Inapplicable, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


class MotionSettings(ScenarioPart):
    """Without `mobility`, `speed_kmh` sets only the Doppler shift."""

    slot_s: float = Field(0.01, gt=0, le=60)
    speed_kmh: float = Field(3, ge=0, le=1000)
    mobility: bool = False
    speed_spread: float = Field(0.5, ge=0, lt=1)
    max_gap_s: float | None = Field(None, gt=0)

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        no_doppler = f"fading={scenario.fading!r} has no Doppler shift"
        if scenario.gains is not None:
            yield ["mobility"], "gains replaces the movement of the nodes"
        if (recording := scenario.recording) is not None or not scenario.mobility:
            reason = f"{recording.setting} replaces the movement" if recording else "mobility is false"
            yield ["speed_spread"], reason
            # With tracks and a Doppler shift, the radio does not read speed_kmh, but the actor's features do.
            if not scenario.has_doppler:
                yield ["speed_kmh"], f"{reason}, and {no_doppler}"
        if not (scenario.mean_gains_vary or scenario.has_doppler or scenario.traffic):
            yield ["slot_s"], f"there is no movement and no traffic, and {no_doppler}"
        if scenario.tracks is None:
            yield ["max_gap_s"], "tracks is None"
