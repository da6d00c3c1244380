"""An allocation under co-channel sharing, with incremental updates for moving one pair at a time.

A pair that fails only causes interference, so in a schedule every transmitting pair succeeds. A move is valued by its
ratio, 2^(change in the objective). Levels count from 1, and powers are fractions of the maximum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from d2d_env.baselines.network import ReceivedPowers, select_network
from d2d_env.core.jit import formula, kernel
from d2d_env.radio.constants import Constants, unpack_constants
from d2d_env.radio.link_model import compute_rate_factor, compute_sinr, compute_utility_factor
from d2d_env.radio.simulator import Radio

NO_PAIR = -1
_MARGIN = 1 + 1e-9  # A factor on the minimum SINRs, so that rounding cannot fail a pair.


class ScheduleParameters(NamedTuple):
    """The parameters that all schedules of a batch share."""

    constants: np.ndarray  # The radio's, with `_MARGIN` applied
    cell: np.ndarray  # (J,) each pair's
    powers: np.ndarray  # (L + 1,) each level's, from level 0
    linear_levels: bool  # Whether the powers are evenly spaced in watts


def build_schedule_parameters(radio: Radio) -> ScheduleParameters:
    """Build the `ScheduleParameters` for a radio's schedules."""
    scenario, constants = radio.scenario, radio.constants.copy()
    for name in "min_cu_sinr", "min_pair_sinr":
        constants[name] = np.minimum(constants[name] * _MARGIN, constants["max_sinr"])
    cell = radio.pair_cells if scenario.cus_per_channel else np.zeros_like(radio.pair_cells)
    return ScheduleParameters(constants, cell, np.append(0, scenario.level_shares), scenario.power_levels == "linear")


