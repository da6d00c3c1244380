"""The centralised baselines, against plain loops in watts that follow their papers' equations."""

import math

import numpy as np
import plain_radio
import pytest
from env_cases import SMALL, build_network_strategy, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.baselines import BASELINES, baselines_for, centralised, network
from d2d_env.baselines.fractional import FPParameters, control_power
from d2d_env.baselines.optimum import solve_optimum
from d2d_env.metrics import evaluate


def create_env(count, seed=0, **case):
    env = BatchedD2DEnv(count, **case)
    env.reset(seed)
    return env


def compute_actions(contender, env):
    return contender.on(env).compute_actions(env.core.observation, None, None)[0]


def get_channel_inputs(env, b, i=0):
    """Power gains [receiver][transmitter] with the CUs last, each transmitter's maximum power, and each noise."""
    s, cus = env.scenario, plain_radio.count_cus(env.scenario)
    max_w = [plain_radio.dbm_to_watts(s.max_power_dbm)] * s.num_pairs + [plain_radio.dbm_to_watts(s.cu_power_dbm)] * cus
    noise = [plain_radio.compute_rx_noise_w(s)] * s.num_pairs + [plain_radio.compute_bs_noise_w(s)] * cus
    return env.gain_matrix(i)[b].tolist(), max_w, noise


def run_plain_fp(g, max_w, noise, free, rounds):
    """FP's closed form. Only the links in `free` change their power; the others stay at their maximum."""
    links, p = range(len(g)), list(max_w)
    for _ in range(rounds):
        gamma = [g[i][i] * p[i] / (sum(g[i][j] * p[j] for j in links if j != i) + noise[i]) for i in links]
        y = [
            math.sqrt((1 + gamma[i]) * g[i][i] * p[i]) / (sum(g[i][j] * p[j] for j in links) + noise[i]) for i in links
        ]
        for i in free:
            p[i] = min(max_w[i], y[i] ** 2 * (1 + gamma[i]) * g[i][i] / sum(y[j] ** 2 * g[j][i] for j in links) ** 2)
    return [p[i] / max_w[i] for i in free]


def run_plain_wmmse(g, max_w, noise, free, rounds):
    """WMMSE for single antennas, in amplitudes."""
    links, h, v = range(len(g)), np.sqrt(g).tolist(), [math.sqrt(p) for p in max_w]
    for _ in range(rounds):
        u = [h[k][k] * v[k] / (sum((h[k][j] * v[j]) ** 2 for j in links) + noise[k]) for k in links]
        w = [1 / (1 - u[k] * h[k][k] * v[k]) for k in links]
        for k in free:
            v[k] = min(math.sqrt(max_w[k]), w[k] * u[k] * h[k][k] / sum(w[j] * (u[j] * h[j][k]) ** 2 for j in links))
    return [v[k] ** 2 / max_w[k] for k in free]


@pytest.mark.parametrize("plain", [run_plain_fp, run_plain_wmmse])
@pytest.mark.parametrize(
    "case",
    [
        {"preset": "adhoc", "num_pairs": 37, "square_side_m": 300},  # Large enough for links to be dropped on the way.
        {"preset": "multicell", "num_channels": 2},
        {"access": "sharing", "num_base_stations": 3, "num_channels": 2, "num_pairs": 15, "cell_radius_m": 60},
    ],
)
def test_power_control_matches_fp_and_wmmse(plain, case):
    env = create_env(2, **case)
    s = env.scenario
    channel = np.tile(np.arange(s.num_pairs) % s.num_channels, (2, 1))
    channel[:, 3] = s.num_channels
    actual = control_power(
        network.compute_received_powers(env.radio), channel, np.ones(channel.shape), FPParameters(rounds=60)
    )
    assert_array_equal(actual[:, 3], 0)
    for i in range(s.num_channels):
        g, max_w, noise = get_channel_inputs(env, 1, i)
        pairs = np.flatnonzero(channel[1] == i)
        on = [*pairs, *range(s.num_pairs, len(g))]
        expected = plain(
            np.array(g)[np.ix_(on, on)].tolist(), np.take(max_w, on), np.take(noise, on), range(len(pairs)), 60
        )
        assert_allclose(actual[1, pairs], expected, rtol=2e-3, atol=1e-8)
        assert min(expected) < 0.5


def test_power_control_respects_bounds():
    env, channel = create_env(20, preset="adhoc", num_pairs=1), np.zeros((20, 1), int)
    nets = network.compute_received_powers(env.radio)
    capped = control_power(nets, channel, np.ones((20, 1)), FPParameters(max_sinr=1e5, min_power=1e-3))
    assert_allclose(capped.ravel(), np.clip(1e5 / nets.coupling.ravel(), 1e-3, 1), rtol=1e-5)


def compute_sum_rate(inr, on):
    return sum(math.log2(1 + inr[i][i] / (1 + sum(inr[i][k] for k in on if k != i)) / 10**0.6) for i in on)


def check_flashlinq(inr, on, j):
    protects = all(inr[i][i] / inr[i][j] >= 10**0.9 for i in on)
    return protects and inr[j][j] >= 10**0.9 * sum(inr[j][i] for i in on)


def check_itlinq(inr, on, j):
    return all(max(inr[i][j], inr[j][i]) <= 10**2.5 * inr[j][j] ** 0.7 for i in on)


