"""The conductance presets, their response table, baselines and evaluation."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from d2d_env.neuron import NeuronBalanceEnv, NeuronSettings, voltage_trace
from d2d_env.neuron.controllers import BASELINE_LOOPS, TUNED_GAINS, run_pi_controller, run_vogels_rule
from d2d_env.neuron.membrane import Membrane
from d2d_env.neuron.response_table import ResponseTable
from d2d_env.neuron.simulator import measure_responses
from d2d_env.neuron.task_settings import TrackingSettings
from d2d_env.neuron.tracking import Measurement, draw_drift
from d2d_env.neuron.tracking_evaluation import TrackingEvaluator, estimate_rms, summarize_trajectories

ONE_INPUT, TWO_INPUTS = {"preset": "conductance"}, {"preset": "conductance_two_inputs"}
TABLE_DURATION_S = 30


def create_evaluator(num_episodes, seed=0, **keywords):
    return TrackingEvaluator(TrackingSettings.parse(keywords), num_episodes, seed, TABLE_DURATION_S)


def compute_error_hz(evaluator, controller):
    return summarize_trajectories(evaluator.run_controller(controller))["rate_error_hz"]


@pytest.mark.parametrize("duration_s", [1.0, 0.25])
def test_drift_has_configured_statistics(duration_s):
    settings, rng = TrackingSettings.parse({"duration_s": duration_s}), np.random.default_rng(0)
    paths = np.log([draw_drift(settings, rng) for _ in range(3000)])
    assert paths[:, [0, -1]].std(axis=0) == pytest.approx([math.sqrt(0.02)] * 2, rel=0.04)
    assert np.corrcoef(paths[:, 0], paths[:, -1])[0, 1] == pytest.approx(math.exp(-duration_s), abs=0.04)
    jump_probability = 0.02 * duration_s * 2 * stats.norm.sf(1)  # Diffusion alone never moves 0.1 in a step.
    assert np.mean(np.abs(np.diff(paths)) > 0.1) == pytest.approx(jump_probability, rel=0.15)


def test_neuron_state_continues_between_steps():
    """With τ = 10 s and almost no input, the voltage rises along one exponential over all measurements."""
    membrane = Membrane(NeuronSettings.parse({"synapse": "conductance", "tau_membrane_ms": 1e4, "bias_pa": 0.25}))
    voltages_mv = [measure_responses(membrane, 0, 0, 1, 0)[1, 0] for _ in range(3)]
    assert voltages_mv == pytest.approx(-70 + 10 * (1 - np.exp(-np.array([0.05, 0.15, 0.25]))), abs=0.01)

    env = NeuronBalanceEnv(**ONE_INPUT, observe_voltage=True, tau_inh_ms=1000, inh_weight_ns=0.0074, drift_std=0)
    env.reset(seed=0, options={"inh_rate_hz": 5.0})
    rates_hz = [env.step(0)[4]["rate_hz"] for _ in range(8)]
    assert rates_hz[0] > rates_hz[-1] + 50  # The slow inhibitory conductance accumulates over the steps.


@pytest.mark.parametrize("keywords", [ONE_INPUT, ONE_INPUT | {"observe_voltage": True}, TWO_INPUTS], ids=str)
def test_observation_and_reward_are_functions_of_measurements(keywords):
    env = NeuronBalanceEnv(**keywords, history_length=3)
    infos = [env.reset(seed=3)[1]] * 3
    for action in 3, 8, env.action_space.n - 1, 0:
        observation, reward, *_, info = env.step(action)
        infos = [info, *infos[:2]]
        column = {key: np.array([one[key] for one in infos]) for key in info if key != "exc_rate_hz"}
        root_target = math.sqrt(info["target_rate_hz"])
        ratios = np.log(column["inh_rate_hz"] / column["set_exc_rate_hz"])
        expected = [root_target / 2 - 2, ratios[0], *(column["rate_hz"] ** 0.5 - root_target) / 2]
        expected += [*10 * (ratios[1:] - ratios[0])]
        squared_error = ((info["rate_hz"] - info["target_rate_hz"]) / 10) ** 2
        if keywords == TWO_INPUTS:
            errors_mv = column["voltage_mv"] - info["target_voltage_mv"]
            expected += [*errors_mv, info["target_voltage_mv"] + 55, *np.log(column["set_exc_rate_hz"] / 600**0.5)]
            squared_error += (errors_mv[0] / 0.4) ** 2
        elif "observe_voltage" in keywords:
            expected += [*(column["voltage_mv"] + 55) / 2]
        else:
            assert "voltage_mv" not in info
        np.testing.assert_allclose(observation, np.arcsinh(expected), atol=1e-6)
        assert reward == pytest.approx(-math.log(1 + squared_error) / 2)


def test_actions_scale_rates_within_limits():
    env = NeuronBalanceEnv(**TWO_INPUTS, inh_log_steps=[0.5], common_log_steps=[2.0])
    env.reset(seed=0, options={"exc_rate_hz": 10, "inh_rate_hz": 5})
    rates_hz = [[info["set_exc_rate_hz"], info["inh_rate_hz"]] for *_, info in map(env.step, (0, 1, 2, 3, 3, 1, 1))]
    expected = [[10, 5], [10, 8.244], [10, 5], [73.89, 36.95], [200, 100], [200, 164.9], [200, 250]]
    np.testing.assert_allclose(rates_hz, expected, rtol=1e-3)


@pytest.mark.parametrize("action", [7, 8])
def test_saturated_and_silent_observations_stay_in_bounds(action):
    env = NeuronBalanceEnv(**TWO_INPUTS)
    env.reset(seed=0)
    steps = [env.step(action) for _ in range(100)]
    assert all(step[0] in env.observation_space and math.isfinite(step[1]) for step in steps)
    assert [step[2:4] for step in steps] == [(False, False)] * 99 + [(False, True)]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        (ONE_INPUT | {"target_rate_hz": 400}, "target_rate_hz=400 is unreachable"),
        (ONE_INPUT | {"target_rate_hz": 500}, "target_rate_hz must be below 476"),
        (ONE_INPUT | {"target_rate_hz": (0.5, 9)}, "target_rate_hz × duration_s"),
        (ONE_INPUT | {"max_inh_rate_hz": 4.5, "start_inh_rate_hz": 4}, "target_rate_hz=5 is unreachable"),
        (ONE_INPUT | {"exc_rate_hz": (1, 9)}, "target_rate_hz=5 is unreachable"),
        (ONE_INPUT | {"exc_rate_hz": 0}, "exc_rate_hz above 0"),
        (ONE_INPUT | {"start_inh_rate_hz": 0}, "min_inh_rate_hz"),
        (ONE_INPUT | {"num_inh": 0}, "num_inh"),
        (ONE_INPUT | {"synapse": "current"}, "synapse"),
        (ONE_INPUT | {"target_voltage_mv": -56}, "target_voltage_mv=-56 has no effect"),
        (ONE_INPUT | {"jump_rate_hz": 0, "jump_std": 0.3}, "jump_std=0.3 has no effect"),
        (ONE_INPUT | {"jump_rate_hz": 0, "drift_std": 0, "drift_time_s": 5}, "drift_time_s=5 has no effect"),
        (ONE_INPUT | {"tolerance": 0.1}, "tolerance has no effect"),
        (TWO_INPUTS | {"target_voltage_mv": -60}, "target_voltage_mv=-60 is unreachable"),
        (TWO_INPUTS | {"target_voltage_mv": (-56, -52)}, "target_voltage_mv=-52 is unreachable"),
        (TWO_INPUTS | {"max_exc_rate_hz": 20}, "target_voltage_mv=-56 is unreachable"),
        (TWO_INPUTS | {"target_voltage_mv": (-55, -56)}, r"target_voltage_mv must be \(low, high\)"),
        (TWO_INPUTS | {"exc_rate_hz": 1}, "min_exc_rate_hz"),
        (TWO_INPUTS | {"observe_voltage": False}, "observe_voltage"),
    ],
)
def test_invalid_or_unreachable_settings_are_refused_by_name(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        NeuronBalanceEnv(**keywords)


def test_reset_options_fix_targets_and_refuse_unreachable_ones():
    env, options = NeuronBalanceEnv(**TWO_INPUTS), {"target_rate_hz": 40, "target_voltage_mv": -55.3}
    assert options.items() <= env.reset(options=options)[1].items()
    for name, value in ("target_rate_hz", 470), ("target_voltage_mv", -60), ("target_rate_hz", "7"):
        with pytest.raises(ValueError, match=name):
            env.reset(options={name: value})


@pytest.mark.parametrize(
    "change",
    [
        *({"drift_std": 0.2}, {"drift_time_s": 5}, {"jump_rate_hz": 1}, {"jump_std": 0.3}, {"history_length": 2}),
        *({"inh_log_steps": [0.2] * 4}, {"common_log_steps": [0.2]}, {"target_voltage_mv": -55.5}),
        *({"min_exc_rate_hz": 8}, {"max_exc_rate_hz": 150}, {"min_inh_rate_hz": 3}, {"duration_s": 0.5}),
    ],
    ids=str,
)
def test_changed_setting_changes_episode(change):
    def collect_observations(**keywords):
        env = NeuronBalanceEnv(**TWO_INPUTS, **keywords)
        return [env.reset(seed=0)[0].tolist(), *(env.step(action)[0].tolist() for action in (8, 8, 10, 10))]

    assert collect_observations(**change) != collect_observations()


@pytest.mark.parametrize(("exc_hz", "inh_hz"), [(9, 3.5), (9, 4.7), (6.1, 3.0), (15.3, 8.5), (12, 2), (5, 20)])
def test_response_table_matches_independent_simulation(exc_hz, inh_hz):
    response = ResponseTable(TrackingSettings.parse({}), TABLE_DURATION_S).interpolate_response(exc_hz, inh_hz)
    trace = voltage_trace(exc_hz, inh_hz, 200, seed=1, synapse="conductance")
    rate_hz = len(trace.spike_times_ms) / 200
    assert response.rate_hz == pytest.approx(rate_hz, abs=3 * math.sqrt(rate_hz / TABLE_DURATION_S) + 0.01)
    assert response.voltage_mv == pytest.approx(trace.voltage_mv.mean(), abs=0.15)


def test_two_input_response_has_no_bracket_for_bisection():
    """At 10 Hz, the voltage is above −56.5 mV at both limits of the excitation, and below it between them."""
    inputs_hz = (3, 1.06), (9, 4.72), (200, 94.5)
    neuron = NeuronSettings.parse({"synapse": "conductance"})
    rates_hz, voltages_mv = np.hstack([measure_responses(Membrane(neuron), *rates, 300, 0) for rates in inputs_hz])
    assert rates_hz == pytest.approx([10] * 3, abs=3)
    assert np.sign(voltages_mv + 56.6).tolist() == [1, -1, 1]


def test_pi_controller_matches_positional_form():
    rates_hz, settings = [30.0, 4.0, 17.0, 12.0], TrackingSettings.parse({})
    loop, inh_hz, filtered_hz, errors = None, 4.0, rates_hz[0], []
    for rate_hz in rates_hz:
        measurement = Measurement(9.0, inh_hz, rate_hz, math.nan, 10.0, math.nan)
        inh_hz, _ = (
            loop.send(measurement)
            if loop
            else next(loop := run_pi_controller(settings, measurement, 0.004, 0.002, 0.3))
        )
        filtered_hz += 0.7 * (rate_hz - filtered_hz)
        errors.append(filtered_hz - 10)
        assert math.log(inh_hz / 4) == pytest.approx(0.002 * errors[-1] + 0.004 * sum(errors))


def test_vogels_rule_matches_mean_of_spike_based_rule():
    rng, tau_s, target_hz, inh_hz, num_sources = np.random.default_rng(0), 0.02, 10.0, 4.0, 200_000
    output_s = np.sort(rng.uniform(0.1, 0.9, 25))
    input_s = rng.uniform(0, 1, round(inh_hz * num_sources))
    # Each pair of spikes adds to the weight once, through the trace of the earlier one.
    pair_sum = sum(np.exp(-np.abs(input_s - time_s) / tau_s).sum() for time_s in output_s)
    expected_change = 0.1 * (pair_sum - len(input_s) * 2 * target_hz * tau_s) / num_sources
    measurement = Measurement(9.0, inh_hz, 25.0, math.nan, target_hz, math.nan)
    new_inh_hz, _ = next(run_vogels_rule(TrackingSettings.parse({}), measurement, 0.1))
    assert new_inh_hz - inh_hz == pytest.approx(expected_change, rel=0.02)


@pytest.mark.parametrize("name", ["PI", "Vogels rule"])
def test_tuned_gain_beats_half_and_double_in_simulation(name):
    evaluator, gains = create_evaluator(15), TUNED_GAINS["conductance"][name]
    key, loop = next(iter(gains)), partial(BASELINE_LOOPS[name], TrackingSettings.parse({}))
    errors_hz = [compute_error_hz(evaluator, partial(loop, **gains | {key: gains[key] * f})) for f in (0.5, 1, 2)]
    assert np.argmin(errors_hz) == 1


@pytest.mark.parametrize("keywords", [ONE_INPUT | {"observe_voltage": True}, TWO_INPUTS], ids=str)
def test_model_filter_beats_pi_controller(keywords):
    evaluator = create_evaluator(10, **keywords)
    assert compute_error_hz(evaluator, "model-based filter") < 0.92 * compute_error_hz(evaluator, "PI")


def test_model_filter_converges_without_drift():
    evaluator = create_evaluator(5, drift_std=0.1, drift_time_s=1e9, jump_rate_hz=0)
    assert summarize_trajectories(evaluator.run_controller("model-based filter"))["settled_rate_error_hz"] < 1.5


def test_controllers_share_episodes_and_error_uses_true_rate():
    evaluator = create_evaluator(3, max_steps=20)
    holding, controlled = evaluator.run_policy(lambda _: 0), evaluator.run_controller("PI")
    other_seed = create_evaluator(3, seed=1, max_steps=20).run_policy(lambda _: 0)
    for key in "exc_rate_hz", "target_rate_hz":
        np.testing.assert_array_equal(holding[key], controlled[key])
        assert not np.isin(holding[key], other_seed[key]).any()
    errors_hz = (controlled["true_rate_hz"] - controlled["target_rate_hz"])[:, 1:]
    summary = summarize_trajectories(controlled)
    assert summary["rate_error_hz"] == pytest.approx(np.sqrt(np.mean(errors_hz**2)))
    assert summary["settled_rate_error_hz"] == pytest.approx(np.sqrt(np.mean(errors_hz[:, 10:] ** 2)))


def test_rms_intervals_match_bootstrap():
    rng = np.random.default_rng(0)
    baseline = rng.gamma(2, 10, 400)
    squares, indices = baseline * rng.gamma(9, 0.1, 400), rng.integers(400, size=(4000, 400))
    rms, baseline_rms = np.sqrt(squares[indices].mean(axis=1)), np.sqrt(baseline[indices].mean(axis=1))
    for estimate, samples in (estimate_rms(squares), rms), (estimate_rms(squares, baseline), rms / baseline_rms):
        assert estimate == pytest.approx((samples.mean(), 1.96 * samples.std()), rel=0.05)
