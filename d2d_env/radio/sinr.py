"""The kernel of one slot: the link model and the objective, applied to the pairs' actions.

Powers are normalised by the thermal noise. The loops are short, so they avoid signed indices, which numba checks, and
slices, whose references it counts.
"""

import math

import numpy as np
from numpy import uint64

from d2d_env.core import fastmath
from d2d_env.core.jit import formula, inline, kernel
from d2d_env.core.units import DB_PER_NEPER
from d2d_env.objectives import compute_marginal_utility, compute_utility
from d2d_env.radio import links
from d2d_env.radio.constants import Constants, unpack_constants
from d2d_env.radio.interference import (
    Transmissions,
    compute_pair_at_bs,
    group_by_channel,
    sum_cus_at_bs,
    sum_cus_at_rx,
    sum_pairs_at_rx,
)
from d2d_env.radio.link_model import (
    cap_sinr,
    compute_rate_factor,
    compute_sinr,
    compute_utility_factor,
    get_min_cu_sinr,
)
from d2d_env.radio.slot import (
    ABSENT_CU_SINR_DB,
    CHANNEL,
    COLLISION,
    CONTRIBUTION,
    CU_RATE,
    GAIN,
    RATE,
    REQUESTED_POWER,
    SINR_DB,
    SINR_FLOOR_DB,
    SUCCESS,
)

# Rows of the work arrays `pair` and `cu`. The last two are for CUs only. A pair that fails has an SINR of 0.
_SIGNAL, _INTERFERENCE, _SINR, _RATE, _FROM_CUS, _MIN_SINR, _NUM_ROWS = range(7)

_MIN_PRODUCT = 1e-100  # The logarithm of a product of ratios is taken at this value, before it can underflow.


@inline
def _log2(x: float) -> float:
    """Unlike libm's, this logarithm vectorises."""
    return fastmath.log64(x) * (1 / math.log(2))


@inline
def _convert_to_db(sinr: float, radio: Constants) -> float:
    return max(DB_PER_NEPER * fastmath.log64(cap_sinr(sinr, radio)), SINR_FLOOR_DB)


@formula
def _write_shared_contributions(
    radio: Constants, gains: np.ndarray, b: int, active: Transmissions, work_arrays: tuple, pairs: np.ndarray
) -> None:
    """Write the marginal utility of each pair that shares its channel.

    The externality is the logarithm of a product of ratios, one for each victim, so the loops over the pairs vectorise.
    """
    (starts, members, power, pair_cells), (pair, cu, terms, ratio, cu_succeeds), offset = active, work_arrays, 0
    for i in range(radio.channels):
        start, count = starts[i], starts[i + 1] - starts[i]
        if count < 2:
            continue
        for n in range(count):
            k = uint64(members[uint64(start + n)])
            ratio[n], pairs[CONTRIBUTION, b, k] = 1.0, compute_utility(pair[_RATE, k])
        for victim in range(radio.cus + count):
            if victim < radio.cus:
                index = uint64(victim * radio.channels + i)
                signal, interference, min_sinr = cu[_SIGNAL, index], cu[_INTERFERENCE, index], cu[_MIN_SINR, index]
                factor = compute_rate_factor(cu[_SINR, index], radio)
                for n in range(count):
                    term = compute_pair_at_bs(radio, gains, b, power, members[uint64(start + n)], victim, i)
                    sinr_without = compute_sinr(signal, interference - term, radio.bs_noise)
                    cu_succeeds[victim, n] = sinr_without >= min_sinr
                    ratio[n] *= factor / compute_rate_factor(sinr_without, radio)
            else:
                index = uint64(victim - radio.cus)
                j = members[uint64(start) + index]
                signal, interference = pair[_SIGNAL, j], pair[_INTERFERENCE, j]
                factor = compute_utility_factor(pair[_SINR, j], radio)
                cell, own_ratio = uint64(pair_cells[j] if radio.cus else 0), ratio[index]
                for n in range(count):
                    sinr_without = compute_sinr(signal, interference - terms[uint64(offset + n)], radio.rx_noise)
                    success = (sinr_without >= radio.min_pair_sinr) & cu_succeeds[cell, n]
                    ratio[n] *= factor / compute_utility_factor(sinr_without * success, radio)
                ratio[index], offset = own_ratio, offset + count
            flush = victim == radio.cus + count - 1
            for n in range(count if victim % 4 == 3 else 0):
                flush |= ratio[n] < _MIN_PRODUCT
            for n in range(count if flush else 0):
                ratio[n] = _log2(ratio[n])
            for n in range(count if flush else 0):
                pairs[CONTRIBUTION, b, uint64(members[uint64(start + n)])] += ratio[n]
                ratio[n] = 1.0


