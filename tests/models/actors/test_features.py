"""The physical features: the kernel against torch, and the filter state and utilities against the true gains."""

import numpy as np
import plain_radio
import pytest
import torch
from absent_cus import create_env_with_absent_cu
from env_cases import GRID, build_network_strategy, build_radio_strategy, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import truncnorm

from d2d_env import BatchedD2DEnv, Scenario
from rllib_models.actors.features import formulas
from rllib_models.actors.features.decibels import DecibelFeatures
from rllib_models.actors.features.filter_state import FilterState, Forecast, step_kalman_filter
from rllib_models.actors.features.formulas import LIMIT
from rllib_models.actors.features.names import Features
from rllib_models.actors.features.physical import PhysicalFeatures, build_feature_parameters

SUPPORTED_CASES = {
    name: case for name, case in GRID.items() if Scenario.parse(case).observation in ("local", "reports")
}
SMALL = {"num_channels": 4, "num_pairs": 3, "num_power_levels": 4}
NO_LIMITS = {"max_sinr_db": None, "min_cu_sinr_db": None, "min_pair_sinr_db": None}


def create_features(case, num_envs=3, mean_field=True):
    env = BatchedD2DEnv(num_envs, mean_field=mean_field, **case | {"action_mode": "flat"})
    return env, PhysicalFeatures(env.scenario, mean_field, Features._fields), env.reset(0)[0]


def flatten_pairs(obs):
    return torch.from_numpy(obs).flatten(0, 1)


def check_kernel(case, mean_field=True, num_envs=3):
    (env, features, obs), state, rng = create_features(case, num_envs, mean_field), None, np.random.default_rng(0)
    for slot in range(8):
        expected = features.compute_in_torch(flatten_pairs(obs).double(), None if state is None else state.double())
        values, state, continuation_mask = features(flatten_pairs(obs), state)
        assert values.abs().max() <= LIMIT + 1e-5
        torch.testing.assert_close(state.double(), expected[1], atol=2e-3, rtol=2e-3)
        # Where two levels nearly tie, rounding picks the best one.
        assert ((values - expected[0]).abs() > 2e-3).any(dim=0).sum() <= 1 + 0.002 * values[0].numel()
        assert (
            continuation_mask.tolist()
            == expected[2].tolist()
            == [slot % env.scenario.max_cycles > 0] * len(continuation_mask)
        )
        obs = env.step(rng.integers(env.scenario.num_actions, size=obs.shape[:2]))[0]


@pytest.mark.parametrize("name", SUPPORTED_CASES)
def test_kernel_matches_torch(name):
    check_kernel(SUPPORTED_CASES[name])


@limit_examples(15)
@given(build_radio_strategy() | build_network_strategy(), st.sampled_from(["local", "reports"]), st.booleans())
def test_kernel_matches_torch_in_random_scenarios(case, observation, mean_field):
    check_kernel(case | {"observation": observation if "access" in case else "local"}, mean_field)


@pytest.mark.parametrize(("channels", "num_envs"), [(1, 100), (17, 11), (300, 1)])
def test_kernel_result_does_not_depend_on_block(channels, num_envs):
    check_kernel(case := SMALL | {"num_channels": channels}, num_envs=num_envs)
    _, features, obs = create_features(case, num_envs)
    assert torch.equal(features(flatten_pairs(obs))[0][:, -1:], features(flatten_pairs(obs)[-1:])[0])


def test_first_slot_resets_filter_state():
    (env, features, obs), state = create_features(SMALL | {"max_cycles": 3}), None
    for _ in range(3):
        state, obs = features(flatten_pairs(obs), state)[1], env.step(np.tile([0, 5, 6], (3, 1)))[0]
    fresh = None
    for _ in range(2):
        (values, state, _), (expected, fresh, _) = (
            features(flatten_pairs(obs), state),
            features(flatten_pairs(obs), fresh),
        )
        torch.testing.assert_close(values, expected, atol=1e-4, rtol=0)
        obs = env.step(np.tile([1, 9, 16], (3, 1)))[0]


