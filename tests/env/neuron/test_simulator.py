import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import solve_ivp

from d2d_env.neuron import firing_rate_hz, simulate_batch, simulate_spike_counts, voltage_trace
from d2d_env.neuron.poisson import PoissonSource, build_alias_table

few_examples = settings(derandomize=True, deadline=None, max_examples=40)


@few_examples
@given(st.floats(0, 30) | st.floats(30, 1e5))
@example(0.0)
@example(1e-12)
def test_alias_table_matches_poisson_pmf(mean):
    thresholds, counts, shift = build_alias_table(mean)
    kept = np.array(
        [max(0, int(threshold) - (column << shift)) / 2**shift for column, threshold in enumerate(thresholds)]
    )
    mass = np.bincount(counts.astype(int), np.column_stack([kept, 1 - kept]).ravel()) / len(thresholds)
    np.testing.assert_allclose(mass, stats.poisson.pmf(np.arange(len(mass)), mean), rtol=1e-8, atol=1e-14)
    assert stats.poisson.sf(len(mass) - 1, mean) + stats.poisson.cdf(counts.min() - 1, mean) < 1e-20


@pytest.mark.parametrize("mean", [0.01, 6.4, 900.0, 1e8])
def test_draws_are_poisson_and_uncorrelated(mean):
    draws = np.empty(200_000)
    PoissonSource(mean, np.random.default_rng(1)).draw_counts(draws)
    edges = np.unique(stats.poisson.ppf(np.linspace(0.001, 0.999, 30), mean))
    expected = np.diff(stats.poisson.cdf(edges, mean), prepend=0, append=1) * len(draws)
    assert stats.chisquare(np.bincount(np.searchsorted(edges, draws), minlength=len(expected)), expected).pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / math.sqrt(len(draws))


def test_inlined_generator_matches_numpy_sfc64():
    reference = np.random.SFC64()
    words = np.random.default_rng(5).integers(2**64, size=4, dtype=np.uint64)
    reference.state = {**reference.state, "state": {"state": words}}
    thresholds, counts, shift = build_alias_table(6.4)
    expected = [
        counts[2 * (w >> shift) + (w >= int(thresholds[w >> shift]))] for w in map(int, reference.random_raw(500))
    ]
    source, draws = PoissonSource(6.4, np.random.default_rng(5)), np.empty(500)
    source.draw_counts(draws[:123])
    source.draw_counts(draws[123:])
    assert draws.tolist() == expected


@settings(few_examples, max_examples=15)
@given(st.floats(0.5, 20), st.floats(0.5, 20), st.floats(-200, -1))
@example(10.0, 10.0, -50.0)
def test_single_spike_response_matches_ode_solver(tau_ms, tau_membrane_ms, weight_pa):
    def compute_derivative(t, v):
        return -v / tau_membrane_ms + weight_pa * t / tau_ms * math.exp(1 - t / tau_ms) / 250

    expected = solve_ivp(
        compute_derivative, (0, 30), [0.0], t_eval=np.arange(300) * 0.1, rtol=1e-11, atol=1e-12, method="DOP853"
    )
    trace = simulate_spike_counts(
        np.zeros(300), np.eye(300)[0], tau_inh_ms=tau_ms, tau_membrane_ms=tau_membrane_ms, inh_weight_pa=weight_pa
    )
    np.testing.assert_allclose(trace.voltage_mv + 70, expected.y[0], atol=1e-7)


@pytest.mark.parametrize(("exc_mean", "inh_mean"), [(0.9, 0.5), (10, 6)])
def test_conductance_voltage_and_currents_match_ode_solver(exc_mean, inh_mean):
    counts = np.random.default_rng(0).poisson([[exc_mean], [inh_mean]], (2, 100))
    time_ms = np.arange(1, 101) * 0.1

    def compute_currents_pa(t, v):
        ages = np.maximum(t - time_ms, 0) / np.array([[0.2], [2.0]])
        return (counts * ages * np.exp(1 - ages)).sum(axis=1) * [7.1, 3.7] * (np.array([0, -75]) - v)

    def compute_derivative(t, v):
        return (-70 - v) / 15 + (compute_currents_pa(t, v).sum() + 30) / 250

    expected_mv = solve_ivp(compute_derivative, (0, 10.01), [-70.0], t_eval=time_ms, rtol=1e-9, atol=1e-9).y[0]
    trace = simulate_spike_counts(*counts, synapse="conductance", threshold_mv=-1, bias_pa=30)
    np.testing.assert_allclose(trace.voltage_mv, expected_mv, rtol=0, atol=0.005)
    expected_pa = np.transpose([compute_currents_pa(t, v) for t, v in zip(time_ms, expected_mv, strict=True)])
    np.testing.assert_allclose([trace.exc_current_pa, trace.inh_current_pa], expected_pa, rtol=1e-3, atol=1e-6)


def test_current_based_synapse_peaks_at_its_weight():
    trace = simulate_spike_counts(np.eye(100)[0], 2 * np.eye(100)[0], tau_inh_ms=3)
    assert (trace.exc_current_pa.argmax(), trace.inh_current_pa.argmin()) == (20, 30)
    assert (trace.exc_current_pa.max(), trace.inh_current_pa.min()) == pytest.approx((50, -100))