@kernel
def simulate_links(
    raw_constants: np.ndarray,
    level_weights: np.ndarray,
    pair_cells: np.ndarray,
    gains: np.ndarray,
    channel: np.ndarray,
    level: np.ndarray,
    blocked: np.ndarray,
    pairs: np.ndarray,
    cu_sinr_db: np.ndarray,
    totals: np.ndarray,
    absent_cus: np.ndarray | None,
) -> None:
    """Fill `pairs`, `cu_sinr_db` and `totals`, the arrays of a `Slot`.

    `gains` is (B, num_links). `channel`, `level` and `blocked` are (B, J), and `absent_cus` is (B, K·I).
    """
    radio = unpack_constants(raw_constants)
    channels, num_pairs, cus = radio.channels, radio.pairs, radio.cus
    tx_channel, members, power = np.empty(num_pairs, np.int64), np.empty(num_pairs, np.int64), np.empty(num_pairs)
    starts = np.empty(channels + 1, np.int64)
    active = Transmissions(starts, members, power, pair_cells)
    pair, cu = np.empty((_NUM_ROWS, num_pairs)), np.zeros((_NUM_ROWS, cus * channels))
    shared_count = num_pairs if radio.senders else 0  # The most pairs that can share a channel.
    terms = np.empty(shared_count**2)  # Only the pages that are written take memory.
    cu_succeeds = np.ones((max(cus, 1), shared_count), np.bool_)  # [cell, n]: if member n were silent.
    work_arrays = pair, cu, terms, np.empty(shared_count), cu_succeeds

    for b in range(len(gains)):
        for j in range(num_pairs):
            weight = level_weights[uint64(level[b, j])] if channel[b, j] < channels else 0.0
            tx_channel[j], power[j] = channels if blocked[b, j] else channel[b, j], radio.lowest_power * weight
            pairs[CHANNEL, b, j], pairs[REQUESTED_POWER, b, j] = channel[b, j], weight / level_weights[-1]
            pairs[COLLISION, b, j], pairs[SINR_DB, b, j] = blocked[b, j] & (weight > 0), SINR_FLOOR_DB
            pairs[SUCCESS, b, j] = pairs[RATE, b, j] = pairs[CONTRIBUTION, b, j] = 0.0
        group_by_channel(tx_channel, starts, members)
        num_active = starts[channels]

        for bs in range(cus):  # Equation 2.
            for i in range(channels):
                index = uint64(bs * channels + i)
                cu[_SIGNAL, index] = radio.cu_power * gains[b, links.locate_cu_to_bs(radio, bs, bs, i)]
                cu[_INTERFERENCE, index] = 0.0
            for i in range(channels if cus > 1 else 0):
                index = uint64(bs * channels + i)
                cu[_FROM_CUS, index] = cu[_INTERFERENCE, index] = sum_cus_at_bs(radio, gains, b, bs, i)
            for n in range(num_active):
                k = members[n]
                i = tx_channel[uint64(k)]
                cu[_INTERFERENCE, uint64(bs * channels + i)] += compute_pair_at_bs(radio, gains, b, power, k, bs, i)
        for n in range(cus * channels if absent_cus is not None or b == 0 else 0):
            cu[_MIN_SINR, n] = get_min_cu_sinr(radio, absent_cus, b, n)
        for n in range(cus * channels):
            cu[_SINR, n] = sinr = compute_sinr(cu[_SIGNAL, n], cu[_INTERFERENCE, n], radio.bs_noise)
            cu[_RATE, n], cu_sinr_db[b, n] = _log2(compute_rate_factor(sinr, radio)), _convert_to_db(sinr, radio)
        if absent_cus is not None:
            for n in range(cus * channels):
                if absent_cus[b, n]:
                    cu[_SIGNAL, n] = cu[_SINR, n] = cu[_RATE, n] = 0.0
                    cu_sinr_db[b, n] = ABSENT_CU_SINR_DB
        cu_rate = 0.0
        for n in range(cus * channels):
            cu_rate += cu[_RATE, n]

        gain, start, num_terms = 0.0, 0, 0
        while start < num_active:  # Equation 3, on each channel in use.
            i = tx_channel[uint64(members[uint64(start)])]
            end = starts[uint64(i + 1)]
            utility = cus_with = cus_without = 0.0
            for bs in range(cus):
                index = uint64(bs * channels + i)
                sinr = compute_sinr(cu[_SIGNAL, index], cu[_FROM_CUS, index], radio.bs_noise)
                cus_with += cu[_RATE, index]
                cus_without += _log2(compute_rate_factor(sinr, radio))
            for n in range(start, end):
                j = members[uint64(n)]
                index, own_cu = uint64(j), uint64(pair_cells[uint64(j)] * channels + i)
                signal = power[index] * gains[b, links.locate_tx_to_rx(radio, pair_cells, j, i)]
                interference = sum_cus_at_rx(radio, gains, b, j, i)
                if end > start + 1:
                    interference += sum_pairs_at_rx(radio, gains, b, active, j, i, terms, num_terms)
                    num_terms += end - start
                sinr = compute_sinr(signal, interference, radio.rx_noise)
                # Constraint 5, for the pair and the CU of its own cell.
                success = (sinr >= radio.min_pair_sinr) & (not cus or cu[_SINR, own_cu] >= cu[_MIN_SINR, own_cu])
                rate = _log2(compute_rate_factor(sinr * success, radio))
                pair[_SIGNAL, index], pair[_INTERFERENCE, index] = signal, interference
                pair[_SINR, index], pair[_RATE, index] = sinr * success, rate
                pairs[SUCCESS, b, index], pairs[RATE, b, index] = success, rate
                pairs[SINR_DB, b, index] = _convert_to_db(sinr, radio)
                utility += compute_utility(rate)
            channel_gain = compute_marginal_utility(utility, cus_with, cus_without)
            pairs[CONTRIBUTION, b, uint64(members[uint64(start)])] = channel_gain  # Overwritten on a shared channel.
            gain, start = gain + channel_gain, end
        if num_terms:
            _write_shared_contributions(radio, gains, b, active, work_arrays, pairs)
        totals[GAIN, b], totals[CU_RATE, b] = gain, cu_rate
