"""The exact optimum under the collision rule: the best level for each (pair, channel), then one assignment problem.

The kernels compute ratios, 2^(marginal utility), and count levels from 1. Silence is level 0, with a ratio of 1.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from d2d_env.baselines.network import ALL, get_gains
from d2d_env.core.jit import inline, kernel
from d2d_env.radio import links
from d2d_env.radio.constants import Constants, unpack_constants
from d2d_env.radio.interference import sum_cus_at_bs, sum_cus_at_rx, write_cus_at_rx
from d2d_env.radio.link_model import (
    compute_rate_factor,
    compute_sinr,
    compute_utility_factor,
    get_min_cu_sinr,
    is_shannon_sum_rate,
)
from d2d_env.radio.simulator import Radio


class Allocation(NamedTuple):
    """An action for every pair of B envs, and the resulting objective."""

    gain: np.ndarray  # (B,) bit/s/Hz
    actions: np.ndarray  # (B, J) flat. A pair may be silent even if the scenario does not allow it for agents.


@inline
def _try_level(best: tuple[float, float], level: float, link: tuple, radio: Constants) -> tuple[float, float]:
    own_gain, from_cu, cu_signal, bs_gain, min_cu_sinr = link
    max_level = np.rint(radio.max_power / radio.lowest_power)
    level = min(level if level > 1 else 1.0, max_level)  # NaN, from a gain of zero, gives 1.
    power = radio.lowest_power * level
    pair_sinr = compute_sinr(power * own_gain, from_cu, radio.rx_noise)
    cu_sinr = compute_sinr(cu_signal, power * bs_gain, radio.bs_noise)
    product = compute_utility_factor(pair_sinr, radio) * compute_rate_factor(cu_sinr, radio)
    better = (pair_sinr >= radio.min_pair_sinr) & (cu_sinr >= min_cu_sinr) & (product > best[0])
    return product if better else best[0], level if better else best[1]


@inline
def _try_breakpoint(best: tuple[float, float], level: float, link: tuple, radio: Constants) -> tuple[float, float]:
    return _try_level(_try_level(best, np.floor(level), link, radio), np.floor(level) + 1, link, radio)


@inline
def _find_best_breakpoint(link: tuple, radio: Constants) -> tuple[float, float]:
    """Find the best ratio and level for one pair alone on one channel.

    Between the powers at which an SINR meets its minimum or its cap, the sum of two Shannon rates has no interior
    maximum. So the best level is adjacent to one of those four powers, for any number of levels.
    """
    own_gain, from_cu, cu_signal, bs_gain, min_cu_sinr = link
    cap, bs_noise = radio.max_sinr, radio.bs_noise
    levels_per_sinr = (from_cu + radio.rx_noise) / (own_gain * radio.lowest_power)
    levels_per_inr = 1 / (bs_gain * radio.lowest_power)
    best = _try_breakpoint((0.0, 0.0), radio.min_pair_sinr * levels_per_sinr, link, radio)
    best = _try_breakpoint(best, cap * levels_per_sinr, link, radio)
    best = _try_breakpoint(best, (cu_signal / cap - bs_noise) * levels_per_inr, link, radio)
    best = _try_breakpoint(best, (cu_signal / min_cu_sinr - bs_noise) * levels_per_inr, link, radio)
    ratio = best[0] / compute_rate_factor(compute_sinr(cu_signal, 0.0, bs_noise), radio)
    return ratio if ratio > 1 else 1.0, best[1] if ratio > 1 else 0.0


@kernel
def _search_breakpoints(
    raw_constants: np.ndarray, pair_cells: np.ndarray, gains: np.ndarray, absent_cus: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the best ratios and levels (B, J, I). Requires Shannon's rate, linear levels and K ≤ 1."""
    radio = unpack_constants(raw_constants)
    channels, pairs, bands = radio.channels, radio.pairs, radio.bands
    count = pairs * channels
    ratios, levels = np.empty((len(gains), count)), np.empty((len(gains), count))
    # One value for each (pair, channel), so that the search is one loop that vectorises.
    own_gain, from_cu, cu_signal = np.empty(count), np.empty(count), np.zeros(count)
    bs_gain, min_cu_sinr = np.empty(count), np.zeros(count)
    for b in range(len(gains)):
        write_cus_at_rx(radio, gains, b, radio.cu_power, from_cu)
        for j in range(pairs):
            start = uint64(j * channels)
            for i in range(bands):
                own_gain[start + uint64(i)] = gains[b, links.locate_tx_to_rx(radio, pair_cells, j, i)]
                bs_gain[start + uint64(i)] = gains[b, links.locate_tx_to_bs(radio, j, 0, i)] if radio.cus else 0.0
            flat_own_gain, flat_bs_gain = own_gain[start], bs_gain[start]
            for i in range(bands, channels):
                own_gain[start + uint64(i)], bs_gain[start + uint64(i)] = flat_own_gain, flat_bs_gain
            for i in range(channels * radio.cus):
                cu_signal[start + uint64(i)] = radio.cu_power * gains[b, links.locate_cu_to_bs(radio, 0, 0, i)]
                min_cu_sinr[start + uint64(i)] = get_min_cu_sinr(radio, absent_cus, b, i)
        for n in range(count):
            link = own_gain[n], from_cu[n], cu_signal[n], bs_gain[n], min_cu_sinr[n]
            ratios[b, n], levels[b, n] = _find_best_breakpoint(link, radio)
    return ratios.reshape(-1, pairs, channels), levels.reshape(-1, pairs, channels).astype(np.int64)


