"""The interference terms of equations 2 and 3: transmit power times gain, summed over a channel's other transmitters.

These functions are for kernels. `gains` is (B, num_links), `b` is an env, `i` a channel and `j` a pair. Results are
normalised by the thermal noise, and exclude it. A `sum_` function computes the sum at one receiver, and a `write_`
function at all of them, in a loop order that vectorises. Indices are unsigned, which skips numba's wraparound check.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint64

from d2d_env.core.jit import formula, kernel
from d2d_env.radio import links
from d2d_env.radio.constants import Constants, unpack_constants


class Transmissions(NamedTuple):
    """The pairs that transmit in one env. Those on channel i are members[starts[i] : starts[i + 1]]."""

    starts: np.ndarray  # (I + 1,)
    members: np.ndarray  # (J,)
    power: np.ndarray  # (J,) by pair, normalised by the thermal noise
    cell: np.ndarray  # (J,) by pair


@formula
def group_by_channel(channel: np.ndarray, starts: np.ndarray, members: np.ndarray) -> None:
    """Fill `starts` and `members` by a counting sort of `channel` (J,), which is I for a pair that is off air."""
    for i in range(len(starts)):
        starts[i] = 0
    for j in range(len(channel)):
        starts[uint64(channel[j])] += 1
    end = 0
    for i in range(len(starts)):
        starts[i] = end = end + starts[i]
    for j in range(len(channel)):
        starts[uint64(channel[j])] -= 1
        members[uint64(starts[uint64(channel[j])])] = j


@formula
def sum_cus_at_bs(radio: Constants, gains: np.ndarray, b: int, bs: int, i: int) -> float:
    """Sum the interference at a BS from the other cells' CUs."""
    total = 0.0
    for cell in range(radio.cus):
        total += radio.cu_power * gains[b, links.locate_cu_to_bs(radio, cell, bs, i)] * (cell != bs)
    return total


@formula
def compute_pair_at_bs(
    radio: Constants, gains: np.ndarray, b: int, power: np.ndarray, k: int, bs: int, i: int
) -> float:
    """Compute pair k's term of the interference at a BS."""
    return power[uint64(k)] * gains[b, links.locate_tx_to_bs(radio, k, bs, i)]


@formula
def sum_pairs_at_bs(radio: Constants, gains: np.ndarray, b: int, active: Transmissions, bs: int, i: int) -> float:
    """Sum the interference at a BS from the pairs."""
    total = 0.0
    for n in range(active.starts[uint64(i)], active.starts[uint64(i + 1)]):
        total += compute_pair_at_bs(radio, gains, b, active.power, active.members[uint64(n)], bs, i)
    return total


@formula
def sum_cus_at_rx(radio: Constants, gains: np.ndarray, b: int, j: int, i: int) -> float:
    """Sum the interference at pair j's receiver from the CUs."""
    total = 0.0
    for cell in range(radio.cus):
        total += radio.cu_power * gains[b, links.locate_cu_to_rx(radio, cell, j, i)]
    return total


@formula
def sum_pairs_at_rx(
    radio: Constants, gains: np.ndarray, b: int, active: Transmissions, j: int, i: int, terms: np.ndarray, offset: int
) -> float:
    """Sum the interference at pair j's receiver from the other pairs. Store each member's term from terms[offset]."""
    total, start = 0.0, active.starts[uint64(i)]
    for n in range(active.starts[uint64(i + 1)] - start):
        k = active.members[uint64(start + n)]
        term = active.power[uint64(k)] * gains[b, links.locate_cross_link(radio, active.cell, k, j, i)] * (k != j)
        terms[uint64(offset + n)] = term
        total += term
    return total


@formula
def write_cus_at_rx(radio: Constants, gains: np.ndarray, b: int, cu_power: float, out: np.ndarray) -> None:
    """Write `sum_cus_at_rx` to out[j · I + i], in the unit and precision of `cu_power`."""
    for n in range(radio.pairs * radio.channels):
        out[n] = 0
    for j in range(radio.pairs):
        for cell in range(radio.cus):
            for i in range(radio.channels):
                out[uint64(j * radio.channels + i)] += cu_power * gains[b, links.locate_cu_to_rx(radio, cell, j, i)]


@register_jitable(inline="always")  # As a `formula`, which LLVM optimises before inlining, it slows the reports by 3%.
def write_total_at_rx(
    radio: Constants, gains: np.ndarray, b: int, active: Transmissions, from_cus: np.ndarray, i: int, out: np.ndarray
) -> None:
    """Write `sum_pairs_at_rx` plus `from_cus`, the result of `write_cus_at_rx`, to out[j]."""
    for j in range(radio.pairs):
        out[j] = from_cus[uint64(j * radio.channels + i)]
    for n in range(active.starts[uint64(i)], active.starts[uint64(i + 1)]):
        k = active.members[uint64(n)]
        power, at_own_rx = active.power[uint64(k)], out[uint64(k)]
        sender = links.get_sender_index(radio, active.cell, k)
        for j in range(radio.pairs):
            out[j] += power * gains[b, links.locate_sender_link(radio, sender, j, i)]
        out[uint64(k)] = at_own_rx


@kernel
def compute_cu_powers(raw_constants: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute what each receiver gets from the CUs, normalised by its own noise. Python may call this.

    Returns:
        The CUs' SNRs (B, K, I), and their INRs at the BSs (B, K, I) and at the pairs' receivers (B, J, I).
    """
    radio = unpack_constants(raw_constants)
    snr, bs_inr = np.empty((len(gains), radio.cus, radio.channels)), np.empty((len(gains), radio.cus, radio.channels))
    rx_inr = np.empty((len(gains), radio.pairs * radio.channels))
    for b in range(len(gains)):
        write_cus_at_rx(radio, gains, b, radio.cu_power / radio.rx_noise, rx_inr[b])
        for bs in range(radio.cus):
            for i in range(radio.channels):
                snr[b, bs, i] = gains[b, links.locate_cu_to_bs(radio, bs, bs, i)] * (radio.cu_power / radio.bs_noise)
                bs_inr[b, bs, i] = sum_cus_at_bs(radio, gains, b, bs, i) / radio.bs_noise
    return snr, bs_inr, rx_inr.reshape(len(gains), radio.pairs, radio.channels)