def encode_schedule(radio: Radio, channel: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Encode a schedule's channels and levels as flat actions."""
    return radio.scenario.codec.encode(channel, level - 1)


class Schedule(NamedTuple):
    """One network, its parameters, and the current allocation. Channel I means silence, and has no members."""

    net: ReceivedPowers
    radio: Constants
    cell: np.ndarray
    powers: np.ndarray
    linear_levels: bool

    channel: np.ndarray  # (J,)
    level: np.ndarray  # (J,)
    power: np.ndarray  # (J,) the level's, except during power control
    members: np.ndarray  # (I + 1, J) the first size[i] entries of row i are on channel i
    size: np.ndarray  # (I + 1,)
    cell_counts: np.ndarray  # (I + 1, K or 1) the number of each cell's pairs on each channel
    interference: np.ndarray  # (J + I·K,) at each pair's receiver, then at each BS on each channel
    inverse: np.ndarray  # (J + I·K,) 2^−utility of each pair, then 2^−rate of each CU


@formula
def get_coupling(s: Schedule, i: int, source: int | uint64, target: int | uint64) -> float:
    """Get the power at receiver `target` from pair `source` at maximum power, on channel i."""
    return s.net.coupling[uint64(i if len(s.net.coupling) > 1 else 0), uint64(source), uint64(target)]


@formula
def get_uplink_index(s: Schedule, i: int, bs: int) -> uint64:
    """Get a CU's index in `interference` and `inverse`."""
    return uint64(len(s.channel) + i * s.radio.cus + bs)


@formula
def ceil_to_level(s: Schedule, power: float) -> int:
    """Find the lowest level with at least `power`, or L + 1 if there is none."""
    max_level = len(s.powers) - 1
    if not power <= 1:
        return max_level + 1
    return max(math.ceil(power * max_level) if s.linear_levels else int(np.searchsorted(s.powers, power)), 1)


@formula
def round_to_level(s: Schedule, power: float) -> int:
    """Find the level nearest to `power` in watts."""
    above = min(ceil_to_level(s, power), len(s.powers) - 1)
    return above - 1 if above > 1 and 2 * power < s.powers[above - 1] + s.powers[above] else above


@formula
def sum_interference(s: Schedule, i: int, target: int, excluded: int) -> float:
    """Sum the power at receiver `target` from the CUs and from the pairs on channel i, except pair `excluded`."""
    total = s.net.from_cus[uint64(i), uint64(target)]
    for n in range(s.size[uint64(i)]):
        k = s.members[uint64(i), n]
        total += s.power[uint64(k)] * get_coupling(s, i, k, target) * (k != excluded)
    return total


@formula
def _is_cu_in_outage(s: Schedule, i: int, bs: int, sinr: float) -> bool:
    return sinr < s.radio.min_cu_sinr and s.net.cu_present[uint64(i), uint64(bs)]


@formula
def update_rates(s: Schedule, i: int) -> bool:
    """Update `inverse` from `interference` on channel i. Returns whether every pair there succeeds."""
    feasible = True
    for bs in range(s.radio.cus):
        sinr = compute_sinr(s.net.cu_signal[i, bs], s.interference[get_uplink_index(s, i, bs)], 1.0)
        s.inverse[get_uplink_index(s, i, bs)] = 1 / compute_rate_factor(sinr, s.radio)
        feasible &= not _is_cu_in_outage(s, i, bs, sinr) or s.cell_counts[i, bs] == 0
    for n in range(s.size[i]):
        j = uint64(s.members[i, n])
        sinr = compute_sinr(s.power[j] * get_coupling(s, i, j, j), s.interference[j], 1.0)
        s.inverse[j] = 1 / compute_utility_factor(sinr, s.radio)
        feasible &= sinr >= s.radio.min_pair_sinr
    return feasible


@kernel
def recompute_channel(s: Schedule, i: int) -> bool:
    """Recompute channel i's interference from scratch, then call `update_rates`."""
    for bs in range(s.radio.cus):
        s.interference[get_uplink_index(s, i, bs)] = sum_interference(s, i, len(s.channel) + bs, NO_PAIR)
    for n in range(s.size[i]):
        j = s.members[i, n]
        s.interference[j] = sum_interference(s, i, j, j)
    return update_rates(s, i)


@formula
def evaluate_move(s: Schedule, i: int, removed: int, added: int, level: int, trim: bool = True) -> tuple[float, int]:
    """Evaluate replacing pair `removed` by pair `added` on channel i. Either may be `NO_PAIR`.

    Returns:
        The ratio, which is 0 if a pair would fail, and the added pair's level. That is `level`, raised to reach the
        minimum SINR and, if `trim`, lowered to the first level that reaches the cap.
    """
    radio, num_pairs = s.radio, len(s.channel)
    if i == radio.channels:
        return 1.0, 1
    new, old = uint64(max(added, 0)), uint64(max(removed, 0))  # NO_PAIR is treated as pair 0 with a power of 0.
    ratio, old_power = (s.inverse[old], s.power[old]) if removed != NO_PAIR else (1.0, 0.0)
    new_power = 0.0
    if added != NO_PAIR:
        if radio.cus:  # An early exit for the most frequent failure: the CU is in outage even at level 1.
            bs = s.cell[new]
            target = num_pairs + bs
            change = s.powers[1] * get_coupling(s, i, new, target) - old_power * get_coupling(s, i, old, target)
            min_signal = radio.min_cu_sinr * (1 + s.interference[get_uplink_index(s, i, bs)] + change)
            if s.net.cu_signal[uint64(i), uint64(bs)] < min_signal and s.net.cu_present[uint64(i), uint64(bs)]:
                return 0.0, level
        full_power_sinr = compute_sinr(get_coupling(s, i, new, new), sum_interference(s, i, added, removed), 1.0)
        if trim:
            level = min(level, ceil_to_level(s, radio.max_sinr / full_power_sinr))
        level = max(level, ceil_to_level(s, radio.min_pair_sinr / full_power_sinr))
        if level >= len(s.powers):
            return 0.0, level
        new_power = s.powers[uint64(level)]
        ratio *= compute_utility_factor(new_power * full_power_sinr, radio)
    for bs in range(radio.cus):
        target = num_pairs + bs
        change = new_power * get_coupling(s, i, new, target) - old_power * get_coupling(s, i, old, target)
        sinr = compute_sinr(s.net.cu_signal[uint64(i), bs], s.interference[get_uplink_index(s, i, bs)] + change, 1.0)
        if _is_cu_in_outage(s, i, bs, sinr):
            joins_cell, leaves_cell = added != NO_PAIR and s.cell[new] == bs, removed != NO_PAIR and s.cell[old] == bs
            if joins_cell or s.cell_counts[i, bs] > leaves_cell:
                return 0.0, level
        ratio *= compute_rate_factor(sinr, radio) * s.inverse[get_uplink_index(s, i, bs)]
    for n in range(s.size[uint64(i)]):
        k = uint64(s.members[uint64(i), n])
        total = s.interference[k] + new_power * get_coupling(s, i, new, k) - old_power * get_coupling(s, i, old, k)
        sinr = compute_sinr(s.power[k] * get_coupling(s, i, k, k), total, 1.0)
        factor = compute_utility_factor(sinr, radio) * s.inverse[k] * (sinr >= radio.min_pair_sinr)
        ratio *= 1.0 if s.members[uint64(i), n] == removed else factor
    return ratio, level


@formula
def _add_interference(s: Schedule, j: int, i: int, power: float) -> None:
    """Add pair j's signal at `power`, which may be negative, to the interference at channel i's receivers."""
    for bs in range(s.radio.cus):
        s.interference[get_uplink_index(s, i, bs)] += power * get_coupling(s, i, j, len(s.channel) + bs)
    for n in range(s.size[i]):
        k = uint64(s.members[i, n])
        s.interference[k] += power * get_coupling(s, i, j, k)


@formula
def add_pair(s: Schedule, j: int, i: int, level: int) -> None:
    """Add pair j, which is on no channel, to channel i. The caller must then call `update_rates`."""
    s.channel[j], s.level[j], s.power[j] = i, level, s.powers[level]
    if i < s.radio.channels:
        _add_interference(s, j, i, s.power[j])
        s.interference[j] = sum_interference(s, i, j, j)
        s.members[i, s.size[i]] = j
        s.size[i] += 1
        s.cell_counts[i, s.cell[j]] += 1


@formula
def remove_pair(s: Schedule, j: int) -> None:
    """Remove pair j from its channel. The caller must then call `add_pair` and `update_rates`."""
    i = s.channel[j]
    if i < s.radio.channels:
        s.size[i] -= 1
        s.cell_counts[i, s.cell[j]] -= 1
        for n in range(s.size[i]):
            if s.members[i, n] == j:
                s.members[i, n] = s.members[i, s.size[i]]
        _add_interference(s, j, i, -s.power[j])


@kernel
def create_empty_schedule(nets: ReceivedPowers, b: int, rules: ScheduleParameters) -> Schedule:
    """Create the schedule of env `b` in which every pair is silent."""
    radio = unpack_constants(rules.constants)
    channels, pairs, cus = radio.channels, radio.pairs, radio.cus
    s = Schedule(
        net=select_network(nets, b),
        radio=radio,
        cell=rules.cell,
        powers=rules.powers,
        linear_levels=rules.linear_levels,
        channel=np.full(pairs, channels),
        level=np.ones(pairs, np.int64),
        power=np.zeros(pairs),
        members=np.empty((channels + 1, pairs), np.int64),
        size=np.zeros(channels + 1, np.int64),
        cell_counts=np.zeros((channels + 1, max(cus, 1)), np.int64),
        interference=np.zeros(pairs + channels * cus),
        inverse=np.ones(pairs + channels * cus),
    )
    for i in range(channels):
        recompute_channel(s, i)
    return s


@kernel
def admit_pair(s: Schedule, j: int, i: int, level: int, trim: bool) -> float:
    """Add the silent pair j to channel i, unless a pair would then fail. Returns the ratio, or 0 if it is rejected."""
    ratio, level = evaluate_move(s, i, NO_PAIR, j, level, trim)
    if ratio > 0:
        add_pair(s, j, i, level)
        update_rates(s, i)
    return ratio
