"""Packet arrivals and the episode length."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from d2d_env.core.plugins import Plugin, require_known
from d2d_env.core.settings import Settings, SettingsError
from d2d_env.settings import Inapplicable, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


class Traffic(Settings):
    """The packets of one pair, which all have the same size.

    Attributes:
        model: "poisson" (default), "periodic", "payload", or a function from `Arrivals` to packet counts (B, J).
        packets_per_s: Mean arrival rate. Default 50.
        packet_bits: Packet size in bits. Default 12,000.
        deadline_s: Time in seconds after which a packet is dropped. Default None: no deadline.
        buffer_packets: Queue capacity in packets. Default None: unlimited.
    """

    MAX_PACKETS_PER_SLOT: ClassVar[int] = 10**6  # Bounds a built-in mean, and the result of a user's function.

    model: Plugin = "poisson"
    packets_per_s: float = Field(50, ge=0)
    packet_bits: int = Field(12_000, ge=1, le=10**12)
    deadline_s: float | None = Field(None, gt=0, le=1e9)
    buffer_packets: int | None = Field(None, ge=1, le=10**15)

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        require_known("model", self.model, ["poisson", "periodic", "payload"])
        return self


def merge_traffic(base: Any, change: Any) -> dict[str, Any] | None:
    """Apply `change` to the keys of the traffic `base`. A name or a function changes the key `model`."""
    if change is None:
        return None
    if isinstance(change, str) or callable(change):
        change = {"model": change}
    if not isinstance(change, Mapping | Traffic):
        raise SettingsError(f"traffic must be None, a model, or a mapping of its settings, not {change!r:.80}")
    return dict(base or {}) | dict(change)


class TrafficSettings(ScenarioPart):
    """The traffic, and the episode length, which bounds a packet's wait."""

    traffic: Traffic | None = None
    max_cycles: int = Field(100, ge=1, le=10**9)

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        if scenario.deadline_slots == 0:
            raise ValueError(f"traffic.deadline_s is shorter than one slot, and slot_s is {scenario.slot_s}")
        if scenario.packets_per_slot > Traffic.MAX_PACKETS_PER_SLOT:
            raise ValueError(
                f"traffic.packets_per_s gives {scenario.packets_per_slot:.3g} packets in a slot; "
                f"the limit is {Traffic.MAX_PACKETS_PER_SLOT:,}"
            )
        if scenario.max_cycles > scenario.recorded_slots:
            raise ValueError(
                f"max_cycles is {scenario.max_cycles:,}, but {scenario.recording} holds only "
                f"{scenario.recorded_slots:,} slots of {scenario.slot_s:g} s; shorten max_cycles or slot_s"
            )

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if scenario.traffic is not None and scenario.traffic.model == "payload":
            yield ["traffic.packets_per_s", "traffic.buffer_packets"], "traffic.model='payload' sends one packet"


def check_deadline(scenario: Scenario) -> None:
    """Reject a deadline that the end of the episode would cut short."""
    if (deadline_slots := scenario.deadline_slots or 0) > scenario.max_cycles:
        raise SettingsError(
            f"traffic.deadline_s is {deadline_slots:,} slots of slot_s={scenario.slot_s:g}, but the episode ends after "
            f"max_cycles={scenario.max_cycles:,}; also set max_cycles, to at least {deadline_slots:,}"
        )
