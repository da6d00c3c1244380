"""The reference under traffic: a deadline-aware max-weight scheduler that knows every gain and queue.

It pursues the scored objective, `delivery_gain`: the utility of the packets delivered whole, minus the CUs' rate loss.
In each slot it maximises the pairs' weighted rates plus the CUs' rates, over the allocations in which every
transmitting pair succeeds. It looks no further ahead, so it is not an upper bound.

The weights of Tassiulas and Ephremides, the queue lengths, spread the service evenly, so under overload every long
packet would miss its deadline. These weights favour the shortest remaining packet instead, and are 0 for a rate that is
too low to meet the deadline. Amounts of data are in units of 1 bit/s/Hz for one slot.
"""

import math
from typing import NamedTuple

import numpy as np

from d2d_env.baselines.estimates import LinkEstimates, SINRLimits, estimate_links, get_limits, select_spaced_levels
from d2d_env.baselines.network import ALL, ReceivedPowers, compute_received_powers
from d2d_env.baselines.optimum import Allocation, assign_channels
from d2d_env.baselines.schedule import (
    NO_PAIR,
    Schedule,
    ScheduleParameters,
    add_pair,
    build_schedule_parameters,
    create_empty_schedule,
    encode_schedule,
    evaluate_move,
    get_uplink_index,
    recompute_channel,
    remove_pair,
    update_rates,
)
from d2d_env.core.jit import inline, kernel
from d2d_env.objectives import compute_marginal_utility, compute_queue_utility
from d2d_env.radio.link_model import compute_rate, compute_sinr
from d2d_env.radio.simulator import Radio

# A pair's later rates are assumed to reach this multiple of its present one, as fading varies and other pairs finish.
# On overloaded scenarios, 1 lost up to 13% of the objective by giving up too early, and 2.5 up to 10% by wasted slots.
_RATE_HEADROOM = 1.5
_MARGIN = 1 + 1e-9  # On thresholds, so that rounding neither fails a pair nor rejects a packet that just fits.
_TOLERANCE = 1e-9  # In bit/s/Hz, so that rounding cannot justify a higher power.
_MAX_SINR = 1e30  # Gives the rate at the cap, and a finite rate without one.
_LEVEL_COUNT = 10  # The power levels tried under sharing, evenly spaced in dB.
_PASS_COUNT = 4  # Further passes change almost nothing.


class QueueDemand(NamedTuple):
    """The pairs' queues before a slot. The arrays have shape (B, J)."""

    backlog: np.ndarray  # All queued data; 0 for an inactive pair
    head_remaining: np.ndarray  # The unsent part of the oldest packet
    head_sent: np.ndarray  # Its sent part
    min_rate: np.ndarray  # The lowest rate at which it can still meet its deadline
    weight: float  # The utility of one unit of data, relative to a CU's


def _read_demand(radio: Radio, envs: slice, packet_bits: int) -> QueueDemand:
    scenario, age = radio.scenario, radio.queues.age[envs]
    backlog = (radio.queues.bits * ~radio.off_air)[envs] / scenario.bits_per_rate  # type: ignore[operator]
    packet_size = packet_bits / scenario.bits_per_rate
    head_sent = -radio.queues.bits[envs] % packet_bits / scenario.bits_per_rate
    later_slots = scenario.max_cycles - radio.slot_number - 1
    if scenario.deadline_slots:
        later_slots = np.minimum(later_slots, np.rint(scenario.deadline_slots * (1 - age)))
    head_remaining, max_rate = packet_size - head_sent, compute_rate(_MAX_SINR, get_limits(scenario))
    min_rate = np.maximum(head_remaining / (1 + _RATE_HEADROOM * later_slots), head_remaining - max_rate * later_slots)
    weight = scenario.delivery_reward * scenario.bits_per_rate / scenario.reward_unit_bits
    return QueueDemand(backlog, head_remaining, head_sent, min_rate / _MARGIN, weight)


@inline
def _compute_weighted_rate(rate: float, demand: QueueDemand, b: int, j: int) -> float:
    """Compute the utility of pair j's `rate`. Its oldest packet's whole utility is spread over the unsent part."""
    progress_bonus = demand.head_sent[b, j] * min(rate / demand.head_remaining[b, j], 1.0)
    utility = compute_queue_utility(rate, demand.weight, demand.backlog[b, j]) + demand.weight * progress_bonus
    return utility if rate >= demand.min_rate[b, j] else 0.0


