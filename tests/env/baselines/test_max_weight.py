"""Max-weight against brute force, the delivery metrics against single packets, and scores under traffic."""

import itertools

import numpy as np
import plain_radio
import pytest
from env_cases import build_radio_strategy, limit_examples
from hypothesis import given
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.baselines import BASELINES, Contender, baselines_for
from d2d_env.baselines.max_weight import solve_max_weight
from d2d_env.metrics import evaluate


def compute_actual_and_best_objective(case, seed):
    """Return max-weight's objective in the first slot, and the largest of any action in which no transmission fails."""
    env = BatchedD2DEnv(1, **case)
    env.reset(seed)
    scenario, gains, queue_bits = env.scenario, plain_radio.select_env(env.gains(), 0), env.radio.queues.bits[0]
    slot_bits, silent = scenario.bandwidth_hz * scenario.slot_s, scenario.codec.silent
    packet_bits, later_slots = scenario.traffic.packet_bits, scenario.max_cycles - 1
    max_rate = np.log2(1 + 10 ** (((scenario.max_sinr_db or 300) - scenario.snr_gap_db) / 10))
    min_bits = max(packet_bits / (1 + 1.5 * later_slots), packet_bits - max_rate * slot_bits * later_slots)

    def compute_objective(actions):
        slot = plain_radio.simulate_slot(scenario, gains, actions)
        if any(action != silent and not success for action, success in zip(actions, slot.success, strict=True)):
            return -np.inf
        offered_bits = [rate * slot_bits for rate in slot.rate]
        useful_bits = sum(
            min(bits, queued) for bits, queued in zip(offered_bits, queue_bits, strict=True) if bits >= min_bits
        )
        cu_loss = sum(slot.rate) - slot.gain
        return scenario.delivery_reward * useful_bits / scenario.reward_unit_bits - cu_loss

    allocation = solve_max_weight(env.radio)
    assert env.step(allocation.actions)[4]["gain"] == pytest.approx(allocation.gain, abs=1e-6)
    all_actions = itertools.product(range(scenario.num_actions), repeat=scenario.num_pairs)
    return compute_objective(allocation.actions[0]), max(map(compute_objective, all_actions))


