"""The paths and links of a network, and the index of each in its flat array."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import uint64

from d2d_env.core.jit import inline
from d2d_env.radio.constants import AnyConstants
from d2d_env.radio.ordering import Blocks

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


def split_links(scenario: Scenario, links: np.ndarray) -> Blocks[np.ndarray]:
    """Return views of the blocks of `links`, whose last axis runs over one env's links."""
    parts = zip(scenario.block_slices, scenario.block_shapes, strict=True)
    return Blocks(*(links[..., span].reshape(*links.shape[:-1], *shape) for span, shape in parts))


def expand_blocks(scenario: Scenario, links: np.ndarray, pair_cells: np.ndarray) -> Blocks[np.ndarray]:
    """Return a float64 copy of the blocks, in which `tx_to_rx` is (J, F) and `cross` is (J, J, F) or empty.

    The diagonal of `cross` equals `tx_to_rx`.
    """
    blocks, diagonal = split_links(scenario, links.astype(np.float64)), np.arange(scenario.num_pairs)
    if scenario.downlink:
        cross = blocks.cross[..., pair_cells, :]
        return blocks._replace(tx_to_rx=cross[..., diagonal, diagonal, :], cross=cross)
    if scenario.pairs_interfere:  # The stored diagonal is only padding.
        blocks.cross[..., diagonal, diagonal, :] = blocks.tx_to_rx
    return blocks


class Paths(NamedTuple):
    """The physical paths of a network. Each has one loss and one shadowing value, and a link for each band."""

    source: np.ndarray  # (P,) indices of nodes
    target: np.ndarray  # (P,)
    direct: np.ndarray  # (P,) whether it joins a pair's transmitter to its own receiver
    of_link: np.ndarray  # (num_links,) the path of each link
    runs: np.ndarray  # (R, 4) paths from consecutive nodes to one node: first path, count, source, target


def find_paths(scenario: Scenario) -> Paths:
    """Return the paths, in the order of their links."""
    bs, cu, tx, rx = (np.arange(kind.start, kind.stop, dtype=np.int32) for kind in scenario.node_slices)
    uplink_bs, bands = bs[: scenario.cus_per_channel], scenario.num_bands
    senders = bs if scenario.downlink else tx if scenario.pairs_interfere else tx[:0]
    kinds: Blocks[tuple] = Blocks(
        cu_to_bs=(cu, uplink_bs[:, None], False, 1),
        tx_to_rx=(tx, rx[: len(tx)], True, bands),
        tx_to_bs=(tx[:, None], uplink_bs, False, bands),
        cu_to_rx=(cu, rx[:, None], False, 1),
        cross=(senders, rx[:, None], False, bands),
    )
    columns = zip(*(np.broadcast_arrays(*kind) for kind in kinds), strict=True)
    source, target, direct, copies = (np.concatenate(column, axis=None) for column in columns)
    starts = np.flatnonzero(np.append(True, (np.diff(source) != 1) | (np.diff(target) != 0)))
    runs = np.column_stack([starts, np.diff(starts, append=len(source)), source[starts], target[starts]])
    return Paths(source, target, direct, np.repeat(np.arange(len(source)), copies), runs.astype(np.uint64))


@inline
def multiply_ends(runs: np.ndarray, per_node: np.ndarray, per_path: np.ndarray) -> None:
    """Set each path to the product of its two ends' values. Iterating by run lets the inner loop vectorise."""
    for run in range(len(runs)):
        path, source, target_value = runs[run, 0], runs[run, 2], per_node[runs[run, 3]]
        for n in range(runs[run, 1]):
            per_path[path + n] = per_node[source + n] * target_value


def compute_link_constants(scenario: Scenario) -> dict[str, int]:
    """Return the count and offset fields of `Constants`."""
    return {
        "channels": scenario.num_channels,
        "pairs": scenario.num_pairs,
        "cus": scenario.cus_per_channel,
        "bands": scenario.num_bands,
        "senders": scenario.block_shapes.cross[1],
        "downlink": int(scenario.downlink),
        **{name: span.start for name, span in scenario.block_slices._asdict().items()},
    }


# For kernels: the index of a link on channel i, where j and k are pairs. It is unsigned, so numba skips a sign check.


@inline
def _get_band(radio: AnyConstants, i: int) -> int:
    return i if radio.bands > 1 else 0


@inline
def locate_cu_to_bs(radio: AnyConstants, cell: int, bs: int, i: int) -> uint64:
    return uint64(radio.cu_to_bs + (bs * radio.cus + cell) * radio.channels + i)


@inline
def locate_cu_to_rx(radio: AnyConstants, cell: int, j: int, i: int) -> uint64:
    return uint64(radio.cu_to_rx + (j * radio.cus + cell) * radio.channels + i)


@inline
def locate_tx_to_bs(radio: AnyConstants, j: int, bs: int, i: int) -> uint64:
    return uint64(radio.tx_to_bs + (j * radio.cus + bs) * radio.bands + _get_band(radio, i))


@inline
def get_sender_index(radio: AnyConstants, pair_cells: np.ndarray, k: int) -> int:
    """Return the index of pair k's transmitter among the senders of `cross`: k, or for a downlink its BS."""
    return k + radio.downlink * (pair_cells[uint64(k)] - k)


@inline
def locate_sender_link(radio: AnyConstants, sender: int, j: int, i: int) -> uint64:
    """Return the link index from `sender` to pair j's receiver."""
    return uint64(radio.cross + (j * radio.senders + sender) * radio.bands + _get_band(radio, i))


@inline
def locate_cross_link(radio: AnyConstants, pair_cells: np.ndarray, k: int, j: int, i: int) -> uint64:
    """Return the link index from pair k's transmitter to the receiver of another pair, j."""
    return locate_sender_link(radio, get_sender_index(radio, pair_cells, k), j, i)


@inline
def locate_tx_to_rx(radio: AnyConstants, pair_cells: np.ndarray, j: int, i: int) -> uint64:
    from_bs = locate_cross_link(radio, pair_cells, j, j, i)
    from_tx = uint64(radio.tx_to_rx + j * radio.bands + _get_band(radio, i))
    return from_bs if radio.downlink else from_tx
