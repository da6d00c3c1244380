"""The scenario's constants, in the form that kernels read."""

from typing import Any, NamedTuple

import numpy as np

from d2d_env.core.jit import inline


class Constants(NamedTuple):
    """All values are linear. Powers are normalised by the thermal noise, before any noise figure."""

    channels: int
    pairs: int
    cus: int  # Per channel.
    bands: int
    senders: int  # Transmitters in the block `cross`.
    downlink: int
    cu_to_bs: int  # The offset of each block in the array of links.
    tx_to_rx: int
    tx_to_bs: int
    cu_to_rx: int
    cross: int
    cu_power: float
    max_power: float
    lowest_power: float
    bs_noise: float
    rx_noise: float
    min_cu_sinr: float
    min_pair_sinr: float
    max_sinr: float
    inverse_gap: float  # 1 / the SNR gap.


AnyConstants = Constants | Any
"""`Constants`, or any object with the fields that the function reads."""

_RECORD = np.dtype(list(Constants.__annotations__.items()))


def pack_constants(constants: Constants) -> np.ndarray:
    """Pack the constants into a structured array of length 1."""
    return np.array([tuple(constants)], _RECORD)


@inline
def unpack_constants(raw: np.ndarray) -> Constants:
    """Unpack the bytes of `pack_constants`'s array. numba dispatches faster on bytes than on records.

    A kernel reloads a record's fields after every store, which prevents vectorisation. It loads a tuple's only once.
    """
    r: Any = raw.view(_RECORD)[0]
    # fmt: off
    return Constants(
        r.channels, r.pairs, r.cus, r.bands, r.senders, r.downlink,
        r.cu_to_bs, r.tx_to_rx, r.tx_to_bs, r.cu_to_rx, r.cross,
        r.cu_power, r.max_power, r.lowest_power, r.bs_noise, r.rx_noise,
        r.min_cu_sinr, r.min_pair_sinr, r.max_sinr, r.inverse_gap,
    )
    # fmt: on