@limit_examples(50)
@given(
    build_radio_strategy(
        2, 3, 3, num_base_stations=st.sampled_from([0, 1]), power_levels=st.sampled_from(["linear", "db"])
    ),
    st.sampled_from([12_000, 200_000, 10**7, 10**9]),
    st.sampled_from([1, 10]),
    st.integers(0, 2**32),
)
def test_matches_brute_force_under_collision_rule(case, packet_bits, delivery_reward, seed):
    traffic = {"packets_per_s": 200, "packet_bits": packet_bits}
    actual, best = compute_actual_and_best_objective(
        case | {"traffic": traffic, "delivery_reward": delivery_reward}, seed
    )
    assert actual == pytest.approx(best, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("changes", [{}, {"num_base_stations": 2}, {"downlink": True, "min_pair_sinr_db": None}])
def test_is_within_5_percent_of_brute_force_under_sharing(changes):
    case = {"access": "sharing", "num_channels": 2, "num_pairs": 3, "num_power_levels": 2, "cell_radius_m": 150}
    case |= changes | {"traffic": {"packets_per_s": 200, "packet_bits": 200_000}}
    actual, best = np.transpose([compute_actual_and_best_objective(case, seed) for seed in range(12)])
    assert actual.min() >= 0
    assert 0.95 < actual.sum() / best.sum() < 1 + 1e-9


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_completes_payloads_in_sequence_under_overload(access):
    """Four links with 4 bit/s/Hz jam each other. Each payload takes 8 of the 20 slots, so at most two fit."""
    positions = {"bs": [], "tx": [(0, 0)] * 4, "rx": [(10, 0)] * 4}
    link = {"preset": "adhoc", "num_power_levels": 1, "fading": False, "shadowing_db": 0}
    limits = {"max_sinr_db": 10 * np.log10(15), "min_pair_sinr_db": 5, "bandwidth_hz": 1e6, "max_cycles": 20}
    limits |= {"observation": "local", "snr_gap_db": 0, "slot_s": 0.01}
    traffic = {"model": "payload", "packet_bits": 319_000}
    scenario = Scenario.parse(link | limits | {"positions": positions, "access": access, "traffic": traffic})
    result = evaluate({}, scenario, 1)["max-weight"]
    assert (result["delivery_ratio"], result["throughput_mbps"]) == (0.5, pytest.approx(2 * 0.319 / 0.2))


@pytest.mark.parametrize("access", ["collision", "sharing"])
@pytest.mark.parametrize(
    "traffic",
    [
        {"model": "payload", "packet_bits": 3_000_000},
        {"model": "payload", "packet_bits": 10_500_000},
        {"model": "payload", "packet_bits": 22_000_000},
        {"packets_per_s": 50, "deadline_s": 0.01},
        {"packets_per_s": 2000, "deadline_s": 0.1},
        {"packets_per_s": 30_000},
        {"packets_per_s": 200, "packet_bits": 600_000, "deadline_s": 0.01},
        {"packets_per_s": 100, "packet_bits": 2_000_000, "deadline_s": 0.05},
        {"model": "periodic", "packets_per_s": 20, "packet_bits": 2_000_000, "deadline_s": 0.05},
    ],
)
def test_no_baseline_scores_far_above_1_at_any_load(access, traffic):
    scenario = Scenario.parse({"access": access, "num_channels": 3, "max_cycles": 30, "traffic": traffic})
    names = "random", "keep-mean-action", "sensing", "priced-best-response"
    results = evaluate({name: rule for name, rule in baselines_for(scenario).items() if name in names}, scenario, 10)
    assert max(result["score"] for result in results.values()) < 1.05


def test_is_silent_if_no_payload_can_meet_its_deadline():
    scenario = Scenario.parse(
        {"traffic": {"model": "payload", "packet_bits": 101_000_000}}
    )  # The cap allows 99.7 Mbit.
    assert evaluate({}, scenario, 2)["max-weight"]["cu_rate_loss"] == 0


def test_score_charges_for_cu_rate_loss():
    scenario = Scenario.parse({"traffic": {}})
    silent = Contender(lambda obs, env, rng: np.full(obs.shape[:2], env.scenario.codec.silent))
    random, silent, best = evaluate({"random": BASELINES["random"], "silent": silent}, scenario, 10).values()
    assert random["delivery_ratio"] > 0.85 * best["delivery_ratio"]
    assert (random["score"] < 0.6, silent["score"]) == (True, 0)
    packets_per_slot = random["d2d_rate"] * scenario.bandwidth_hz * scenario.slot_s / 12_000
    cu_loss = silent["cu_rate"] - random["cu_rate"]
    assert random["delivery_gain"] == pytest.approx(10 * packets_per_slot - cu_loss, rel=1e-3)
    assert random["cu_rate_loss"] == pytest.approx(cu_loss / silent["cu_rate"])


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_uses_lowest_power_that_empties_queue(access):
    env = BatchedD2DEnv(50, access=access, num_pairs=1, num_channels=1, traffic="payload")
    env.reset(0)
    chosen = solve_max_weight(env.radio).actions
    lowest_succeeds = env.step(np.zeros_like(chosen))[4]["success"]
    assert lowest_succeeds.sum() > 20
    assert not chosen[lowest_succeeds].any()


def test_scenario_without_traffic_is_rejected():
    env = BatchedD2DEnv()
    env.reset(0)
    with pytest.raises(ValueError, match="no traffic"):
        solve_max_weight(env.radio)


def build_scripted_sender(slots):
    return Contender(lambda obs, env, rng: np.full(obs.shape[:2], int(env.radio.slot_number not in slots)))


def test_delivery_metrics_count_every_packet():
    """One packet arrives before each of 10 slots and has 3 of them. A slot that is used empties the queue."""
    link = {"num_base_stations": 0, "num_pairs": 1, "num_channels": 1, "num_power_levels": 1, "shadowing_db": 0}
    traffic = {"model": "periodic", "packets_per_s": 100, "packet_bits": 1000, "deadline_s": 0.03}
    scenario = Scenario.parse(link | {"fading": False, "max_cycles": 10, "traffic": traffic})
    some, none, best = evaluate(
        {"some": build_scripted_sender({0, 1, 7}), "none": build_scripted_sender({})}, scenario, 2
    ).values()
    delivered, lost, still_queued = [10, 10, 30, 20, 10], [30, 30, 30], [20, 10]
    assert (some["delivery_ratio"], some["score"], best["delivery_ratio"], best["p95_delay_ms"]) == (0.5, 0.5, 1, 10)
    assert some["mean_delay_ms"] == pytest.approx(np.mean(delivered + lost + still_queued))
    assert some["delivered_mean_delay_ms"] == pytest.approx(np.mean(delivered))
    assert (some["p95_delay_ms"], some["throughput_mbps"]) == pytest.approx((30, 0.05))
    assert (none["delivery_ratio"], none["mean_delay_ms"], none["delivered_p95_delay_ms"]) == (0, 27, None)
    for last_wait, tail_ms in (1, 10), (2, 20):  # One or two of 20 packets wait: 5% and 10%.
        policy = build_scripted_sender(set(range(20)) - set(range(last_wait)))
        assert evaluate(policy, scenario.replace(max_cycles=20), 1)["policy"]["p95_delay_ms"] == tail_ms


def test_empty_queues_lower_no_share_and_no_packets_give_no_ratio():
    light, idle = (evaluate({}, Scenario.parse({"traffic": {"packets_per_s": n}}), 5)["max-weight"] for n in (3, 0))
    assert light["access_rate"] > 0.7
    assert light["starved_share"] < 0.05
    assert (idle["score"], idle["delivery_ratio"], idle["p95_delay_ms"]) == (None, None, None)


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_keep_returns_to_its_channel_after_idle_slots(access):
    traffic = {"model": "periodic", "packets_per_s": 25}
    env, rng = BatchedD2DEnv(30, num_pairs=1, access=access, fading=False, traffic=traffic), np.random.default_rng(0)
    obs, channels, keep = env.reset(0)[0], [], BASELINES["keep"].on(env)
    state = keep.get_initial_state(env.num_envs)
    for _ in range(8):
        actions, state = keep.compute_actions(obs, state, rng)
        obs, *_, infos = env.step(actions)
        channels.append(np.where(infos["success"], env.radio.last.channel, -1)[:, 0])
    first, second = np.max(channels[:4], axis=0), np.max(channels[4:], axis=0)
    assert np.mean((first == second) & (first >= 0)) > 0.8


@pytest.mark.parametrize(
    ("case", "min_shares"),
    [
        ({"traffic": {"packets_per_s": 50, "deadline_s": 0.1}}, {"keep": 0.98, "keep-observed": 0.97, "sensing": 0.75}),
        ({"traffic": {"packets_per_s": 4000, "deadline_s": 0.1}}, {"keep-mean-action": 0.97, "keep-observed": 0.95}),
        ({"preset": "highway"}, {"keep": 0.93, "sensing": 0.93, "priced-best-response": 0.95}),
    ],
)
def test_baselines_deliver_nearly_as_much_as_max_weight(case, min_shares):
    scenario = Scenario.parse(case)
    results = evaluate({name: baselines_for(scenario)[name] for name in min_shares}, scenario, 10)
    assert results["max-weight"]["delivery_ratio"] > 0.95
    for name, min_share in min_shares.items():
        assert results[name]["delivery_ratio"] >= min_share * results["max-weight"]["delivery_ratio"], name