def solve_max_weight(radio: Radio, envs: slice = ALL) -> Allocation:
    """Schedule the next slot of `envs`: exactly under the collision rule, otherwise to a local optimum."""
    radio.require_reset("computing an allocation")
    scenario = radio.scenario
    if scenario.traffic is None:
        raise ValueError("max-weight scheduling needs queues, but this scenario has no traffic")
    demand = _read_demand(radio, envs, scenario.traffic.packet_bits)
    if not scenario.pairs_interfere:
        estimates = np.broadcast_arrays(*estimate_links(radio, envs))
        links = LinkEstimates(*(np.array(values, float) for values in estimates))
        limits = SINRLimits(*map(float, get_limits(scenario)))
        return assign_channels(radio, *_find_best_levels(links, limits, demand, scenario.level_shares))
    levels = select_spaced_levels(scenario, _LEVEL_COUNT) + 1
    order = np.lexsort((-demand.backlog, demand.head_remaining))
    nets, rules = compute_received_powers(radio, envs), build_schedule_parameters(radio)
    channel, level, gain = _iterate_best_responses(nets, rules, demand, order, levels)
    return Allocation(gain, encode_schedule(radio, channel, level))


@kernel
def _find_best_levels(
    links: LinkEstimates, limits: SINRLimits, demand: QueueDemand, powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair alone on each channel, (B, J, I): return the best objective, its level or 0, and its gain."""
    shape = links.own_snr.shape
    objectives, levels, gains = np.zeros(shape), np.zeros(shape, np.int64), np.zeros(shape)
    for index in np.ndindex(shape):
        b, j, _ = index
        cu_rate_alone = compute_rate(compute_sinr(links.cu_snr[index], 0.0, links.at_bs[index]), limits)
        for level, power in enumerate(powers, 1):
            sinr = compute_sinr(power * links.own_snr[index], 0.0, links.at_rx[index])
            cu_sinr = compute_sinr(links.cu_snr[index], power * links.bs_inr[index], links.at_bs[index])
            if demand.backlog[b, j] == 0 or cu_sinr < limits.min_cu_sinr * _MARGIN:
                break
            if sinr < limits.min_pair_sinr * _MARGIN:
                continue
            rate, cu_rate = compute_rate(sinr, limits), compute_rate(cu_sinr, limits)
            objective = compute_marginal_utility(_compute_weighted_rate(rate, demand, b, j), cu_rate, cu_rate_alone)
            if objective > objectives[index]:
                objectives[index], levels[index] = objective, level
                gains[index] = compute_marginal_utility(min(rate, demand.backlog[b, j]), cu_rate, cu_rate_alone)
            if rate >= demand.backlog[b, j] or sinr >= limits.max_sinr:  # More power would only harm the CU.
                break
    return objectives, levels, gains


@inline
def _sum_channel_rates(s: Schedule, i: int, demand: QueueDemand, b: int) -> tuple[float, float]:
    """Return channel i's objective and its total used rate. Both include the CUs' rates."""
    objective = 0.0
    for bs in range(s.radio.cus):
        objective -= math.log2(s.inverse[get_uplink_index(s, i, bs)])
    used_rate = objective
    for j in s.members[i, : s.size[i]]:
        rate = -math.log2(s.inverse[j])
        objective += _compute_weighted_rate(rate, demand, b, j)
        used_rate += min(rate, demand.backlog[b, j])
    return objective, used_rate


@kernel
def _apply_best_response(s: Schedule, j: int, demand: QueueDemand, b: int, levels: np.ndarray) -> None:
    """Move pair j to the channel and level, or to silence, that raises the objective most."""
    silence, previous_channel = s.radio.channels, s.channel[j]
    if previous_channel != silence:
        remove_pair(s, j)
        recompute_channel(s, previous_channel)
    best_increase, best_channel, best_level = 0.0, silence, 1
    for i in range(silence):
        objective, previous_level = _sum_channel_rates(s, i, demand, b)[0], 0
        for requested_level in levels:
            ratio, level = evaluate_move(s, i, NO_PAIR, j, requested_level)
            if ratio == 0:  # A pair would fail, and so at every higher level.
                break
            if level > previous_level:
                add_pair(s, j, i, level)
                update_rates(s, i)
                increase, previous_level = _sum_channel_rates(s, i, demand, b)[0] - objective, level
                remove_pair(s, j)
                update_rates(s, i)
                if increase > best_increase + _TOLERANCE:
                    best_increase, best_channel, best_level = increase, i, level
    add_pair(s, j, best_channel, best_level)
    if best_channel != silence:
        recompute_channel(s, best_channel)


@kernel
def _iterate_best_responses(
    nets: ReceivedPowers, rules: ScheduleParameters, demand: QueueDemand, order: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update the pairs in `order`, from silence. Returns channels and levels (B, J), and gains (B,)."""
    channel, level, gain = np.empty_like(order), np.empty_like(order), np.zeros(len(order))
    for b in range(len(order)):
        s = create_empty_schedule(nets, b, rules)
        for i in range(s.radio.channels):
            gain[b] -= _sum_channel_rates(s, i, demand, b)[1]
        for _ in range(_PASS_COUNT):
            for j in order[b]:
                if demand.backlog[b, j] > 0:
                    _apply_best_response(s, j, demand, b, levels)
        for i in range(s.radio.channels):
            gain[b] += _sum_channel_rates(s, i, demand, b)[1]
        for j in order[b]:
            channel[b, j], level[b, j] = s.channel[j], s.level[j]
    return channel, level, gain
