"""A central controller's channel state information: every gain, as matrices of received powers."""

from typing import NamedTuple

import numpy as np

from d2d_env.core.jit import inline
from d2d_env.radio.interference import compute_cu_powers
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario

ALL = slice(None)


class ReceivedPowers(NamedTuple):
    """Received powers, normalised by each receiver's noise. The receivers are the J pairs' and then the K BSs.

    `compute_received_powers` returns these shapes with a leading batch axis.
    """

    coupling: np.ndarray  # (F, J, J + K) from each pair's transmitter, at maximum power, to each receiver
    from_cus: np.ndarray  # (I, J + K) the CUs' interference at each receiver
    cu_signal: np.ndarray  # (I, K)
    cu_present: np.ndarray  # (I, K) whether the CU is on air, and so has a minimum SINR


@inline
def select_network(nets: ReceivedPowers, b: int) -> ReceivedPowers:
    """Select env `b` of a batch."""
    return ReceivedPowers(nets.coupling[b], nets.from_cus[b], nets.cu_signal[b], nets.cu_present[b])


def get_gains(radio: Radio, envs: slice, delayed: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Get the gains and the mask of absent CUs (or None) for the next slot, or for the previous one if `delayed`."""
    radio.require_reset("computing an allocation")
    previous = delayed and radio.slot_number > 0
    gains, absent = (radio.last_links, radio.last.absent_cus) if previous else (radio.links, radio.topology.absent_cus)
    return np.ascontiguousarray(gains[envs]), None if absent is None else np.ascontiguousarray(absent[envs])


def compute_received_powers(radio: Radio, envs: slice = ALL, delayed: bool = False) -> ReceivedPowers:
    """Build the networks of `envs` for the next slot, or for the previous one if `delayed`."""
    if not radio.scenario.pairs_interfere:
        raise ValueError("this method needs co-channel sharing; under the collision rule, use the exact optimum")
    gains, absent_cus = get_gains(radio, envs, delayed)
    blocks, budget = radio.get_blocks(envs, delayed), radio.constants[0]
    to_pairs = blocks.cross.transpose(0, 3, 2, 1) * (budget["max_power"] / budget["rx_noise"])
    to_bss = blocks.tx_to_bs.transpose(0, 3, 1, 2) * (budget["max_power"] / budget["bs_noise"])
    cu_snr, bs_inr, rx_inr = compute_cu_powers(radio.raw_constants, gains)
    present = np.ones(cu_snr.shape, bool) if absent_cus is None else ~absent_cus.reshape(cu_snr.shape)
    by_channel = (values.swapaxes(1, 2) for values in (np.concatenate([rx_inr, bs_inr], axis=1), cu_snr, present))
    return ReceivedPowers(*map(np.ascontiguousarray, (np.concatenate([to_pairs, to_bss], axis=-1), *by_channel)))


def sort_by_snr(nets: ReceivedPowers) -> np.ndarray:
    """Sort the pairs (B, J) by descending SNR on their best channel."""
    return np.argsort(-np.diagonal(nets.coupling, axis1=2, axis2=3).max(axis=1), axis=1, kind="stable")


def is_static(scenario: Scenario) -> bool:
    """Check whether the gains are constant within an episode."""
    return scenario.fading is False and not scenario.mean_gains_vary