@kernel
def _search_all_levels(
    raw_constants: np.ndarray,
    pair_cells: np.ndarray,
    gains: np.ndarray,
    absent_cus: np.ndarray | None,
    level_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the best ratios and levels (B, J, I) in any network, by exhaustive search."""
    radio = unpack_constants(raw_constants)
    powers, shape = radio.lowest_power * level_weights, (len(gains), radio.pairs, radio.channels)
    ratios, levels = np.ones(shape), np.zeros(shape, np.int64)
    ratio, at_bs = np.empty(len(powers)), np.empty(radio.cus)
    for b, i in np.ndindex(len(gains), radio.channels):
        for bs in range(radio.cus):
            at_bs[bs] = sum_cus_at_bs(radio, gains, b, bs, i)
        for j in range(radio.pairs):
            own_gain = gains[b, links.locate_tx_to_rx(radio, pair_cells, j, i)]
            at_rx = sum_cus_at_rx(radio, gains, b, j, i)
            for n in range(len(powers)):
                sinr = compute_sinr(powers[n] * own_gain, at_rx, radio.rx_noise)
                ratio[n] = compute_utility_factor(sinr, radio) * (sinr >= radio.min_pair_sinr)
            for bs in range(radio.cus):
                signal, from_cus = radio.cu_power * gains[b, links.locate_cu_to_bs(radio, bs, bs, i)], at_bs[bs]
                bs_gain = gains[b, links.locate_tx_to_bs(radio, j, bs, i)]
                min_sinr = get_min_cu_sinr(radio, absent_cus, b, bs * radio.channels + i) * (bs == pair_cells[j])
                inverse_without = 1 / compute_rate_factor(compute_sinr(signal, from_cus, radio.bs_noise), radio)
                for n in range(len(powers)):
                    sinr = compute_sinr(signal, from_cus + powers[n] * bs_gain, radio.bs_noise)
                    ratio[n] *= compute_rate_factor(sinr, radio) * inverse_without * (sinr >= min_sinr)
            for n in range(len(powers)):
                if ratio[n] > ratios[b, j, i]:
                    ratios[b, j, i], levels[b, j, i] = ratio[n], n + 1
    return ratios, levels


def _find_best_levels(radio: Radio, envs: slice, delayed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Find the best marginal utilities and their levels, each (B, J, I)."""
    scenario, inputs = radio.scenario, (radio.raw_constants, radio.pair_cells, *get_gains(radio, envs, delayed))
    if scenario.power_levels == "linear" and scenario.cus_per_channel <= 1 and is_shannon_sum_rate():
        ratios, levels = _search_breakpoints(*inputs)
    else:
        ratios, levels = _search_all_levels(*inputs, radio.level_weights)
    return np.log2(ratios, out=ratios), levels


def _encode_actions(radio: Radio, channel: np.ndarray, levels: np.ndarray) -> np.ndarray:
    actions = radio.scenario.codec.encode(channel, levels - 1)
    actions[levels == 0] = radio.scenario.codec.silent
    return actions


def find_best_solo_actions(radio: Radio) -> tuple[np.ndarray, np.ndarray]:
    """Find each pair's best marginal utility and flat action on each channel, (B, J, I), with no other pair there.

    Where no feasible level has a positive marginal utility, the result is 0 and silence.
    """
    utilities, levels = _find_best_levels(radio, ALL, delayed=False)
    return utilities, _encode_actions(radio, np.arange(radio.scenario.num_channels), levels)


def assign_channels(radio: Radio, values: np.ndarray, levels: np.ndarray, gains: np.ndarray) -> Allocation:
    """Assign at most one pair to each channel, maximising the sum of `values`. All three arrays are (B, J, I)."""
    from scipy.optimize import linear_sum_assignment  # This import takes 0.3 s, and stepping an env does not need it.

    pair, channel = np.array([linear_sum_assignment(matrix, maximize=True) for matrix in values]).swapaxes(0, 1)
    env = np.arange(len(gains))[:, None]
    actions = np.full(gains.shape[:2], radio.scenario.codec.silent)
    actions[env, pair] = _encode_actions(radio, channel, levels[env, pair, channel])
    return Allocation(gains[env, pair, channel].sum(axis=1), actions)


def find_best_assignment(radio: Radio, envs: slice = ALL, delayed: bool = False) -> Allocation:
    """Find the best allocation with at most one pair per channel, for the next slot or, if `delayed`, the previous."""
    utilities, levels = _find_best_levels(radio, envs, delayed)
    return assign_channels(radio, utilities, levels, utilities)


def solve_optimum(radio: Radio, envs: slice = ALL) -> Allocation:
    """Find the allocation with the largest objective in the next slot of `envs`."""
    if radio.scenario.access != "collision":
        raise ValueError("the exact optimum is known only under the collision rule, not under co-channel sharing")
    return find_best_assignment(radio, envs)
