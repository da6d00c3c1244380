"""Queues, against a simulator of single packets and against queueing theory, and through every interface."""

import copy
import math
import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import plain_radio
import pytest
from env_cases import SMALL, draw_actions, limit_examples, stack_by_agent
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils import BaseParallelWrapper
from scipy import stats

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0
from d2d_env.observations import observation_layout

BITS = "arrived_bits", "delivered_bits", "dropped_bits", "queue_bits"
BUSY = SMALL | {"traffic": {"packets_per_s": 70, "packet_bits": 300_000, "deadline_s": 0.04, "buffer_packets": 3}}
FIXED = {  # One pair at the cap, whose every slot carries 10 MHz × 10 ms × log2(1 + 1) bits.
    **{"num_base_stations": 0, "num_pairs": 1, "num_channels": 1, "num_power_levels": 1, "fading": False},
    **{"shadowing_db": 0, "max_sinr_db": 0, "min_pair_sinr_db": None},
}


def sample_bursts(arrivals):
    return 4 * (arrivals.draws().uniform(arrivals.shape[1]) < 0.2)


traffic_strategy = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["poisson", "periodic", "payload", sample_bursts]),
        "packets_per_s": st.sampled_from([0, 20, 130, 900]),
        "packet_bits": st.sampled_from([1, 12_000, 250_000, 3_000_000]),
        "deadline_s": st.sampled_from([None, 0.01, 0.03, 0.045, 0.07, 5]),
        "buffer_packets": st.sampled_from([None, 1, 6]),
    }
).map(
    lambda traffic: (
        traffic | {"packets_per_s": 50, "buffer_packets": None} if traffic["model"] == "payload" else traffic
    )
)


class ReferenceQueue:
    """A list of packets, each with its own arrival and its own bits."""

    def __init__(self, scenario):
        self.traffic, self.packets, self.delays, self.missed = scenario.traffic, [], [], []
        self.slots = scenario.traffic.deadline_s and math.floor(round(scenario.traffic.deadline_s / scenario.slot_s, 6))

    @property
    def bits(self):
        return sum(packet.bits for packet in self.packets)

    def age(self, slot):
        waited = slot + 1 - self.packets[0].arrival if self.packets else 0
        return waited / (self.slots or waited + 10)

    def admit(self, slot, count):
        self.dropped = 0
        for _ in range(count):
            if len(self.packets) == self.traffic.buffer_packets:
                self.dropped += self.traffic.packet_bits
                self.missed.append(slot)
            else:
                self.packets.append(SimpleNamespace(arrival=slot, bits=self.traffic.packet_bits))

    def serve(self, slot, capacity_bits):
        delivered = 0
        while self.packets and capacity_bits > 0:
            bits = min(capacity_bits, self.packets[0].bits)
            self.packets[0].bits, capacity_bits, delivered = (
                self.packets[0].bits - bits,
                capacity_bits - bits,
                delivered + bits,
            )
            if self.packets[0].bits == 0:
                self.delays.append(slot + 1 - self.packets.pop(0).arrival)
        while self.packets and slot + 1 - self.packets[0].arrival == self.slots:
            self.dropped += self.packets[0].bits
            self.missed.append(self.packets.pop(0).arrival)
        return delivered


def to_counter(histogram):
    return Counter({slots: count for slots, count in enumerate(histogram.tolist()) if count})


