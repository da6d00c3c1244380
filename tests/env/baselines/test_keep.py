"""`random`, `selfish`, `keep` and its forms that read only the observation."""

import numpy as np
import pytest
from env_cases import GRID, SMALL, build_network_strategy, limit_examples, over_grid
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.baselines import BASELINES, estimates
from d2d_env.baselines.decentralised import select_baselines
from d2d_env.metrics import METRICS, TEST_SEED, evaluate, run_episodes
from d2d_env.scenario import remove_inapplicable

DENSE = {"access": "sharing", "num_pairs": 100, "num_channels": 20}
SEVEN_CELLS = {"access": "sharing", "num_base_stations": 7, "num_pairs": 70, "num_channels": 5}


def compute_mean_objectives(settings, episodes, names=None):
    scenario, seeds = Scenario.parse(settings), range(TEST_SEED, TEST_SEED + episodes)
    baselines = select_baselines(scenario)
    return {
        name: run_episodes(baselines[name], scenario, seeds)[METRICS.index("gain")].mean()
        for name in names or baselines
    }


def check_all_baselines(scenario, seed=0):
    for name, contender in select_baselines(scenario).items():
        env, rng = contender.make_env(scenario, 2), np.random.default_rng(seed)
        obs, policy, state = env.reset(seed)[0], contender.on(env), contender.get_initial_state(2)
        for _ in range(scenario.max_cycles + 2):
            with np.errstate(invalid="raise", divide="raise", over="raise"):
                actions, state = policy.compute_actions(obs, state, rng)
            assert actions.shape == (2, scenario.num_pairs), name
            assert 0 <= actions.min() <= actions.max() < scenario.num_actions, name
            obs = env.step(actions)[0]


@over_grid
def test_actions_are_valid_over_settings_grid(case):
    check_all_baselines(Scenario.parse(case | {"max_cycles": 2}))


@limit_examples(20)
@given(case=build_network_strategy(), allow_silence=st.booleans(), seed=st.integers(0, 2**32))
def test_actions_are_valid_in_generated_networks(case, allow_silence, seed):
    check_all_baselines(
        Scenario.parse(remove_inapplicable(case | {"allow_silence": allow_silence, "max_cycles": 2})), seed
    )


@pytest.mark.parametrize("case", ["sharing", "seven cells", "link budget", "listed levels", "multicell", "adhoc"])
def test_estimates_predict_single_pair_sinrs_on_static_gains(case):
    env = BatchedD2DEnv(
        20, **remove_inapplicable(GRID[case] | {"fading": False, "mobility": False, "max_sinr_db": None})
    )
    scenario, codec = env.scenario, env.scenario.codec
    env.reset(0)
    actions = np.full((20, scenario.num_pairs), codec.silent)
    actions[:, -1] = codec.silent - 1  # The last pair, on the last channel, at full power.
    obs = env.step(actions)[0]
    parts, truth = estimates.split_observation(obs, scenario, "own_snr"), estimates.read_last_slot(env)
    observed = estimates.parse_last_slot(parts, scenario)
    for true_values, observed_values in zip(truth, observed, strict=True):
        assert_allclose(observed_values, true_values, atol=1e-4)
    for estimated in (
        estimates.estimate_links(env.radio.measured, last=truth),
        estimates.estimate_from_observation(parts, observed, scenario, estimates.CUPriors()),
    ):
        pair, cu = estimated.select((slice(None), -1, -1)).compute_sinrs(1)
        assert_allclose(np.maximum(10 * np.log10(pair), -30), env.radio.last.sinr_db[:, -1], atol=1e-3)
        if scenario.cus_per_channel:
            assert_allclose(np.maximum(10 * np.log10(cu), -30), env.radio.last.cu_sinr_db[:, -1], atol=1e-3)


def test_baselines_have_no_duplicates():
    assert set(select_baselines(Scenario.parse({"preset": "adhoc"}))) == {
        *("random", "selfish", "keep", "sensing", "priced-best-response")
    }
    gains = compute_mean_objectives({"max_cycles": 10}, 2)
    assert len(set(gains.values())) == len(gains) == 8


def test_random_is_uniform():
    env = BatchedD2DEnv(1000, **SMALL)
    actions, _ = BASELINES["random"].on(env).compute_actions(env.reset(0)[0], None, np.random.default_rng(0))
    assert stats.chisquare(np.bincount(actions.ravel(), minlength=21)).pvalue > 0.01


def test_selfish_is_optimal_for_single_pair():
    results = evaluate({"selfish": BASELINES["selfish"]}, Scenario.parse({"num_pairs": 1}), num_episodes=5)
    assert results["selfish"]["score"] == pytest.approx(1)