@settings(few_examples, max_examples=150)
@given(*[st.floats(-3, 6)] * 2, *[st.floats(-3, 2)] * 2, st.sampled_from([0.01, 0.1, 1.0]))
def test_conductance_voltage_stays_between_reversal_potentials(log_exc, log_inh, log_tau_exc, log_tau_inh, step_ms):
    neuron = {"tau_exc_ms": 10**log_tau_exc, "tau_inh_ms": 10**log_tau_inh, "time_step_ms": step_ms}
    trace = voltage_trace(10**log_exc, 10**log_inh, step_ms, 0, synapse="conductance", threshold_mv=-0.01, **neuron)
    assert -75 <= trace.voltage_mv.min() <= trace.voltage_mv.max() < 0


def test_strong_inhibition_converges_to_its_reversal_potential():
    assert voltage_trace(0, 1e5, 0.1, 0, synapse="conductance").voltage_mv[-1] == pytest.approx(-75, abs=1e-3)


def test_constant_current_gives_analytic_interspike_interval():
    rise_ms = 10 * math.log(20 / (20 - 15))  # 500 pA × 40 MΩ = 20 mV, against a threshold of 15 mV
    intervals_ms = np.diff(voltage_trace(0, 0, 1, bias_pa=500).spike_times_ms)
    assert len(intervals_ms) > 50
    np.testing.assert_allclose(intervals_ms, 2 + math.ceil(rise_ms * 10) / 10)


@few_examples
@given(st.integers(1, 100_000), st.floats(10, 17), st.integers(0, 2**32))
def test_chunked_spike_count_equals_trace(num_steps, inh_rate_hz, seed):
    arguments = 4, inh_rate_hz, num_steps / 1e4, seed
    trace = voltage_trace(*arguments)
    assert len(trace.voltage_mv) == num_steps
    assert trace.voltage_mv.max() < -55
    assert firing_rate_hz(*arguments) == pytest.approx(len(trace.spike_times_ms) * 1e4 / num_steps)


def test_batch_neurons_are_independent_and_have_nest_rates():
    rates_hz = simulate_batch([9] * 200, [[4.1], [4.7]], 1, seed=0, synapse="conductance")
    assert rates_hz.mean(axis=1) == pytest.approx([25.9, 9.1], abs=1.5)
    assert rates_hz.var(axis=1) == pytest.approx(rates_hz.mean(axis=1), rel=0.3)  # Nearly Poisson counts.
    assert simulate_batch(4, 16.7, seed=1) == firing_rate_hz(4, 16.7, seed=1)


def test_rate_mean_and_deviation_at_paper_balance():
    rates_hz = [firing_rate_hz(4, 16.76, seed=seed) for seed in range(200)]
    assert np.mean(rates_hz) == pytest.approx(4, abs=0.15)
    assert np.std(rates_hz) == pytest.approx(0.5, abs=0.1)


def test_memory_is_independent_of_duration():
    def measure_peak_bytes(duration_s):
        tracemalloc.start()
        firing_rate_hz(4, 16.75, duration_s, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    firing_rate_hz(4, 16.75)
    assert measure_peak_bytes(1000) < measure_peak_bytes(4) + 10_000  # 4 s fill one chunk of time steps.


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        *(
            ({name: bad}, name)
            for name in ("exc_rate_hz", "inh_rate_hz")
            for bad in (-1, math.nan, math.inf, "4", 1e12)
        ),
        *(({"duration_s": bad}, "duration_s") for bad in (0, -1, math.nan, 1e-9, 1e12)),
        ({"seed": -1}, "seed"),
        ({"num_exc": -1}, "num_exc"),
        ({"inh_weight_pa": 50}, "inh_weight_pa"),
        ({"tau_exc_ms": 0}, "tau_exc_ms"),
        ({"reset_mv": -50}, "below threshold_mv"),
        ({"synapse": "conductance", "exc_weight_pa": 60}, "exc_weight_pa=60 has no effect"),
        ({"inh_reversal_mv": -80}, "inh_reversal_mv=-80 has no effect"),
        ({"num_inh": 0, "tau_inh_ms": 5}, "tau_inh_ms=5 has no effect: num_inh=0"),
        ({"synapse": "conductance", "reset_mv": -80}, "reset_mv .* inh_reversal_mv"),
        ({"synapse": "conductance", "threshold_mv": 5}, "threshold_mv .* exc_reversal_mv"),
        ({"synapse": "conductance", "bias_pa": -100}, "bias_pa .* inh_reversal_mv"),
        ({"num_exd": 5}, "did you mean 'num_exc'"),
    ],
)
def test_invalid_input_is_refused_by_name(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        firing_rate_hz(**{"exc_rate_hz": 4, "inh_rate_hz": 16, **keywords})


def test_invalid_traces_are_refused():
    with pytest.raises(ValueError, match="at most 1e"):
        voltage_trace(4, 16, 1e6)
    with pytest.raises(ValueError, match="one length"):
        simulate_spike_counts([1, 2], [1])
    with pytest.raises(ValueError, match="between 0"):
        simulate_spike_counts([1, math.nan], [1, 1])


@pytest.mark.parametrize(("module", "forbidden"), [("tracking_evaluation", "torch ray"), ("task_settings", "numba")])
def test_module_does_not_import(module, forbidden):
    code = f"import sys, d2d_env.neuron.{module}; print(sorted(sys.modules.keys() & {forbidden.split()}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
