"""The order of the node kinds and of the link blocks in a network's flat arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Nodes[T](NamedTuple):
    """One value per node kind, in the order of the node array."""

    bs: T  # S
    cu: T  # K·I, ordered by cell and then by channel
    tx: T  # J, or 0 for downlinks, whose transmitters are the BSs
    rx: T  # J


class Blocks[T](NamedTuple):
    """One value per link kind, in the order of the link array. F is `num_bands`."""

    cu_to_bs: T  # (K, K, I): [receiving BS, CU's cell, channel]
    tx_to_rx: T  # (J, F); empty for downlinks, whose direct gains are in `cross`
    tx_to_bs: T  # (J, K, F)
    cu_to_rx: T  # (J, K, I)
    cross: T  # (J, senders, F): to each receiver from each transmitter, or for downlinks from each BS


def make_consecutive_slices(sizes: Sequence[int]) -> list[slice]:
    """Return contiguous slices of these sizes, starting at index 0."""
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