def test_filter_recovers_cu_snr_despite_fading_to_bs():
    """If the CU's fading is assumed constant, the forecast is the SNR of the slot that was played."""
    env, _, obs = create_features(SMALL | NO_LIMITS, num_envs=100)
    features = PhysicalFeatures(env.scenario.replace(speed_kmh=0), True, Features._fields[:1])
    first = features(flatten_pairs(obs))[1]
    true = np.log(
        plain_radio.dbm_to_watts(25) * env.gains().cu_to_bs[:, 2] / plain_radio.compute_bs_noise_w(env.scenario)
    )
    obs = env.step(np.tile([2 * 4 + 3, 0, 4], (100, 1)))[0]
    above_floor = env.radio.last.cu_sinr_db[:, 2] > -29
    errors = [
        abs(FilterState(*features(flatten_pairs(obs), old)[1]).ln_cu[::3, 2].numpy() - true)[above_floor]
        for old in (first, None)
    ]
    assert above_floor.sum() > 50
    assert errors[0].max() < 1e-3
    assert errors[1].mean() > 0.1


def test_mean_cu_snr_converges():
    (env, features, obs), state, true = create_features(SMALL | NO_LIMITS | {"speed_kmh": 30}, 20), None, []
    for _ in range(60):
        true.append(
            np.log(plain_radio.dbm_to_watts(25) * env.gains().cu_to_bs / plain_radio.compute_bs_noise_w(env.scenario))
        )
        state, obs = features(flatten_pairs(obs), state)[1], env.step(np.full((20, 3), 16))[0]
    estimates = FilterState(*state.numpy()).ln_mean_cu[::3], true[-1]
    error, last_error = (abs(guess - np.mean(true, axis=0)) for guess in estimates)
    assert error.mean() < 0.3 * last_error.mean()


@limit_examples(40)
@given(st.integers(0, 999), st.floats(-2.5, 3), st.booleans(), st.floats(0, 1), st.sampled_from([0, 0.4]))
def test_forecast_matches_kalman_filter(seed, z, censored, correlation, error):
    """A censored value updates the estimate by the moments of a truncated normal."""
    rng, row = np.random.default_rng(seed), np.array([1.0, 0])
    mean, root = rng.normal(5, 2, size=2), rng.normal(size=(2, 2)) + 2 * np.eye(2)
    covariance, params = (
        root @ root.T,
        build_feature_parameters(Scenario())._replace(fading_correlation=correlation, error_variance=error),
    )
    spread = (covariance[0, 0] + error) ** 0.5
    old = Forecast(*torch.tensor([*mean, *covariance[np.triu_indices(2)]]))
    actual = step_kalman_filter(old, old.current + z * spread, torch.tensor(float(censored)), params)

    shift, remaining = truncnorm.stats(z, np.inf) if censored else (z, 0)
    gain, step = covariance @ row / spread, np.array([[correlation, 1 - correlation], [0, 1]])
    mean, covariance = (
        step @ (mean + gain * shift),
        step @ (covariance - (1 - remaining) * np.outer(gain, gain)) @ step.T,
    )
    covariance[0, 0] += (1 - correlation**2) * params.fading_variance
    # The truncated mean is within a tenth, and its variance within a third. The rest is exact, but for a small drift.
    size = abs(gain).max() * censored
    np.testing.assert_allclose(actual[:2], mean, atol=0.1 * size + 1e-4)
    np.testing.assert_allclose(actual[2:], covariance[np.triu_indices(2)], atol=size**2 / 3 + 0.01)


UNDERLAY = {"access": "sharing", "observation": "reports", "max_power_dbm": 10} | NO_LIMITS


