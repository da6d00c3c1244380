"""Settings of the spiking networks. docs/actor.md describes each field."""

from typing import Literal

from pydantic import Field

from d2d_env.core.settings import Settings


class SpikingSettings(Settings):
    """The population-coded network's settings. The neuron's defaults are PopSAN's; the sizes are smaller."""

    time_steps: int = Field(4, ge=1, le=256)
    coding: Literal["regular", "probabilistic"] = "regular"
    encoder_neurons: int = Field(4, ge=1, le=256)
    encoder_range: float = Field(1.5, gt=0)
    encoder_sigma: float = Field(0.7, gt=0)
    encoder_charge: float = Field(0.5, ge=0, lt=1)
    """Regular coding: a neuron's initial charge, as a fraction of a spike's. PopSAN uses 0."""
    decoder_neurons: int = Field(12, ge=1, le=256)
    current_decay: float = Field(0.5, ge=0, lt=1)
    voltage_decay: float = Field(0.75, ge=0, lt=1)
    threshold: float = Field(0.5, gt=0)
    surrogate: Literal["gaussian", "rectangular"] = "rectangular"
    surrogate_width: float = Field(0.5, gt=0)
    """The half-width of the rectangular window, or the standard deviation of the Gaussian (√σ in equation 12)."""


class EventSettings(Settings):
    """The event-driven network's settings. The comparator MLP uses `comparators` too."""

    comparators: int = Field(15, ge=1, le=255)
    leaky_share: float = Field(1, ge=0, le=1)
