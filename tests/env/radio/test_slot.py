"""One slot and its observations, against plain loops and against a manual calculation."""

import copy

import numpy as np
import plain_radio
import pytest
from env_cases import (
    GRID,
    SMALL,
    block_high_power,
    build_network_strategy,
    build_radio_strategy,
    draw_actions,
    limit_examples,
    over_full_buffers,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import BatchedD2DEnv, Scenario, d2d_v0
from d2d_env.observations import local_layout
from d2d_env.observations.state import make_state_space
from d2d_env.radio.links import split_links
from d2d_env.scenario import remove_inapplicable


def compute_plain_observation(s, next_gains, j, last=None, action=None):
    values = plain_radio.compute_local_observation(s, next_gains, j, last, action)
    if s.observation == "reports":
        values += plain_radio.compute_reports(
            s, *((last.gains, j, last.on_air) if last else (next_gains, j, [{}] * s.num_channels))
        )
    return values


def check_against_plain_loops(case, seed, num_envs, num_slots):
    """Returns how many pairs succeeded, and how many of those shared their channel."""
    env, rng = BatchedD2DEnv(num_envs, **case | {"max_cycles": num_slots + 1}), np.random.default_rng(seed)
    s, successes, shared = env.scenario, 0, 0
    obs, _ = env.reset(seed)
    if s.observation in ("local", "reports"):
        first = plain_radio.select_env(env.gains(), 0)
        assert_allclose(obs[0], [compute_plain_observation(s, first, j) for j in range(s.num_pairs)], atol=1e-5)
    for _ in range(num_slots):
        gains = env.gains()
        flat, actions = draw_actions(s, rng, num_envs)
        obs, rewards, _, _, infos = env.step(actions)
        for b in range(num_envs):
            blocked = np.flatnonzero(flat[b] % s.num_power_levels > 2) if s.access is block_high_power else ()
            expected = plain_radio.simulate_slot(s, plain_radio.select_env(gains, b), flat[b], blocked)
            for key in "success", "collision", "sinr_db", "gain":
                assert_allclose(infos[key][b], getattr(expected, key), atol=1e-8, err_msg=key)
            assert_allclose(infos["rate_bps"][b] / s.bandwidth_hz, expected.rate, atol=1e-8)
            assert_allclose(infos["cu_rate_bps"][b] / s.bandwidth_hz, expected.cu_rate, atol=1e-8)
            if s.reward in ("marginal", "paper"):
                assert_allclose(rewards[b], getattr(expected, s.reward), atol=1e-6)
            if s.observation in ("local", "reports"):
                next_gains = plain_radio.select_env(env.gains(), b)
                rows = [compute_plain_observation(s, next_gains, j, expected, a) for j, a in enumerate(flat[b])]
                assert_allclose(obs[b], rows, atol=1e-5)
            if s.observation == "paper":
                assert_allclose(
                    obs[b], [plain_radio.get_cu_broadcast(s, j, expected) for j in range(s.num_pairs)], atol=3e-6
                )
            channels = flat[b] // s.num_power_levels
            successes += sum(expected.success)
            shared += sum((channels == channel).sum() > 1 for channel in channels[expected.success])
    return successes, shared


@over_full_buffers
def test_every_option_matches_plain_loops(case):
    check_against_plain_loops(case, seed=0, num_envs=4, num_slots=4)


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_co_channel_pairs_succeed_only_under_sharing(access, selective):
    case = SMALL | {"num_pairs": 8, "max_power_dbm": 15, "access": access, "frequency_selective": selective}
    successes, shared = check_against_plain_loops(case, seed=1, num_envs=20, num_slots=3)
    assert successes > 20
    assert shared > 20 if access == "sharing" else shared == 0


@limit_examples(60)
@given(
    build_radio_strategy(
        access=st.sampled_from(["collision", "sharing"]),
        reward=st.sampled_from(["marginal", "paper"]),
        action_mode=st.sampled_from(["flat", "factored"]),
        allow_silence=st.booleans(),
        mobility=st.booleans(),
    ),
    st.integers(0, 2**64),
)
def test_random_cells_match_plain_loops(case, seed):
    check_against_plain_loops(case, seed, num_envs=2, num_slots=2)


@limit_examples(60)
@given(build_network_strategy(), st.sampled_from(["local", "reports"]), st.booleans(), st.integers(0, 2**64))
def test_random_networks_match_plain_loops(case, observation, mobility, seed):
    check_against_plain_loops(case | {"observation": observation, "mobility": mobility}, seed, num_envs=2, num_slots=2)


@pytest.mark.parametrize("sites", [0, 1, 7])
def test_co_channel_pairs_succeed_with_any_number_of_base_stations(sites):
    case = SMALL | {"num_base_stations": sites, "num_pairs": 21, "access": "sharing", "max_power_dbm": 15}
    successes, shared = check_against_plain_loops(case | {"observation": "reports"}, seed=1, num_envs=3, num_slots=2)
    assert 20 < shared <= successes < 120  # Some fail too.


def test_externality_on_hundreds_of_pairs_does_not_underflow():
    # Pair 0's transmitter jams 300 distant pairs, whose total rate loss exceeds a float's exponent range.
    def compute_loss_db(distance_m):
        return np.where((distance_m < 15) | (distance_m > 5e5), 60, 250)

    ring = [(100 * n, 0) for n in range(300)]
    positions = {"bs": [], "tx": [(0, 9e5), *ring], "rx": [(0, 9e5 + 10), *((x, 10) for x, _ in ring)]}
    env = BatchedD2DEnv(preset="adhoc", positions=positions, d2d_pathloss=compute_loss_db)
    env.reset(0)
    _, rewards, _, _, together = env.step(np.zeros((1, 301), int))
    without = env.step(np.eye(1, 301, dtype=int))[4]
    assert rewards[0, 0] == pytest.approx(together["gain"][0] - without["gain"][0])
    assert rewards[0, 0] < -5000


def test_power_is_radiated_power_and_zero_after_a_collision():
    env = BatchedD2DEnv(1, **SMALL | {"num_pairs": 4})
    env.reset(0)
    obs = env.step([[1, 4, 7, 20]])[0]  # Pairs 0 and 1 collide, and pair 3 is silent.
    assert_allclose(env.radio.last.power, [[0, 0, 0.6, 0]])
    assert_allclose(env.radio.last.requested_power, [[0.4, 1, 0.6, 0]])
    assert_allclose(obs[0, :, local_layout(env.scenario)["last_power"].start], [0.4, 1, 0.6, 0], rtol=1e-6)


def test_single_pair_matches_manual_calculation():
    # The CU is 100 m from the BS (90.5 dB) and the transmitter 1,000 m (128.1 dB). The receiver is 10 m from the
    # transmitter (68 dB) and 910 m from the CU (146.36 dB). Noise is −104 dBm, and level 1 of 10 is 20 dBm.
    positions = {"cu": [(100, 0)], "tx": [(1000, 0)], "rx": [(1010, 0)]}
    env = d2d_v0.parallel_env(positions=positions, fading=False, shadowing_db=0, num_power_levels=10, max_sinr_db=60)
    env.reset(seed=0)
    _, rewards, _, _, infos = env.step({"pair_0": 0})
    assert infos["pair_0"]["sinr_db"] == pytest.approx(55.921, abs=1e-3)  # −48 dBm over −121.36 and −104 dBm
    assert infos["pair_0"]["rate_bps"] == pytest.approx(185.77e6, rel=1e-4)
    # The CU falls from 38.5 dB (12.790 bit/s/Hz) to 37.073 dB (12.316): −65.5 dBm over −108.1 and −104 dBm.
    assert rewards["pair_0"] == pytest.approx(18.577 - (12.790 - 12.316), abs=2e-3)


@pytest.mark.parametrize("name", ["default", "paper", "sharing", "selective", "all at once"])
def test_observation_depends_only_on_own_measurements(name):
    env = BatchedD2DEnv(1, **GRID[name])
    env.reset(0)
    env.step(draw_actions(env.scenario, np.random.default_rng(0), 1)[1])
    s, before = env.scenario, env.core.observe()[0, 1]

    def affects_observation(index):
        other = copy.deepcopy(env)
        other.radio.links[0, index] *= 3
        return not np.array_equal(other.core.observe()[0, 1], before)

    links = split_links(s, np.arange(s.num_links))
    allowed = np.concatenate([links.tx_to_rx[1], links.tx_to_bs[1], links.cu_to_rx[1]], axis=None)
    assert not affects_observation(np.setdiff1d(np.arange(s.num_links), allowed))
    assert affects_observation(allowed) == (s.observation == "local")

    last = env.radio.last
    last.pairs[:, :, np.arange(s.num_pairs) != 1] = 0.5
    last.totals[:] = 7
    last.contribution[:] = 7  # It depends on other links' rates.
    assert_array_equal(env.core.observe()[0, 1], before)


def test_other_pairs_affect_only_the_broadcast_cu_sinrs():
    observations = []
    for others in ([7, 12], [19, 20]):
        env = BatchedD2DEnv(1, **SMALL)
        env.reset(0)
        observations.append(env.step([[2, *others]])[0][0, 0])
    broadcast = local_layout(env.scenario)["cu_sinr"]
    assert (
        set() < set(np.flatnonzero(observations[0] != observations[1])) <= set(range(broadcast.start, broadcast.stop))
    )


def test_local_layout_has_expected_slices():
    layout = local_layout(Scenario.parse(SMALL))
    assert {name: (part.start, part.stop) for name, part in layout.items()} == {
        "own_snr": (0, 1),
        "bs_inr": (1, 2),
        "cu_inr": (2, 6),
        "cu_sinr": (6, 10),
        "last_sinr": (10, 11),
        "last_channel": (11, 16),
        "last_power": (16, 17),
        "success": (17, 18),
        "collision": (18, 19),
    }


def test_state_contains_all_gains_and_last_slot():
    env = d2d_v0.parallel_env(**SMALL)
    env.reset(seed=2)
    last = plain_radio.simulate_slot(env.scenario, env.gains(), [7, 20, 1])
    env.step({"pair_0": 7, "pair_1": 20, "pair_2": 1})
    snr_db = 10 * np.log10(np.concatenate(env.gains()[:4], axis=None)) + 30 + 104
    in_db = np.hstack([snr_db.clip(-60, 120), last.cu_sinr_db, last.sinr_db]) / 30
    expected = np.hstack([in_db, [1 / 4, 1, 0], [3 / 5, 0, 2 / 5], last.success, last.collision])
    assert_allclose(env.state(), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["sharing", "all at once", "seven cells", "adhoc", "multicell"])
def test_state_starts_with_gains(name):
    env = d2d_v0.parallel_env(**GRID[name])
    env.reset(seed=2)
    s, gains = env.scenario, np.concatenate(env.gains(), axis=None)
    snr = gains * plain_radio.dbm_to_watts(s.max_power_dbm) / plain_radio.compute_noise_w(s)
    assert_allclose(env.state()[: len(gains)], [plain_radio.convert_to_units(ratio) for ratio in snr], atol=1e-5)


def _sample_bounds(low, high):
    return st.sampled_from([low, high])


@limit_examples(100)
@given(
    st.fixed_dictionaries(
        {
            "cu_power_dbm": _sample_bounds(-30, 120),
            "max_power_dbm": _sample_bounds(-30, 120),
            "noise_dbm_per_hz": _sample_bounds(-250, 0),
            "bandwidth_hz": _sample_bounds(1, 1e11),
            "max_sinr_db": st.sampled_from([3, 120, None]),
            "min_cu_sinr_db": _sample_bounds(-30, 3),
            "cell_radius_m": _sample_bounds(35, 100_000),
            "max_pair_distance_m": _sample_bounds(10, 100_000),
            "shadowing_db": _sample_bounds(0, 30),
            "shadowing_distance_m": _sample_bounds(1e-6, 100_000),
            "speed_kmh": _sample_bounds(0, 1000),
            "slot_s": _sample_bounds(1e-9, 60),
            "bs_pathloss": _sample_bounds("default", lambda distance_m: distance_m),
            "d2d_pathloss": _sample_bounds(lambda distance_m: 0 * distance_m, lambda distance_m: distance_m),
            "access": _sample_bounds("collision", "sharing"),
            "mobility": st.booleans(),
        }
    )
)
@pytest.mark.filterwarnings("error")
def test_extreme_settings_give_finite_values_within_spaces(case):
    case |= {"observation": "reports"} if case["access"] == "sharing" else {}
    env, rng = BatchedD2DEnv(4, mean_field=True, **remove_inapplicable(SMALL | case)), np.random.default_rng(0)
    env.reset(0)
    for _ in range(2):
        obs, rewards, _, _, infos = env.step(draw_actions(env.scenario, rng, 4)[0])
        assert ((env.observation_space.low <= obs) & (obs <= env.observation_space.high)).all()
        assert all(np.isfinite(values).all() for values in (rewards, *infos.values()))
        assert make_state_space(env.scenario).contains(env.state()[0])