def check_itlinq_plus(inr, on, j):
    received = [inr[j][i] / min((inr[k][i] for k in on if k != i), default=1) ** 0.1 for i in on]
    caused = [inr[i][j] / min((inr[i][k] for k in on if k != i), default=1) ** 0.1 for i in on]
    return all(value <= inr[j][j] ** 0.9 for value in received + caused)


ADMISSION_RULES = {
    "flashlinq": ({}, check_flashlinq),
    "itlinq": ({}, check_itlinq),
    "itlinq+": ({}, check_itlinq_plus),
    "greedy": ({}, lambda inr, on, j: compute_sum_rate(inr, [*on, j]) > compute_sum_rate(inr, on)),
    "strongest": ({"share": 0.4}, lambda inr, on, j: len(on) < 10),
    "all-on": ({}, lambda inr, on, j: True),
}


@pytest.mark.parametrize("name", ADMISSION_RULES)
def test_sequential_scheduler_matches_published_rule(name):
    env, (parameters, admits) = create_env(12, preset="adhoc", num_pairs=25, square_side_m=300), ADMISSION_RULES[name]
    actions = compute_actions(centralised.contender(name, **parameters), env)
    for b in range(12):
        g, max_w, noise = get_channel_inputs(env, b)
        inr, on = (np.array(g) * max_w[0] / noise[0]).tolist(), []
        for j in sorted(range(25), key=lambda j: -inr[j][j]):
            on += [j] * admits(inr, on, j)
        assert np.flatnonzero(actions[b] == 0).tolist() == sorted(on)


def test_fplinq_keeps_links_above_quarter_power():
    env = create_env(4, preset="adhoc", num_pairs=12, square_side_m=200)
    expected = [np.array(run_plain_fp(*get_channel_inputs(env, b), range(12), 100)) > 0.25 for b in range(4)]
    assert_array_equal(compute_actions(centralised.contender("fplinq"), env) == 0, expected)


def test_multi_start_is_never_worse_and_better_on_average():
    env = create_env(40, preset="adhoc", num_pairs=20, square_side_m=300)
    one, many = (env.step(compute_actions(centralised.contender("fp", starts=n), env))[4]["gain"] for n in (1, 30))
    assert (many >= one - 1e-9).all()
    assert many.mean() > 1.02 * one.mean()


@pytest.mark.parametrize("case", [{}, {"preset": "multicell"}])
def test_delayed_baseline_uses_previous_gains(case):
    env = create_env(5, **case)
    if case:
        expected, delayed = compute_actions(centralised.contender("fp"), env), centralised.contender("fp", delayed=True)
    else:
        expected, delayed = solve_optimum(env.radio).actions, baselines_for(env.scenario)["assignment-delayed"]
    env.step(expected)
    assert_array_equal(compute_actions(delayed, env), expected)
    env.step(expected)
    assert not np.array_equal(compute_actions(delayed, env), expected)


@limit_examples(25)
@given(build_network_strategy(channels=3, pairs=8), st.integers(0, 1000))
def test_every_scheduled_pair_succeeds(case, seed):
    env = create_env(2, seed, **case)
    for name, contender in centralised.select_baselines(env.scenario).items():
        channel, level = env.scenario.codec.decode(compute_actions(contender, env))
        assert_array_equal(env.radio.simulate_slot(channel, level).success, channel < env.scenario.num_channels, name)


@pytest.mark.parametrize(
    ("case", "episodes"),
    [
        ({"preset": "adhoc"}, 10),
        ({"preset": "multicell"}, 30),
        ({"access": "sharing", "num_pairs": 100, "num_channels": 20}, 3),
    ],
)
def test_tuning_generalises_and_stays_below_reference(case, episodes):
    scenario = Scenario.parse(case | {"max_cycles": 1})
    tuned = centralised.select_baselines(scenario)
    published = {f"published {name}": centralised.contender(name) for name in centralised.SCHEDULERS}
    score = {name: result["score"] for name, result in evaluate(tuned | published, scenario, episodes).items()}
    assert all(score[name] < 1 for name in tuned)
    assert score["fp-many-starts"] > 0.92
    assert all(score[name] >= score[f"published {name}"] for name in centralised.SCHEDULERS)


def test_controller_can_silence_pairs_and_reports_its_information():
    scenario = Scenario.parse(SMALL | {"access": "sharing", "num_pairs": 12, "num_channels": 1})
    results = [
        evaluate(centralised.select_baselines(scenario), scenario.replace(allow_silence=allow), 2)
        for allow in (True, False)
    ]
    assert results[0] == results[1]
    knows = [results[0][name]["knows"] for name in ("fp", "fp-delayed", "local-search")]
    assert knows == ["everything", "everything, a slot late", "everything"]


def test_baselines_are_selected_by_scenario():
    def get_names(**case):
        return set(baselines_for(Scenario.parse(case)))

    assert get_names() > {*BASELINES, "assignment-delayed"}
    assert not {"assignment-delayed", "fp"} & get_names(fading=False)
    assert {"fp", "fp-delayed", "fp-many-starts"} & get_names(preset="adhoc") == {"fp", "fp-many-starts"}
    assert {"fp", "fp-delayed", "fp-many-starts"} & get_names(preset="multicell", num_channels=41) == {
        "fp",
        "fp-delayed",
    }
    assert {"fp", "greedy", "itlinq"} & get_names(preset="multicell", num_channels=201) == {"itlinq"}
