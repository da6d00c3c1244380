"""The link gains in the forms that the public API returns."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from d2d_env.radio.ordering import Blocks

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


class Gains(NamedTuple):
    """Linear power gains, antenna gains included, after any leading batch axis.

    The first shape is for one BS, and the second for K CUs per channel, where K may be 0. Under
    `frequency_selective`, the links from a pair's transmitter have an additional last axis of I channels.

    Attributes:
        cu_to_bs: Shape (I,), or (K, K, I) as [receiving BS, CU's cell, channel].
        tx_to_rx: Shape (J,).
        tx_to_bs: Shape (J,), or (J, K).
        cu_to_rx: Shape (J, I), or (J, K, I).
        cross: Shape (J, J), where [j, k] is from transmitter k to receiver j. None under the collision rule.
    """

    cu_to_bs: np.ndarray
    tx_to_rx: np.ndarray
    tx_to_bs: np.ndarray
    cu_to_rx: np.ndarray
    cross: np.ndarray | None


def squeeze_blocks(scenario: Scenario, blocks: Blocks[np.ndarray]) -> Gains:
    """Convert expanded blocks to `Gains`, dropping the axes that the scenario does not need."""
    band = slice(None) if scenario.frequency_selective else 0
    cell = 0 if scenario.cus_per_channel == 1 else slice(None)
    return Gains(
        cu_to_bs=blocks.cu_to_bs[..., cell, cell, :],
        tx_to_rx=blocks.tx_to_rx[..., band],
        tx_to_bs=blocks.tx_to_bs[..., cell, band],
        cu_to_rx=blocks.cu_to_rx[..., cell, :],
        cross=blocks.cross[..., band] if scenario.pairs_interfere else None,
    )


def build_gain_matrix(scenario: Scenario, blocks: Blocks[np.ndarray], channel: int) -> np.ndarray:
    """Return one channel's gains, (..., J + K, J + K) as [receiver, transmitter]: the pairs, then the CUs."""
    band = channel if scenario.frequency_selective else 0
    if scenario.pairs_interfere:
        among_pairs = blocks.cross[..., band]
    else:
        among_pairs = blocks.tx_to_rx[..., band, None] * np.eye(scenario.num_pairs)
    return np.block(
        [
            [among_pairs, blocks.cu_to_rx[..., channel]],
            [blocks.tx_to_bs[..., band].swapaxes(-1, -2), blocks.cu_to_bs[..., channel]],
        ]
    )
