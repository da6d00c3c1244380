"""Priced best response, and the rates and harms that it evaluates."""

import itertools
from unittest.mock import patch

import numpy as np
import plain_radio
import pytest
from env_cases import build_network_strategy, draw_actions, limit_examples
from hypothesis import given
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv
from d2d_env.baselines import baselines_for
from d2d_env.baselines.priced import TUNED, rate_and_harm
from d2d_env.scenario import remove_inapplicable

STATIC = {"fading": False, "observation": "reports", "num_reports": 7}


def check_against_plain_loops(env, actions):
    scenario, codec = env.scenario, env.scenario.codec
    gains = plain_radio.select_env(env.gains(), 0)
    rate, harm = rate_and_harm(env.step(actions)[0][0], scenario)

    def simulate_slot(action):
        return plain_radio.simulate_slot(scenario, gains, [action, *actions[0, 1:]])

    without = simulate_slot(codec.silent).gain
    for channel, level in itertools.product(range(codec.num_channels), range(codec.num_levels)):
        slot = simulate_slot(channel * codec.num_levels + level)
        assert rate[0, channel, level] == pytest.approx(slot.rate[0], abs=2e-3)
        assert rate[0, channel, level] - harm[0, channel, level] == pytest.approx(slot.gain - without, abs=5e-3)


@limit_examples(30)
@given(case=build_network_strategy(), seed=st.integers(0, 2**32))
def test_rate_minus_externality_equals_marginal_gain_without_cus(case, seed):
    env = BatchedD2DEnv(
        1, **remove_inapplicable(case | STATIC | ({} if case.get("downlink") else {"num_base_stations": 0}))
    )
    env.reset(seed)
    check_against_plain_loops(env, draw_actions(env.scenario, np.random.default_rng(seed), 1)[0])


@pytest.mark.parametrize("seed", range(6))
def test_rate_minus_externality_equals_marginal_gain_for_single_pair(seed):
    budget = {"max_sinr_db": None, "snr_gap_db": 3, "bs_noise_figure_db": 5, "power_levels": "db"}
    env = BatchedD2DEnv(1, access="sharing", num_pairs=1, num_channels=4, num_power_levels=5, **budget, **STATIC)
    env.reset(seed)
    check_against_plain_loops(env, np.array([[3 * seed]]))


def test_outage_scale_multiplies_rate_by_success_probability():
    env = BatchedD2DEnv(50, preset="adhoc", num_pairs=1, max_power_dbm=-17, min_pair_sinr_db=10, snr_gap_db=0)
    obs = env.reset(0)[0]
    nominal, discounted = (rate_and_harm(obs, env.scenario, outage_scale=scale)[0] for scale in (0, 0.5))
    sinr = 2 ** nominal[nominal > 0] - 1
    assert sinr.min() < 30
    assert discounted[nominal > 0] == pytest.approx(nominal[nominal > 0] * (1 - 0.5 * 10 / sinr), rel=1e-4)


def test_links_converge_to_local_optimum_on_static_gains():
    env, rng = BatchedD2DEnv(40, preset="adhoc", num_pairs=6, square_side_m=120), np.random.default_rng(0)
    obs = env.reset(0)[0]
    policy, state = baselines_for(env.scenario)["priced-best-response"], None
    changes = {"update_probability": 0.3, "idle_update_probability": 0.3, "switch_threshold": 0, "power_price": 0}
    with patch.dict(TUNED, adhoc=TUNED["adhoc"]._replace(**changes)):
        for _ in range(90):
            actions, state = policy.compute_actions(obs, state, rng)
            obs, _, _, _, infos = env.step(actions)
    silent = env.radio.last.channel
    assert 0.1 < silent.mean() < 0.9
    for flip in np.eye(6, dtype=int):
        assert np.all(env.radio.simulate_slot(silent ^ flip, 0 * silent).gain < infos["gain"] + 1e-3)