@pytest.mark.parametrize(
    ("network", "actions"),
    [({"preset": "multicell"}, [3, 1, 6, 8, 7]), (UNDERLAY, [3, 1, 6, 8, 7]), (NO_LIMITS, [5]), (NO_LIMITS, [8])],
    ids=["multicell", "underlay", "on air", "silent"],
)
def test_utility_equals_true_marginal_gain_with_static_gains_and_full_reports(network, actions, monkeypatch):
    case = {"num_pairs": len(actions), "num_channels": 2, "num_power_levels": 4, "fading": False, "snr_gap_db": 3}
    (env, features, _), estimates, evaluate = create_features(network | case, 1), [], formulas.evaluate_power_levels
    monkeypatch.setattr(
        formulas, "evaluate_power_levels", lambda *args: estimates.append(evaluate(*args)) or estimates[-1]
    )
    features.compute_in_torch(flatten_pairs(env.step([actions])[0]).double(), None)
    s, gains = env.scenario, plain_radio.select_env(env.gains(), 0)
    for j, i in np.ndindex(len(actions), 2):
        marginals = [
            plain_radio.simulate_slot(s, gains, [*actions[:j], 4 * i + k, *actions[j + 1 :]]).marginal[j]
            for k in range(4)
        ]
        actual = [getattr(estimates[0], name)[j, i].item() for name in ("at_min_power", "utility", "at_max_power")]
        assert actual == pytest.approx([marginals[0], max(marginals), marginals[-1]], abs=3e-4)


def test_features_distinguish_own_channel_from_neighbours():
    env, features, _ = create_features(SMALL | {"num_pairs": 4}, 1)
    values = Features(*features(flatten_pairs(env.step([[3, 4, 4, 8]])[0]))[0][:, 0])
    assert values.occupancy[0] == values.occupancy[3] < values.occupancy[2] < values.occupancy[1]
    assert (
        values.is_previous_channel[0]
        > values.is_previous_channel[1]
        == values.is_previous_channel[2]
        == values.is_previous_channel[3]
    )


def test_feature_subset_selects_rows():
    env, features, obs = create_features(SMALL)
    names = Features._fields[::-3]
    assert torch.equal(
        PhysicalFeatures(env.scenario, True, names)(flatten_pairs(obs))[0], features(flatten_pairs(obs))[0].flip(0)[::3]
    )


def test_absent_cu_causes_no_externality_and_leaves_filter_estimate_unchanged(tmp_path, monkeypatch):
    env, obs = create_env_with_absent_cu(tmp_path, min_cu_sinr_db=29)
    features, estimates = PhysicalFeatures(env.scenario, False, Features._fields), []
    state = features(flatten_pairs(obs))[1]
    FilterState(*state).ln_cu[:] = FilterState(*state).ln_mean_cu[:] = 1.0  # A weak CU, far below its minimum.
    values, new_state, _ = features(flatten_pairs(obs), state)
    evaluate = formulas.evaluate_power_levels
    monkeypatch.setattr(formulas, "evaluate_power_levels", lambda *a: estimates.append(evaluate(*a)) or estimates[-1])
    torch.testing.assert_close(values, features.compute_in_torch(flatten_pairs(obs), state)[0], atol=2e-3, rtol=0)
    torch.testing.assert_close(FilterState(*new_state).ln_cu[:, 0], torch.ones(2))
    expected = plain_radio.simulate_slot(
        env.scenario, plain_radio.select_env(env.gains(), 0), [3, 8], absent_cus=[0]
    ).gain
    assert estimates[0].at_max_power[0, 0].item() == pytest.approx(expected, abs=1e-3)


def test_decibel_features_show_no_externality_on_absent_cu(tmp_path):
    env, obs = create_env_with_absent_cu(tmp_path, access="sharing", observation="reports", max_sinr_db=None)
    features = DecibelFeatures(env.scenario, False)
    values = dict(zip(features.names, features(flatten_pairs(obs))[0], strict=True))
    assert values["bs_inr"][0, 0] == -LIMIT < values["bs_inr"][0, 1]
    assert values["regret"][0, 0] == 1 > values["regret"][0, 1]