@limit_examples(60)
@given(traffic_strategy, st.sampled_from(["collision", "sharing"]), st.integers(0, 2**32))
def test_queues_match_a_per_packet_reference_simulator(traffic, access, seed):
    env, rng = (
        BatchedD2DEnv(2, **SMALL | {"max_cycles": 19}, traffic=traffic, access=access),
        np.random.default_rng(seed),
    )
    env.autoreset, scenario = False, env.scenario
    obs, part, plain = (
        env.reset(seed)[0],
        observation_layout(scenario),
        [ReferenceQueue(scenario) for _ in range(scenario.num_pairs)],
    )
    per_rate, unit = scenario.bandwidth_hz * scenario.slot_s, scenario.traffic.packet_bits
    unit = min(
        unit if traffic["model"] == "payload" else max(unit, unit * traffic["packets_per_s"] / 100), 5 * per_rate
    )
    for slot in range(scenario.max_cycles):
        observation, gains, actions = obs[1], plain_radio.select_env(env.gains(), 1), draw_actions(scenario, rng, 2)[0]
        obs, rewards, _, _, infos = env.step(actions)
        for j, queue in enumerate(plain):
            queue.admit(slot, round(infos["arrived_bits"][1, j] / scenario.traffic.packet_bits))
        effective_actions = [
            action if queue.packets else scenario.codec.silent for action, queue in zip(actions[1], plain, strict=True)
        ]
        true, unused = plain_radio.simulate_slot(scenario, gains, effective_actions), 0
        assert (infos["success"][1].tolist(), infos["collision"][1].tolist()) == (true.success, true.collision)
        for j, queue in enumerate(plain):
            backlog, age = queue.bits, queue.age(slot)
            observed = np.append(observation[j, part["queue"]], observation[j, part["queue_age"]])
            assert_allclose(observed, [plain_radio.convert_to_units(backlog / per_rate), age], atol=1e-5)
            delivered = queue.serve(slot, true.rate[j] * per_rate)
            assert_allclose([infos[key][1, j] for key in BITS[1:]], [delivered, queue.dropped, queue.bits], atol=0.01)
            waiting = 5 * age * (1 - delivered / backlog) if backlog else 0
            assert rewards[1, j] == pytest.approx(
                10 * delivered / unit - waiting + true.marginal[j] - true.rate[j], abs=1e-6
            )
            unused += true.rate[j] - delivered / per_rate
        assert infos["gain"][1] == pytest.approx(true.gain - unused, abs=1e-6)
    missed = [slot for queue in plain for slot in queue.missed + [packet.arrival for packet in queue.packets]]
    assert to_counter(env.radio.queues.delivered[1]) == Counter(delay for queue in plain for delay in queue.delays)
    waits = Counter(min(plain[0].slots or math.inf, scenario.max_cycles - slot) for slot in missed)
    assert to_counter(env.radio.queues.undelivered[1] * (np.arange(scenario.max_wait_slots + 1) > 0)) == waits


@limit_examples(60)
@given(traffic_strategy, st.sampled_from(["default", "paper", "multicell"]), st.integers(0, 2**32))
def test_every_bit_is_delivered_dropped_or_still_queued(traffic, preset, seed):
    env, rng = BatchedD2DEnv(8, preset=preset, slot_s=0.01, max_cycles=12, traffic=traffic), np.random.default_rng(seed)
    assert not np.any([env.reset(seed)[1][key] for key in BITS])
    for _ in range(2):  # The second episode starts empty.
        queued = 0
        for _ in range(12):
            infos = env.step(draw_actions(env.scenario, rng, 8)[0])[4]
            arrived, delivered, dropped, left = (infos[key] for key in BITS)
            assert_allclose(queued + arrived, delivered + dropped + left, atol=1e-6)
            assert min(delivered.min(), dropped.min(), left.min()) >= 0
            assert_allclose(delivered, infos["rate_bps"] * env.scenario.slot_s)
            assert (left <= (traffic["buffer_packets"] or math.inf) * traffic["packet_bits"]).all()
            assert not (infos["success"] | infos["collision"])[queued + arrived == 0].any()
            queued = left


def run_single_queue(num_envs, slots, **traffic):
    env = BatchedD2DEnv(num_envs, **FIXED, max_cycles=slots, traffic=traffic)
    env.autoreset = False
    env.reset(0)
    arrived = [env.step(np.zeros((num_envs, 1), int))[4]["arrived_bits"][:, 0] for _ in range(slots)]
    return env.radio.queues, np.array(arrived) / env.scenario.traffic.packet_bits


@pytest.mark.parametrize(("load", "service"), [(0.3, 1), (0.8, 1), (0.6, 3)])
def test_mean_delay_matches_slotted_md1_queue(load, service):
    """Pollaczek–Khinchine: with Poisson batches at the slots' starts, a packet waits ρ·S / (2·(1 − ρ)) slots."""
    queues, _ = run_single_queue(300, 2000, packets_per_s=100 * load / service, packet_bits=100_000 * service)
    delays = queues.delivered.sum(axis=0)
    assert np.average(range(2001), weights=delays) == pytest.approx(
        service + load * service / (2 * (1 - load)), rel=0.025
    )


