"""The stationary response of a conductance-based neuron to any input rates, interpolated between long simulations.

The response changes steeply across the line of balanced inputs and slowly along it. The table's axes follow that line:
they are ln(excitatory rate) and the free voltage, which is the mean voltage of the neuron without its threshold.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from d2d_env.core.settings import SettingsError
from d2d_env.neuron.membrane import Membrane
from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.settings import NeuronSettings
from d2d_env.neuron.simulator import measure_responses
from d2d_env.neuron.task_settings import MAX_DRIFT_FACTOR, TrackingSettings

ROW_SPACING = 0.25  # Of ln(excitatory rate). The interpolation error along the rows is then about 0.1 Hz.
# Free voltages, where 0 is the inhibitory reversal potential and 1 the threshold. By default 0.02 is 0.5 mV.
COLUMNS = np.array([0.01, 0.3, 0.5, 0.56, *np.linspace(0.6, 1.04, 23), 1.08, 1.14, 1.2, 1.3, 1.45, 1.7, 2.1, 3])
REACHABILITY_DURATION_S = 10.0  # Per table point. It resolves the reachable voltages to about 0.1 mV.
TABLE_STREAM = 0x7AB1  # Separates the table's random streams from those of episodes.


class Response(NamedTuple):
    """The stationary rate and mean voltage, and the distribution of one measurement."""

    rate_hz: Floats
    voltage_mv: Floats
    root_count: Floats
    """The mean of `transform_count`."""
    root_count_std: Floats
    voltage_std_mv: Floats
    correlation: Floats


def transform_count(count: Any) -> Any:
    """Apply Anscombe's transform, which makes a spike count nearly normal."""
    return np.sqrt(count + 3 / 8)


class ResponseTable:
    """Covers the inputs that `settings` allow, with `duration_s` of simulation at each point."""

    def __init__(self, settings: TrackingSettings, duration_s: float, drift_factor: float = MAX_DRIFT_FACTOR) -> None:
        self._neuron = NeuronSettings.parse(settings.model_dump(include=set(NeuronSettings.model_fields)))
        low, high = np.log(np.multiply(settings.exc_limits_hz, (1 / drift_factor, drift_factor))) / ROW_SPACING
        rows = np.arange(math.floor(low), math.floor(high) + 2)
        count = max(2, round(duration_s / settings.duration_s))
        values = np.array([_simulate_row(self._neuron, int(row), settings.duration_s, count) for row in rows])
        self._interpolator = RegularGridInterpolator((rows * ROW_SPACING, COLUMNS), values, "linear", False, None)

    def interpolate_response(self, exc_rate_hz: Any, inh_rate_hz: Any) -> Response:
        """Return the response at per-source rates in Hz. Each field has the rates' broadcast shape."""
        drive_ns, conductance_ns, inh_ns_per_hz = _compute_conductances(self._neuron, exc_rate_hz)
        column = np.clip(drive_ns / (conductance_ns + inh_ns_per_hz * inh_rate_hz), COLUMNS[0], COLUMNS[-1])
        root_rate, *others = np.moveaxis(self._interpolator((np.log(exc_rate_hz), column)), -1, 0)
        return Response(root_rate**2, *others)


def check_targets_reachable(settings: TrackingSettings) -> None:
    """Refuse targets that no allowed inputs give while the hidden factor is 1."""
    table = ResponseTable(settings, REACHABILITY_DURATION_S, drift_factor=1)
    exc_hz, inh_hz = np.geomspace(*settings.exc_limits_hz, 20), np.geomspace(*settings.inh_limits_hz[::-1], 200)
    rates_hz, voltages_mv, *_ = table.interpolate_response(exc_hz[:, None], inh_hz)
    rates_hz = np.maximum.accumulate(rates_hz, axis=1)  # Sampling noise must not make a row non-monotonic.
    # An agent that sets the excitation needs one row with the target; otherwise every row must have it.
    if settings.controls_excitation:
        low_hz, high_hz = rates_hz[:, 0].min(), rates_hz[:, -1].max()
    else:
        low_hz, high_hz = rates_hz[:, 0].max(), rates_hz[:, -1].min()
    for target_hz in settings.target_rate_hz:
        if not low_hz <= target_hz <= high_hz:
            raise SettingsError(
                f"target_rate_hz={target_hz:g} is unreachable: between min_inh_rate_hz and max_inh_rate_hz the neuron "
                f"fires at about {low_hz:.3g} to {high_hz:.3g} Hz"
            )
        if settings.controls_excitation:
            rows = zip(rates_hz, voltages_mv, strict=True)
            reachable_mv = [np.interp(target_hz, *row, left=np.nan, right=np.nan) for row in rows]
            low_mv, high_mv = np.nanmin(reachable_mv), np.nanmax(reachable_mv)
            for target_mv in settings.target_voltage_mv:
                if not low_mv <= target_mv <= high_mv:
                    raise SettingsError(
                        f"target_voltage_mv={target_mv:g} is unreachable: at target_rate_hz={target_hz:g} the allowed "
                        f"inputs give about {low_mv:.1f} to {high_mv:.1f} mV"
                    )


def _compute_conductances(neuron: NeuronSettings, exc_rate_hz: Any) -> tuple[Any, Any, float]:
    """Return d, g and k, such that the column of the inputs is d / (g + k·inhibitory rate)."""
    exc_ns = exc_rate_hz * neuron.num_exc * neuron.exc_weight_ns * neuron.tau_exc_ms * math.e / 1e3
    floor_mv = neuron.inh_reversal_mv
    drive_pa = neuron.leak_ns * (neuron.rest_mv - floor_mv) + exc_ns * (neuron.exc_reversal_mv - floor_mv)
    drive_ns = (drive_pa + neuron.bias_pa) / (neuron.threshold_mv - floor_mv)
    return drive_ns, neuron.leak_ns + exc_ns, neuron.num_inh * neuron.inh_weight_ns * neuron.tau_inh_ms * math.e / 1e3


@lru_cache(maxsize=256)
def _simulate_row(neuron: NeuronSettings, row: int, duration_s: float, count: int) -> Floats:
    """Return the fields of `Response` from `count` measurements in each column, with the rate as its square root."""
    exc_rate_hz, rng = math.exp(row * ROW_SPACING), np.random.default_rng([TABLE_STREAM, row % 2**32])
    drive_ns, conductance_ns, inh_ns_per_hz = _compute_conductances(neuron, exc_rate_hz)
    values = []
    for inh_rate_hz in np.maximum(drive_ns / COLUMNS - conductance_ns, 0) / inh_ns_per_hz:
        responses = measure_responses(Membrane(neuron), exc_rate_hz, inh_rate_hz, duration_s, rng, count + 1)
        rates_hz, voltages_mv = responses[:, 1:]  # The first measurement includes the rise from rest.
        roots = transform_count(rates_hz * duration_s)
        covariance = np.cov(roots, voltages_mv)
        stds = np.sqrt(covariance.diagonal()) + 1e-9  # A silent neuron's count has no variance.
        means = math.sqrt(rates_hz.mean()), voltages_mv.mean(), roots.mean()
        values.append([*means, *stds, covariance[0, 1] / stds.prod()])
    return np.array(values)
