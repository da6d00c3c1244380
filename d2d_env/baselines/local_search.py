"""The reference under co-channel sharing, for any network. It is a heuristic: a better allocation may exist.

It starts from the best allocation with one pair per channel, moves and swaps pairs by simulated annealing, and proposes
each channel's powers by fractional programming (FP). FP's update assumes Shannon's rate, but every move is accepted on
the true objective, with discrete levels, minimum SINRs and the cap. The result is a function of the gains alone.
"""

import math

import numpy as np
from numpy import float32, uint64

from d2d_env.baselines.network import ALL, ReceivedPowers, compute_received_powers, is_static
from d2d_env.baselines.optimum import Allocation, find_best_assignment
from d2d_env.baselines.schedule import (
    NO_PAIR,
    Schedule,
    ScheduleParameters,
    add_pair,
    build_schedule_parameters,
    create_empty_schedule,
    encode_schedule,
    evaluate_move,
    get_coupling,
    get_uplink_index,
    recompute_channel,
    remove_pair,
    round_to_level,
    update_rates,
)
from d2d_env.core import fastmath
from d2d_env.core.jit import inline, kernel
from d2d_env.radio.link_model import compute_rate_factor, compute_sinr
from d2d_env.radio.simulator import Radio

_SWEEPS = 400  # Each proposes one move per pair. Small networks get more, to reach _MIN_STEPS.
_MIN_STEPS = 8000
_STATIC_SWEEP_FACTOR = 10  # A factor on the sweeps where one solution serves a whole episode.
_START_TEMPERATURE, _END_TEMPERATURE = 1.0, 0.1  # In nats.
_POWER_ITERATIONS = 20
_RECOMPUTE_INTERVAL = 16  # In sweeps. Incremental updates of the interference accumulate rounding errors.


@inline
def _extract_integer(bits: uint64, field: int, count: int) -> int:
    """Map the 16-bit `field` of a draw to an integer in [0, count)."""
    return int((np.int64(bits >> uint64(16 * field)) & 0xFFFF) * count >> 16)