@pytest.mark.parametrize("limit", [{"buffer_packets": 1}, {"deadline_s": 0.01}])
def test_single_packet_capacity_gives_poisson_loss(limit):
    queues, arrived = run_single_queue(200, 200, packets_per_s=150, packet_bits=100_000, **limit)
    assert queues.delivered.sum() / arrived.sum() == pytest.approx((1 - math.exp(-1.5)) / 1.5, rel=0.01)


@pytest.mark.parametrize("mean", [0.05, 4, 3000])
def test_poisson_arrivals_have_poisson_distribution_and_are_uncorrelated(mean):
    _, arrived = run_single_queue(400, 100, packets_per_s=100 * mean)
    counts = np.unique(arrived)
    empirical_cdf = np.searchsorted(np.sort(arrived, axis=None), counts, "right") / arrived.size
    assert abs(empirical_cdf - stats.poisson.cdf(counts, mean)).max() < 0.008
    assert arrived.var() == pytest.approx(mean, rel=0.06)
    assert abs(np.corrcoef(arrived[1:].ravel(), arrived[:-1].ravel())[0, 1]) < 0.02


def test_periodic_arrivals_are_evenly_spaced_and_payload_arrives_once():
    _, arrived = run_single_queue(100, 20, model="periodic", packets_per_s=25)
    assert_array_equal(arrived[4:], arrived[:-4])
    assert (arrived[:4].sum(axis=0) == 1).all()
    assert arrived[:4].mean(axis=1).min() > 0.1
    assert run_single_queue(1, 3, model="payload")[1].ravel().tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "changes",
    [{}, {"preset": "paper"}, {"access": "sharing", "observation": "reports", "csi_error_db": 3, "csi_delay_slots": 2}],
)
def test_all_interfaces_give_identical_results(changes):
    settings, rng = BUSY | changes, np.random.default_rng(0)
    batch = BatchedD2DEnv(40, mean_field=True, **settings)
    batch.autoreset = False
    envs = (
        MeanActionWrapper(d2d_v0.parallel_env(**settings)),
        MeanActionWrapper(BaseParallelWrapper(d2d_v0.parallel_env(**settings))),
    )
    obs = batch.reset(range(40))[0]
    assert all(np.array_equal(obs[7], stack_by_agent(env.reset(seed=7)[0])) for env in envs)
    for _ in range(settings["max_cycles"]):
        actions, clones = (
            draw_actions(batch.scenario, rng, 40)[0],
            (copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))),
        )
        obs, rewards, _, _, infos = step = batch.step(actions)
        assert all(data_equivalence(clone.step(actions), step, exact=True) for clone in clones)
        for env in envs:
            own, own_rewards, _, _, own_infos = env.step(dict(zip(env.agents, actions[7], strict=True)))
            assert_array_equal(stack_by_agent(own), obs[7])
            assert_array_equal(stack_by_agent(own_rewards), rewards[7])
            assert_array_equal(env.state(), batch.state()[7])
            assert env.observation_space("pair_0").contains(own["pair_0"])
            assert env.state_space.contains(env.state())
            assert all(infos[key][7, j] == info[key] for j, info in enumerate(own_infos.values()) for key in BITS)
        queues = obs[..., observation_layout(batch.scenario)["queue"].start :][..., :2]
        assert_array_equal(batch.state()[:, -6:], queues.swapaxes(1, 2).reshape(40, 6))


def test_pettingzoo_api_tests_pass():
    parallel_api_test(d2d_v0.parallel_env(**BUSY), num_cycles=20)
    api_test(d2d_v0.env(**BUSY), num_cycles=20)


def test_empty_pair_is_silent_and_traffic_leaves_gains_unchanged():
    idle, silent = BatchedD2DEnv(2, mean_field=True, traffic={"packets_per_s": 0}), BatchedD2DEnv(2, mean_field=True)
    idle.reset(0), silent.reset(0)
    obs, rewards, *_ = idle.step(np.zeros((2, 10), int))
    assert_array_equal(np.delete(obs, [97, 98], axis=2), silent.step(np.full((2, 10), 900))[0])
    assert not rewards.any()


