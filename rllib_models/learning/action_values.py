"""The marginal utility of each of a pair's actions in the next slot, from the true gains. Only training uses it.

The lanes of a vector hold the candidate power levels, and lane 0 is silence.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from d2d_env.baselines.estimates import select_spaced_levels
from d2d_env.core.jit import fma_kernel, njit_no_refcount
from d2d_env.core.lanes import WIDTH, Lanes, broadcast, load_lanes, store_lanes
from d2d_env.objectives import compute_marginal_utility, compute_queue_utility
from d2d_env.radio import links
from d2d_env.radio.constants import Constants, unpack_constants
from d2d_env.radio.interference import (
    Transmissions,
    group_by_channel,
    sum_cus_at_bs,
    sum_pairs_at_bs,
    write_cus_at_rx,
    write_total_at_rx,
)
from d2d_env.radio.link_model import compute_rate, compute_sinr, get_min_cu_sinr
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario

_MAX_BINS = 8  # Evenly spaced in dB, they are at most 2 dB apart on the default axis. Time is proportional to this.

WEIGHT, MAX_RATE, BONUS = range(3)
"""Rows of `weights`: the parameters of `compute_queue_utility`, and a bonus for a success. Off air, MAX_RATE is 0."""


class PowerLevelBins(NamedTuple):
    """A partition of the power levels into bins of consecutive levels."""

    levels: np.ndarray  # The level at which each bin is evaluated
    starts: np.ndarray  # Each bin's first level


def bin_power_levels(scenario: Scenario) -> PowerLevelBins:
    """Partition the scenario's power levels into bins of about equal width in dB."""
    levels, log_power = select_spaced_levels(scenario, _MAX_BINS), np.log(scenario.level_weights)
    edges = (log_power[levels[:-1]] + log_power[levels[1:]]) / 2
    return PowerLevelBins(levels, np.append(0, np.searchsorted(log_power, edges, side="right")))


def write_action_values(
    radio: Radio, actions: np.ndarray, levels: np.ndarray, weights: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Write each pair's marginal utility for each of `levels` and each channel, relative to silence.

    `out` is (len(levels), B, J, I), `weights` is (3, B, J), and `scale` multiplies the result. Under sharing, the other
    pairs take the flat `actions` (B, J). Under the collision rule, a pair is evaluated alone on the channel.
    """
    network = radio.raw_constants, radio.level_weights, radio.pair_cells, radio.links, radio.topology.absent_cus
    _write_values(*network, *radio.scenario.codec.decode(actions), levels, weights, scale, out)


@njit_no_refcount
def _compute_pair_utility(sinr: Lanes, radio: Constants, weights: np.ndarray, b: int, j: int) -> Lanes:
    utility = compute_queue_utility(compute_rate(sinr, radio), weights[WEIGHT, b, j], weights[MAX_RATE, b, j])
    return (utility + weights[BONUS, b, j]) * (sinr >= radio.min_pair_sinr)


@fma_kernel
def _write_values(
    raw_constants: np.ndarray,
    level_weights: np.ndarray,
    pair_cells: np.ndarray,
    gains: np.ndarray,
    absent_cus: np.ndarray | None,
    channel: np.ndarray,
    level: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    scale: float,
    out: np.ndarray,
) -> None:
    radio = unpack_constants(raw_constants)
    channels, num_pairs, cus = radio.channels, radio.pairs, radio.cus
    tx_channel, members, power = np.full(num_pairs, channels), np.empty(num_pairs, np.int64), np.zeros(num_pairs)
    starts = np.empty(channels + 1, np.int64)
    active = Transmissions(starts, members, power, pair_cells)
    from_cus, at_rx, at_bs = np.empty(num_pairs * channels), np.empty(num_pairs), np.empty(cus)
    cu_succeeds, values = np.ones(max(cus, 1) * WIDTH, float32), np.zeros(WIDTH, float32)
    for k in range(len(levels)):
        values[k + 1] = level_weights[levels[k]] / level_weights[-1]
    fractions = load_lanes(values, 0)
    for b in range(len(gains)):
        for j in range(num_pairs if radio.senders else 0):
            power[j] = radio.lowest_power * level_weights[level[b, j]]
            tx_channel[j] = channel[b, j] if weights[MAX_RATE, b, j] > 0 else channels
        group_by_channel(tx_channel, starts, members)
        write_cus_at_rx(radio, gains, b, radio.cu_power, from_cus)
        for i in range(channels):
            write_total_at_rx(radio, gains, b, active, from_cus, i, at_rx)
            for bs in range(cus):
                at_bs[bs] = sum_cus_at_bs(radio, gains, b, bs, i) + sum_pairs_at_bs(radio, gains, b, active, bs, i)

            for j in range(num_pairs):  # Replace the power that pair j has in `actions` by each candidate.
                old_power, others = power[j] * (tx_channel[j] == i), broadcast(0)
                for bs in range(cus):
                    gain = gains[b, links.locate_tx_to_bs(radio, j, bs, i)]
                    signal = radio.cu_power * gains[b, links.locate_cu_to_bs(radio, bs, bs, i)]
                    background = max(at_bs[bs] - old_power * gain, 0.0) + radio.bs_noise
                    sinr = compute_sinr(signal, fractions * (radio.max_power * gain), background)
                    store_lanes(
                        cu_succeeds, bs * WIDTH, sinr >= get_min_cu_sinr(radio, absent_cus, b, bs * channels + i)
                    )
                    others += compute_rate(sinr, radio)
                signal = radio.max_power * gains[b, links.locate_tx_to_rx(radio, pair_cells, j, i)]
                sinr = fractions * compute_sinr(signal, at_rx[j], radio.rx_noise)
                cu_success = load_lanes(cu_succeeds, pair_cells[j] * WIDTH if cus else 0)
                own = _compute_pair_utility(sinr, radio, weights, b, j) * cu_success
                for n in range(starts[i], starts[i + 1]):
                    victim = members[uint64(n)]
                    if victim != j:
                        gain = gains[b, links.locate_cross_link(radio, pair_cells, j, victim, i)]
                        signal = power[victim] * gains[b, links.locate_tx_to_rx(radio, pair_cells, victim, i)]
                        background = max(at_rx[victim] - old_power * gain, 0.0) + radio.rx_noise
                        sinr = compute_sinr(signal, fractions * (radio.max_power * gain), background)
                        cu_success = load_lanes(cu_succeeds, pair_cells[victim] * WIDTH if cus else 0)
                        others += _compute_pair_utility(sinr, radio, weights, b, victim) * cu_success
                store_lanes(values, 0, others)
                store_lanes(values, 0, compute_marginal_utility(own, others, values[0]) * scale)
                for k in range(len(out)):
                    out[k, b, j, i] = values[k + 1]
