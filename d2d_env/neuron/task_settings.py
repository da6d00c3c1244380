"""The settings of the env's presets. They import no numba."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from d2d_env.core.settings import SettingsError, require_ordered, suggest_name
from d2d_env.neuron.settings import CONDUCTANCE_DEFAULTS, NeuronSettings

MAX_DRIFT_FACTOR = 2.0  # The hidden factor is clipped to [1/2, 2], five standard deviations at the defaults.
PAPER_BALANCE_HZ = 16.76  # The inhibitory rate that gives 4 Hz of output with the paper's inputs.

# Evaluation's limits and names, which a run's config validates.
MAX_EPISODES = 10_000
TRUE_DURATION_S = 10_000.0  # One simulation per episode. Its standard error is 0.6% at 4 Hz.
TABLE_DURATION_S = 100.0  # Per point of the response table. The standard error is about 0.3 Hz at 20 Hz.
BALANCE_BASELINES = "bisection", "stochastic approximation", "follow the fit", f"straight to {PAPER_BALANCE_HZ} Hz"
REFERENCE = "model-based filter"
TRACKING_BASELINES = "PI", "Vogels rule", "square-root PI", REFERENCE


def _expand_range(value: Any) -> Any:
    return (value, value) if isinstance(value, Real) else value


Rate = Annotated[float, Field(ge=0, strict=True)]
RateRange = Annotated[tuple[Rate, Rate], BeforeValidator(_expand_range)]
Voltage = Annotated[float, Field(ge=-1e3, le=1e3, strict=True)]
VoltageRange = Annotated[tuple[Voltage, Voltage], BeforeValidator(_expand_range)]
StepSize = Annotated[float, Field(ge=1e-9, le=1e6, strict=True)]
LogStepSizes = Annotated[
    tuple[Annotated[float, Field(ge=1e-6, le=10, strict=True)], ...], Field(min_length=1, max_length=32)
]

_PRESET_DEFAULTS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"exc_rate_hz": (4.0, 4.0), "start_inh_rate_hz": (17.5, 19.5)},
    "conductance": CONDUCTANCE_DEFAULTS,
    "conductance_two_inputs": {
        **CONDUCTANCE_DEFAULTS,
        "target_rate_hz": (5.0, 20.0),
        "max_inh_rate_hz": 250.0,
        "observe_voltage": True,
        "history_length": 4,
        "inh_log_steps": (0.02, 0.05, 0.12, 0.3),
    },
}


class TaskSettings(NeuronSettings):
    """The settings that all presets have. Each episode draws from a (low, high) range; one number fixes the value."""

    selectors: ClassVar[set[str]] = {"synapse", "preset"}

    preset: str
    exc_rate_hz: RateRange
    start_inh_rate_hz: RateRange
    max_inh_rate_hz: float = Field(50.0, gt=0)
    duration_s: float
    max_steps: int = Field(100, ge=1, le=10_000)

    @classmethod
    def get_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        preset = values.get("preset", cls.model_fields["preset"].default)
        return super().get_defaults(values) | _PRESET_DEFAULTS.get(str(preset), {})

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        self._check_ranges("exc_rate_hz", "start_inh_rate_hz")
        if self.start_inh_rate_hz[1] > self.max_inh_rate_hz:
            raise ValueError(f"start_inh_rate_hz must not exceed max_inh_rate_hz ({self.max_inh_rate_hz})")
        self.count_time_steps(self.duration_s)
        self.compute_mean_count("exc_rate_hz", self.exc_rate_hz[1], self.num_exc)
        self.compute_mean_count("max_inh_rate_hz", self.max_inh_rate_hz, self.num_inh)
        return self

    def _check_ranges(self, *names: str) -> None:
        for name in names:
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"{name} must be (low, high), not ({low}, {high})")

    def _check_target_rate(self, rate_hz: float) -> None:
        if rate_hz >= self.max_rate_hz:
            raise ValueError(f"target_rate_hz must be below {self.max_rate_hz:.4g}, which refractory_ms allows")
        if rate_hz * self.duration_s < 1:
            raise ValueError("target_rate_hz × duration_s must be at least one spike, or no measurement can show it")


class BalanceSettings(TaskSettings):
    """Find the inhibitory rate at which the neuron fires at the target rate, under constant excitation."""

    preset: Literal["default", "paper"] = "default"
    target_rate_hz: float = Field(4.0, gt=0)
    exc_rate_hz: RateRange = (3.75, 4.25)
    start_inh_rate_hz: RateRange = (14.0, 19.5)
    duration_s: float = Field(25.0, gt=0)
    tolerance: float = Field(0.02, gt=0, lt=1)
    """Relative. The paper preset terminates within it; evaluation counts the episodes that end within it."""
    step_sizes_hz: tuple[StepSize, ...] = Field((0.002, 0.008, 0.032, 0.128, 0.512), min_length=1, max_length=32)
    """The default preset's actions hold the inhibitory rate, or add or subtract one of these."""
    slope_guess_per_hz: float = Field(3.5, ge=1e-6, le=1e6)
    """The prior mean of −d ln(output rate) / d(inhibitory rate), for the fit and the baselines."""

    @model_validator(mode="after")
    def _check_balance(self) -> Self:
        self._check_target_rate(self.target_rate_hz)
        return self

    def find_inapplicable_settings(self) -> dict[str, str]:
        reasons = {"step_sizes_hz": "preset='paper' has fixed actions"} if self.preset == "paper" else {}
        return super().find_inapplicable_settings() | reasons

    @property
    def target_count(self) -> float:
        """The number of spikes in one measurement at the target rate."""
        return self.target_rate_hz * self.duration_s

    def compute_error(self, rate_hz: float) -> float:
        """Return the relative error, rounded so that 4.08 Hz against 4 Hz equals a tolerance of 2% exactly."""
        return round(abs(rate_hz - self.target_rate_hz) / self.target_rate_hz, 12)

    def clip_inh_hz(self, inh_rate_hz: float) -> float:
        """Return the nearest allowed inhibitory rate."""
        return float(min(max(inh_rate_hz, 0.0), self.max_inh_rate_hz))


