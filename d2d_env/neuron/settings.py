"""The settings of the neuron and its inputs. They import no numba."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from d2d_env.core.settings import Settings, SettingsError

MAX_TIME_STEPS = 10**11
MAX_MEAN_COUNT = 1e8  # Input spikes per time step from one population.

TimeConstant = Annotated[float, Field(ge=1e-3, le=1e6)]
Potential = Annotated[float, Field(ge=-1e3, le=1e3)]
Population = Annotated[int, Field(ge=0, le=10**9)]

# The neuron of Kuhn, Aertsen and Rotter (2004). Its leak conductance is 250 pF / 15 ms = 16.667 nS.
CONDUCTANCE_DEFAULTS = {
    "num_exc": 1000,
    "num_inh": 1000,
    "tau_membrane_ms": 15.0,
    "tau_exc_ms": 0.2,
    "reset_mv": -60.0,
    "threshold_mv": -50.0,
}
_SYNAPSE_SETTINGS = {
    "current": ("exc_weight_pa", "inh_weight_pa"),
    "conductance": ("exc_weight_ns", "inh_weight_ns", "exc_reversal_mv", "inh_reversal_mv"),
}


class NeuronSettings(Settings):
    """A leaky integrate-and-fire neuron with alpha-shaped synapses. Each name ends in its unit.

    With `synapse="current"` this is NEST's `iaf_psc_alpha` with its defaults. With `synapse="conductance"` it is
    `iaf_cond_alpha`, and `CONDUCTANCE_DEFAULTS` replace the defaults below. A weight is the peak of one spike's
    current or conductance.
    """

    selectors: ClassVar[set[str]] = {"synapse"}
    """The settings that select the defaults of the others."""

    synapse: Literal["current", "conductance"] = "current"
    num_exc: Population = 16_000
    num_inh: Population = 4_000
    exc_weight_pa: float = Field(50.0, ge=0, le=1e6)
    inh_weight_pa: float = Field(-50.0, le=0, ge=-1e6)
    exc_weight_ns: float = Field(7.1, gt=0, le=1e6)
    inh_weight_ns: float = Field(3.7, gt=0, le=1e6)
    exc_reversal_mv: Potential = 0.0
    inh_reversal_mv: Potential = -75.0
    bias_pa: float = Field(0.0, ge=-1e9, le=1e9)
    capacitance_pf: float = Field(250.0, ge=1e-3, le=1e9)
    tau_membrane_ms: TimeConstant = 10.0
    tau_exc_ms: TimeConstant = 2.0
    tau_inh_ms: TimeConstant = 2.0
    refractory_ms: float = Field(2.0, ge=0, le=1e6)
    rest_mv: Potential = -70.0
    reset_mv: Potential = -70.0
    threshold_mv: Potential = -55.0
    time_step_ms: float = Field(0.1, ge=1e-3, le=10)

    @classmethod
    def parse_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Validate a user's keywords, and refuse a changed setting that can have no effect."""
        settings = cls.parse(keywords)
        for name, reason in settings.find_inapplicable_settings().items():
            if name in keywords and name in settings.dump_changed():
                raise SettingsError(f"{name}={keywords[name]!r} has no effect: {reason}")
        return settings

    @classmethod
    def get_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that the `selectors` in `values` select."""
        return CONDUCTANCE_DEFAULTS if values.get("synapse") == "conductance" else {}

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, values: Any) -> Any:
        return {**cls.get_defaults(values), **values} if isinstance(values, Mapping) else values

    @model_validator(mode="after")
    def _check_neuron(self) -> Self:
        if self.reset_mv >= self.threshold_mv:
            raise ValueError(f"reset_mv ({self.reset_mv}) must be below threshold_mv ({self.threshold_mv})")
        if self.synapse == "conductance":
            potentials_mv = {name: getattr(self, name) for name in ("rest_mv", "reset_mv", "threshold_mv")}
            potentials_mv["rest_mv + bias_pa / leak conductance"] = self.rest_mv + self.bias_pa / self.leak_ns
            for name, value_mv in potentials_mv.items():
                if not self.inh_reversal_mv <= value_mv < self.exc_reversal_mv:
                    raise ValueError(
                        f"{name} ({value_mv:g}) must be from inh_reversal_mv ({self.inh_reversal_mv:g}) "
                        f"to below exc_reversal_mv ({self.exc_reversal_mv:g})"
                    )
        return self

    def find_inapplicable_settings(self) -> dict[str, str]:
        """Return the settings that can have no effect, each with the reason."""
        reasons: dict[str, str] = {}
        for population in "exc", "inh":
            size, weight = f"num_{population}", f"{population}_weight_pa"
            if not getattr(self, size):
                names = weight, f"{population}_weight_ns", f"{population}_reversal_mv", f"tau_{population}_ms"
                reasons |= dict.fromkeys(names, f"{size}=0")
            elif self.synapse == "current" and not getattr(self, weight):
                reasons |= dict.fromkeys((size, f"tau_{population}_ms"), f"{weight}=0")
        for synapse, synapse_names in _SYNAPSE_SETTINGS.items():
            if synapse != self.synapse:
                reasons |= dict.fromkeys(synapse_names, f"it needs synapse={synapse!r}")
        return reasons

    def dump_changed(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults that the `selectors` select."""
        defaults = self.parse(self.model_dump(include=self.selectors))
        return {name: value for name, value in self if value != getattr(defaults, name)}

    def dump_keywords(self) -> dict[str, Any]:
        """Return the settings that have an effect, as keywords that `parse_keywords` accepts."""
        return self.model_dump(exclude=set(self.find_inapplicable_settings()))

    @property
    def leak_ns(self) -> float:
        """The leak conductance."""
        return self.capacitance_pf / self.tau_membrane_ms

    @property
    def refractory_steps(self) -> int:
        """The refractory period, rounded up to whole time steps as NEST does."""
        return math.ceil(round(self.refractory_ms / self.time_step_ms, 6))

    @property
    def max_rate_hz(self) -> float:
        """The rate of a neuron that fires as soon as each refractory period ends."""
        return 1e3 / ((self.refractory_steps + 1) * self.time_step_ms)

    def count_time_steps(self, duration_s: float) -> int:
        """Return the whole number of time steps nearest to `duration_s`."""
        check_nonnegative("duration_s", duration_s)
        steps = duration_s * 1e3 / self.time_step_ms
        if not 0.5 < steps <= MAX_TIME_STEPS:
            raise ValueError(
                f"duration_s must span 1 to {MAX_TIME_STEPS:.0e} time steps of {self.time_step_ms} ms, not {duration_s}"
            )
        return round(steps)

    def compute_mean_count(self, name: str, rate_hz: float, num_sources: int) -> float:
        """Return the mean spike count per time step of `num_sources` at `rate_hz`. Errors call the rate `name`."""
        check_nonnegative(name, rate_hz)
        mean = float(rate_hz) * num_sources * self.time_step_ms / 1e3
        if mean > MAX_MEAN_COUNT:
            raise ValueError(
                f"{name}={rate_hz} gives {mean:.3g} spikes per time step; the limit is {MAX_MEAN_COUNT:.0e}"
            )
        return mean


def check_nonnegative(name: str, value: Any) -> None:
    """Refuse anything but a finite number that is at least zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, at least 0, not {value!r}")