def test_replace_merges_traffic_keys_and_updates_default_reward():
    plain, busy = Scenario.parse({}), Scenario.parse(BUSY)
    for change in {"traffic": {"packets_per_s": 5}}, {"traffic.packets_per_s": 5}:
        assert dict(busy.replace(**change).traffic) == dict(busy.traffic) | {"packets_per_s": 5}
    assert busy.replace(traffic=sample_bursts).traffic.buffer_packets == 3
    assert Scenario.parse(busy.model_dump(mode="json")) == busy
    assert (plain.replace(traffic="periodic").reward, busy.replace(traffic=None).reward) == ("queue", "marginal")
    assert busy.replace(reward="marginal").replace(num_pairs=2).reward == "marginal"


def test_named_traffic_function_is_imported_only_when_an_env_is_built():
    scenario = Scenario.parse({"traffic": {"model": "nowhere.py:f"}})
    assert scenario.imports == {"traffic.model": "nowhere.py:f"}
    assert BatchedD2DEnv(**dict(scenario), **{"traffic.model": sample_bursts}).scenario.traffic.model is sample_bursts
    with pytest.raises(ValueError, match="cannot load"):
        BatchedD2DEnv(**dict(scenario))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"traffic": 50}, "traffic must be None, a model, or a mapping"),
        ({"traffic": "poison"}, "did you mean 'poisson'"),
        ({"traffic": {"packet_per_s": 5}}, "did you mean 'packets_per_s'"),
        ({"traffic": {"packets_per_s": -1}}, "traffic.packets_per_s"),
        ({"traffic": {"packets_per_s": math.nan}}, "traffic.packets_per_s"),
        ({"traffic": {"packets_per_s": 1e9}}, "the limit is 1,000,000"),
        ({"traffic": {"packet_bits": 0}}, "traffic.packet_bits"),
        ({"traffic": {"buffer_packets": 1.5}}, "traffic.buffer_packets"),
        ({"traffic": {"deadline_s": 0.005}}, "shorter than one slot"),
        ({"traffic": {}, "max_cycles": 10**9}, "shorten traffic.deadline_s or max_cycles"),
        ({"reward": "queue"}, "needs traffic"),
        ({"traffic": lambda arrivals: np.ones(3)}, r"must return shape \(1, 10\)"),
        ({"traffic": lambda arrivals: np.full(arrivals.shape, 0.5)}, "whole numbers"),
        ({"traffic": lambda arrivals: np.full(arrivals.shape, -1)}, "whole numbers"),
        ({"csi_error_db": -1}, "csi_error_db"),
        ({"csi_delay_slots": 0.5}, "csi_delay_slots"),
        ({"csi_delay_slots": 1000, "num_pairs": 1000, "num_channels": 1000}, "csi_delay_slots, .* the limit is"),
    ],
)
def test_invalid_traffic_setting_is_rejected_with_its_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        BatchedD2DEnv(**settings).reset(0)


def test_highway_preset_has_its_link_budget_and_one_payload_per_pair():
    env, rng = BatchedD2DEnv(20, preset="highway"), np.random.default_rng(0)
    env.reset(0)
    g, alone = env.gains(), np.full((20, 16), 12)
    alone[:, 0] = 1  # Channel 0, at 10 dBm.
    first = env.step(alone)[4]
    sinr = 10 * g.tx_to_rx[:, 0, 0] / (10**2.3 * g.cu_to_rx[:, 0, 0] + 10 ** ((-114 + 9) / 10))
    assert_allclose(first["delivered_bits"][:, 0], 1000 * np.log2(1 + sinr))
    assert (first["arrived_bits"] == 6 * 1060 * 8).all()
    *_, (*_, truncated, last) = rest = [env.step(rng.integers(13, size=(20, 16))) for _ in range(49)]
    assert truncated.all()
    assert not any(step[4]["arrived_bits"].any() or step[4]["dropped_bits"].any() for step in rest[:-1])
    assert last["dropped_bits"].any()
    assert not last["queue_bits"].any()
    larger = Scenario.parse({"preset": "highway", "traffic": {"packet_bits": 10**5}}).traffic
    assert (larger.model, larger.packet_bits, larger.deadline_s) == ("payload", 10**5, 0.05)