class TrackingSettings(TaskSettings):
    """Hold a conductance-based neuron at its targets while a hidden factor on the excitatory rate drifts and jumps.

    The factor's logarithm is an Ornstein–Uhlenbeck process with Poisson-timed normal jumps.
    """

    preset: Literal["conductance", "conductance_two_inputs"] = "conductance"
    synapse: Literal["conductance"] = "conductance"
    target_rate_hz: RateRange = (5.0, 30.0)
    exc_rate_hz: RateRange = (9.0, 9.0)
    """Before the hidden factor. With two inputs this is the initial value."""
    start_inh_rate_hz: RateRange = (3.5, 5.3)
    min_inh_rate_hz: float = Field(0.1, gt=0)
    duration_s: float = Field(1.0, gt=0)
    drift_std: float = Field(0.1, ge=0, le=1)
    """The stationary standard deviation of the log factor, without the jumps."""
    drift_time_s: float = Field(100.0, ge=1e-3, le=1e9)
    """The time constant with which the log factor, jumps included, reverts to 0."""
    jump_rate_hz: float = Field(0.02, ge=0, le=1e3)
    jump_std: float = Field(0.1, ge=0, le=1)
    observe_voltage: bool = False
    history_length: int = Field(6, ge=1, le=100)
    """The number of measurements in an observation."""
    inh_log_steps: LogStepSizes = (0.02, 0.05, 0.1, 0.2, 0.4)
    """The actions hold, or add or subtract one of these to ln(inhibitory rate)."""

    # With two inputs only.
    target_voltage_mv: VoltageRange = (-56.0, -55.2)
    min_exc_rate_hz: float = Field(3.0, gt=0)
    max_exc_rate_hz: float = Field(200.0, gt=0)
    common_log_steps: LogStepSizes = (0.3,)
    """Further actions add or subtract one of these to the logarithms of both rates."""

    @model_validator(mode="after")
    def _check_tracking(self) -> Self:
        self._check_ranges("target_rate_hz", "target_voltage_mv")
        for rate_hz in self.target_rate_hz:
            self._check_target_rate(rate_hz)
        for name in "num_exc", "num_inh":
            if not getattr(self, name):
                raise ValueError(f"preset={self.preset!r} needs {name} of at least 1")
        if self.exc_rate_hz[0] == 0:
            raise ValueError(f"preset={self.preset!r} needs exc_rate_hz above 0")
        if self.start_inh_rate_hz[0] < self.min_inh_rate_hz:
            raise ValueError(f"start_inh_rate_hz must be at least min_inh_rate_hz ({self.min_inh_rate_hz})")
        if self.controls_excitation:
            require_ordered(self, "min_exc_rate_hz", "max_exc_rate_hz")
            if not self.min_exc_rate_hz <= self.exc_rate_hz[0] <= self.exc_rate_hz[1] <= self.max_exc_rate_hz:
                raise ValueError(f"exc_rate_hz must be within min_exc_rate_hz and max_exc_rate_hz {self.exc_limits_hz}")
            if not self.observe_voltage:
                raise ValueError(f"preset={self.preset!r} needs observe_voltage=True for its voltage target")
        name = "max_exc_rate_hz" if self.controls_excitation else "exc_rate_hz"
        self.compute_mean_count(f"{MAX_DRIFT_FACTOR:g}×{name}", MAX_DRIFT_FACTOR * self.exc_limits_hz[1], self.num_exc)
        return self

    def find_inapplicable_settings(self) -> dict[str, str]:
        reasons = super().find_inapplicable_settings()
        if not self.controls_excitation:
            names = "target_voltage_mv", "min_exc_rate_hz", "max_exc_rate_hz", "common_log_steps"
            reasons |= dict.fromkeys(names, "it needs preset='conductance_two_inputs'")
        if not self.jump_rate_hz:
            reasons["jump_std"] = "jump_rate_hz=0"
        elif not self.jump_std:
            reasons["jump_rate_hz"] = "jump_std=0"
        if not self.stationary_std:
            reasons["drift_time_s"] = "there is no drift and there are no jumps"
        return reasons

    @property
    def controls_excitation(self) -> bool:
        """Whether the agent sets the excitatory rate too, and has a voltage target."""
        return self.preset == "conductance_two_inputs"

    @property
    def exc_limits_hz(self) -> tuple[float, float]:
        """The range of the excitatory rate before the hidden factor."""
        return (self.min_exc_rate_hz, self.max_exc_rate_hz) if self.controls_excitation else self.exc_rate_hz

    @property
    def inh_limits_hz(self) -> tuple[float, float]:
        """The range of the inhibitory rate."""
        return self.min_inh_rate_hz, self.max_inh_rate_hz

    @property
    def stationary_std(self) -> float:
        """The stationary standard deviation of the log factor, with the jumps."""
        return (self.drift_std**2 + self.jump_rate_hz * self.jump_std**2 * self.drift_time_s / 2) ** 0.5


def select_settings_class(values: Mapping[str, Any]) -> type[BalanceSettings | TrackingSettings]:
    """Return the class of the preset in `values`, and refuse by name a setting that only the other class has."""
    preset = values.get("preset", "default")
    if preset not in list(_PRESET_DEFAULTS):
        raise SettingsError(f"unknown preset {preset!r}; {suggest_name(str(preset), list(_PRESET_DEFAULTS))}")
    settings_class = TrackingSettings if preset.startswith("conductance") else BalanceSettings
    for name in values:
        if (
            name in BalanceSettings.model_fields | TrackingSettings.model_fields
            and name not in settings_class.model_fields
        ):
            raise SettingsError(f"{name} has no effect with preset={preset!r}")
    return settings_class