def test_keep_repeats_success_and_redraws_collision_without_fading():
    env, rng = BatchedD2DEnv(50, fading=False), np.random.default_rng(0)
    policy = BASELINES["keep"].on(env)
    actions, state = policy.compute_actions(env.reset(0)[0], None, rng)
    obs, _, _, _, infos = env.step(actions)
    kept = policy.compute_actions(obs, state, rng)[0] == actions
    assert kept[infos["success"]].all()
    assert kept[infos["collision"]].mean() < 0.3


def test_random_matches_monte_carlo_of_one_pair_and_one_cu():
    rng, count = np.random.default_rng(0), 500_000

    def sample_annulus(inner_m, outer_m):
        return np.sqrt(rng.uniform(inner_m**2, outer_m**2, count)) * np.exp(2j * np.pi * rng.random(count))

    def sample_link_gain(at_1_km_db, slope_db, span_m):
        loss_db = at_1_km_db + slope_db * np.log10(np.maximum(abs(span_m), 3) / 1000) + rng.normal(0, 8, count)
        return 10 ** (-loss_db / 10) * rng.exponential(size=count)

    cu, tx, offset = sample_annulus(35, 500), sample_annulus(35, 500), sample_annulus(10, 50)
    noise_mw, cu_mw, power_mw = 10**-10.4, 10**2.5, 1000 * rng.integers(1, 31, count) / 30
    cu_signal = cu_mw * sample_link_gain(128.1, 37.6, cu)
    cu_sinr = cu_signal / (power_mw * sample_link_gain(128.1, 37.6, tx) + noise_mw)
    pair_sinr = (
        power_mw * sample_link_gain(148, 40, offset) / (cu_mw * sample_link_gain(148, 40, tx + offset - cu) + noise_mw)
    )
    success = np.minimum(cu_sinr, pair_sinr) >= 10**0.3
    alone_rate, cu_rate, pair_rate = np.log2(1 + np.minimum([cu_signal / noise_mw, cu_sinr, pair_sinr], 1000))
    transmits, undisturbed = 900 / 901, (1 - 30 / 901) ** 9

    played = run_episodes(BASELINES["random"], Scenario.parse({"max_cycles": 3}), range(10_000))
    found = dict(zip(METRICS, played.mean(axis=(1, 2)), strict=True))
    gain = (cu_rate + success * pair_rate - alone_rate).mean()
    assert found["gain"] == pytest.approx(10 * transmits * undisturbed * gain, abs=0.35)
    assert found["access_rate"] == pytest.approx(transmits * undisturbed * success.mean(), abs=0.005)
    assert found["collision_rate"] == pytest.approx(transmits * (1 - undisturbed), abs=0.005)


SHARING = {"access": "sharing", "max_cycles": 30}


@pytest.mark.parametrize(
    ("cell", "episodes", "released"),
    [
        ({}, 40, [-3.25, 6.42, 47.47, 52.84]),
        ({"num_pairs": 30}, 40, [-2.55, 5.99, 62.04, 109.88]),
        (SHARING | DENSE, 4, [-29.3, 84.3, 461.6, 483.6]),
        (SHARING, 4, [-5.5, 62.3, 69.2, 70.4]),
        (SHARING | {"num_pairs": 30, "num_channels": 10, "frequency_selective": True}, 4, [-8.0, 112.7, 164.6, 169.5]),
        (SHARING | {"num_pairs": 30, "num_channels": 10, "preset": "paper"}, 4, [6.4, 65.5, 167.5, 173.1]),
    ],
)
def test_basic_baselines_match_recorded_objectives(cell, episodes, released):
    """Policies' targets are set against these, so a change either way matters."""
    assert list(compute_mean_objectives(cell, episodes, BASELINES).values()) == pytest.approx(
        released, rel=0.003, abs=0.06
    )


@pytest.mark.parametrize(
    ("network", "episodes", "tuned_objectives"),
    [
        (
            {},
            20,
            {"keep-observed": 47.8, "keep-observed-mean-action": 51.6, "sensing": 32.4, "sensing-mean-action": 38},
        ),
        (
            DENSE,
            2,
            {"keep-observed": 451, "keep-observed-mean-action": 446, "sensing": 381, "priced-best-response": 571},
        ),
        (SEVEN_CELLS, 2, {"keep": 208, "keep-observed": 199, "sensing": 184, "priced-best-response": 258}),
        ({"preset": "adhoc"}, 10, {"keep": 66.4, "sensing": 77.1, "priced-best-response": 80.3}),
        ({"preset": "multicell"}, 10, {"keep": 66.8, "sensing": 72.8, "priced-best-response": 87.6}),
    ],
)
def test_objectives_do_not_regress_from_tuned_values(network, episodes, tuned_objectives):
    """A baseline that weakens unnoticed flatters every policy. The slack is for a change in the random draws."""
    gains = compute_mean_objectives(network | {"max_cycles": 50}, episodes, [*tuned_objectives, "random", "selfish"])
    for name, tuned in tuned_objectives.items():
        assert gains[name] > max(0.97 * tuned, 1.5 * gains["random"], 1.5 * gains["selfish"]), name
