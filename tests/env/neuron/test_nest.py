"""The simulator against NEST, which runs in its own environment."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from d2d_env.neuron import NeuronSettings, simulate_spike_counts

oracle = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "neuron_nest.py"))


@pytest.fixture(scope="module")
def nest():
    with oracle["start_nest"]() as client:
        yield client


@pytest.mark.parametrize(
    ("exc_rate_hz", "inh_rate_hz", "keywords", "tolerance_mv"),
    [
        *((4, 16, keywords, 1e-6) for keywords in oracle["NEURONS"]),
        *((*case, 0.05) for case in oracle["CONDUCTANCE_INPUTS"]),
    ],
    ids=str,
)
def test_same_input_gives_same_voltage_and_spike_times(nest, exc_rate_hz, inh_rate_hz, keywords, tolerance_mv):
    neuron = NeuronSettings.parse(keywords)
    counts = oracle["draw_input_counts"](exc_rate_hz, inh_rate_hz, neuron, 20_000, seed=3)
    expected, trace = nest.simulate_counts(counts, neuron), simulate_spike_counts(*counts, **keywords)
    assert len(expected["spike_times_ms"]) > 10
    np.testing.assert_allclose(trace.voltage_mv, expected["V_m"], rtol=0, atol=tolerance_mv)
    np.testing.assert_allclose(trace.spike_times_ms, expected["spike_times_ms"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("threshold_mv", [-50, -10])
@pytest.mark.parametrize(("exc_rate_hz", "inh_rate_hz", "keywords"), oracle["STIFF_INPUTS"], ids=str)
def test_voltages_diverge_only_at_threshold_ties(nest, exc_rate_hz, inh_rate_hz, keywords, threshold_mv):
    keywords = keywords | {"threshold_mv": threshold_mv}
    neuron = NeuronSettings.parse(keywords)
    counts = oracle["draw_input_counts"](exc_rate_hz, inh_rate_hz, neuron, 20_000, seed=3)
    voltages_mv = np.array(
        [nest.simulate_counts(counts, neuron)["V_m"], simulate_spike_counts(*counts, **keywords).voltage_mv]
    )
    diverged = np.flatnonzero(np.ptp(voltages_mv, axis=0) > 0.05)
    onsets = diverged[np.diff(diverged, prepend=-1000) > 200]
    assert len(diverged) < 100
    assert (voltages_mv[:, onsets].max(axis=0) > threshold_mv - 0.01).all()


@pytest.mark.parametrize(("exc_rate_hz", "inh_rate_hz", "keywords"), oracle["RATE_GRID"], ids=str)
def test_firing_rates_agree_within_sampling_error(nest, exc_rate_hz, inh_rate_hz, keywords):
    _, nest_hz, standard_errors = oracle["compare_rates"](nest, exc_rate_hz, inh_rate_hz, keywords, 100, seed=7)
    assert nest_hz > 0.5
    assert abs(standard_errors) < 3.5


def test_conductance_rates_agree_on_grid_with_non_monotonic_line(nest):
    comparisons = [oracle["compare_rates"](nest, *case, 100, seed=7) for case in oracle["CONDUCTANCE_RATE_GRID"]]
    rates_hz, _, standard_errors = np.transpose(comparisons)
    assert np.abs(standard_errors).max() < 3
    assert np.sign(np.diff(rates_hz[-5:])).tolist() == [1, 1, -1, -1]