@kernel
def _run_sweep(s: Schedule, key: uint64, temperature: float) -> None:
    """Propose one move for each pair, and accept it by the Metropolis rule."""
    silent, max_level = s.radio.channels, len(s.powers) - 1
    for j in range(len(s.channel)):
        bits = fastmath.draw_bits(key, 2 * j)
        old, level = s.channel[j], s.level[j]
        move_type = _extract_integer(bits, 0, 16)
        new = old if move_type < 1 else _extract_integer(bits, 1, silent + 1)
        partner, partner_channel, partner_level = NO_PAIR, silent, 1
        if new == old:
            if old == silent or max_level == 1:
                continue
            change = 1 + _extract_integer(bits, 2, level // 2 + 2)
            ratio, level = evaluate_move(s, old, j, j, min(level + change, max_level) if bits >> 63 else level - change)
        else:
            level = 1 if move_type < 3 else min(2 * level, max_level) if move_type < 5 else level
            index = _extract_integer(bits, 2, 2 * s.size[new] + 1)
            if index < s.size[new]:  # This pair is displaced, to j's channel or to silence.
                partner = s.members[new, index]
            ratio, level = evaluate_move(s, new, partner, j, level)
            if ratio == 0:
                continue
            source_ratio = evaluate_move(s, old, j, NO_PAIR, 0)[0]
            if partner != NO_PAIR:
                swap_ratio, swap_level = evaluate_move(s, old, j, partner, s.level[partner])
                if swap_ratio > source_ratio:
                    source_ratio, partner_channel, partner_level = swap_ratio, old, swap_level
            ratio *= source_ratio
        uniform = fastmath.convert_to_uniform(fastmath.draw_bits(key, 2 * j + 1))
        if ratio > fastmath.exp(float32(temperature) * fastmath.log(uniform)):
            remove_pair(s, j)
            add_pair(s, j, new, level)
            if partner != NO_PAIR:
                remove_pair(s, partner)
                add_pair(s, partner, partner_channel, partner_level)
            for i in old, new:
                if i != silent:
                    update_rates(s, i)


@kernel
def _evaluate_powers(s: Schedule, i: int, powers: np.ndarray) -> float:
    """Set the powers of channel i's pairs. Returns the channel's objective in nats, or −∞ if a pair fails."""
    for n in range(s.size[i]):
        s.power[s.members[i, n]] = powers[n]
    if not recompute_channel(s, i):
        return -math.inf
    total = 0.0
    for bs in range(s.radio.cus):
        total -= math.log(s.inverse[get_uplink_index(s, i, bs)])
    for j in s.members[i, : s.size[i]]:
        total -= math.log(s.inverse[j])
    return total


@inline
def _compute_interference_price(s: Schedule, link: int | uint64) -> float:
    """Compute the rate that a link loses per unit of interference, which is 0 at the cap."""
    below_cap = s.inverse[link] > 1 / compute_rate_factor(s.radio.max_sinr, s.radio)
    return (1 - s.inverse[link]) / (1 + s.interference[link]) if below_cap else 0.0


@kernel
def _control_power(s: Schedule, i: int) -> None:
    """Run FP on channel i, and keep the best rounded iterate.

    The closed-form update multiplies a power by `ratio`², which converges slowly at a high SINR. The exponent here
    grows with the SINR, and has the same fixed points.
    """
    radio, members = s.radio, s.members[i, : s.size[i]]
    power, rounded, levels = np.empty(len(members)), np.empty(len(members)), np.empty(len(members), np.int64)
    for n, j in enumerate(members):
        power[n] = s.power[j]
    best_objective = _evaluate_powers(s, i, power)
    for _ in range(_POWER_ITERATIONS):
        _evaluate_powers(s, i, power)
        for n, j in enumerate(members):
            cost = 0.0
            for bs in range(radio.cus):
                price = _compute_interference_price(s, get_uplink_index(s, i, bs))
                cost += price * get_coupling(s, i, j, len(s.channel) + bs)
            for k in members:
                cost += _compute_interference_price(s, k) * get_coupling(s, i, j, k) * (k != j)
            full_power_sinr = compute_sinr(get_coupling(s, i, j, j), s.interference[j], 1.0)
            slope = full_power_sinr * radio.inverse_gap
            sinr = power[n] * slope
            ratio = slope / (slope * sinr / (1 + sinr) + cost)
            target = min(power[n] * ratio ** (1 + sinr), radio.max_sinr / full_power_sinr)
            power[n] = min(max(target, radio.min_pair_sinr / full_power_sinr, s.powers[1]), 1.0)
            levels[n] = round_to_level(s, power[n])
            rounded[n] = s.powers[levels[n]]
        objective = _evaluate_powers(s, i, rounded)
        if objective > best_objective:
            best_objective = objective
            for n, j in enumerate(members):
                s.level[j] = levels[n]
    for j in members:
        s.power[j] = s.powers[s.level[j]]
    recompute_channel(s, i)


@kernel
def _run_annealing(s: Schedule, stream: uint64, temperatures: np.ndarray) -> None:
    for n, temperature in enumerate(temperatures):
        if n % _RECOMPUTE_INTERVAL == 0:
            for i in range(s.radio.channels):
                recompute_channel(s, i)
        _run_sweep(s, fastmath.draw_bits(stream, n), temperature)


@kernel
def _improve_allocations(
    nets: ReceivedPowers, rules: ScheduleParameters, temperatures: np.ndarray, channel: np.ndarray, level: np.ndarray
) -> None:
    """Improve the allocations (B, J) in place."""
    for b in range(len(channel)):
        s = create_empty_schedule(nets, b, rules)
        for j in range(channel.shape[1]):
            add_pair(s, j, channel[b, j], level[b, j])
        _run_annealing(s, uint64(0), temperatures)
        if len(s.powers) > 2:
            for i in range(s.radio.channels):
                _control_power(s, i)
        _run_annealing(s, uint64(1), np.zeros(len(temperatures) // 8))
        for j in range(channel.shape[1]):
            channel[b, j], level[b, j] = s.channel[j], s.level[j]


def run_local_search(radio: Radio, envs: slice = ALL) -> Allocation:
    """Find an allocation for the next slot of `envs`. It is never worse than `find_best_assignment`."""
    scenario, start = radio.scenario, find_best_assignment(radio, envs)
    sweeps = max(_SWEEPS, _MIN_STEPS // scenario.num_pairs) * (_STATIC_SWEEP_FACTOR if is_static(scenario) else 1)
    channel, level = scenario.codec.decode(start.actions)
    level += 1
    temperatures = np.geomspace(_START_TEMPERATURE, _END_TEMPERATURE, sweeps)
    nets, rules = compute_received_powers(radio, envs), build_schedule_parameters(radio)
    _improve_allocations(nets, rules, temperatures, channel, level)

    actions, gain = encode_schedule(radio, channel, level), radio.simulate_slot(channel, level - 1, envs).gain
    better = gain > start.gain
    return Allocation(np.where(better, gain, start.gain), np.where(better[:, None], actions, start.actions))
