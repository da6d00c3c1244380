"""The `local` observation: what a pair measures before it chooses, its last slot, and what its BS broadcasts."""

import numpy as np
from numpy import float32, uint64

from d2d_env.core import fastmath
from d2d_env.core.jit import simd_inline, simd_kernel
from d2d_env.core.units import DB_PER_NEPER
from d2d_env.observations.parts import DB_PER_UNIT, HIGH, LOW, STARTS
from d2d_env.radio import links
from d2d_env.radio.constants import unpack_constants
from d2d_env.radio.interference import write_cus_at_rx
from d2d_env.radio.slot import CHANNEL, COLLISION, REQUESTED_POWER, SINR_DB, SUCCESS


@simd_inline
def encode_power_ratio(ratio: float32) -> float32:
    """Convert a power ratio to observation units: dB over `DB_PER_UNIT`, clipped to the bounds."""
    value = fastmath.log(ratio) * float32(DB_PER_NEPER / DB_PER_UNIT)
    return float32(LOW) if value < float32(LOW) else float32(HIGH) if value > float32(HIGH) else value


@simd_kernel
def write_local(
    raw_constants: np.ndarray,
    starts: np.ndarray,
    pair_cells: np.ndarray,
    gains: np.ndarray,
    pairs: np.ndarray,
    cu_db: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the `local` parts of `out` (B, J, size). Unsigned indices let the copies vectorise."""
    radio, part = unpack_constants(raw_constants), starts.view(STARTS)[0]
    channels, num_pairs, bands, cus = radio.channels, radio.pairs, radio.bands, radio.cus
    own_snr, bs_inr, cu_inr, cu_sinr = part.own_snr, part.bs_inr, part.cu_inr, part.cu_sinr
    last_sinr, last_channel, last_power = uint64(part.last_sinr), part.last_channel, uint64(part.last_power)
    success, collision = uint64(part.success), uint64(part.collision)
    at_rx, at_bs = float32(radio.max_power / radio.rx_noise), float32(radio.max_power / radio.bs_noise)
    from_cu, cu_channels = float32(radio.cu_power / radio.rx_noise), channels if cus else 0
    # The pairs' received powers are gathered, so one loop takes all logarithms: own link, at the BS, from CUs.
    bs_offset, cu_offset = num_pairs * bands, 2 * num_pairs * bands
    received, broadcast = np.zeros(cu_offset + num_pairs * cu_channels, float32), np.empty(cu_db.shape[1], float32)
    cu_part = received[cu_offset:]
    for b in range(len(gains)):
        for band in range(bands):
            for j in range(num_pairs):
                received[uint64(j * bands + band)] = at_rx * gains[b, links.locate_tx_to_rx(radio, pair_cells, j, band)]
            for j in range(num_pairs if cus else 0):
                to_bs = gains[b, links.locate_tx_to_bs(radio, j, pair_cells[j], band)]
                received[uint64(bs_offset + j * bands + band)] = at_bs * to_bs
        if cus == 1:  # The block of links is then in this order already.
            for n in range(num_pairs * channels):
                inr = from_cu * gains[b, links.locate_cu_to_rx(radio, 0, 0, n)]
                received[uint64(cu_offset + n)] = encode_power_ratio(inr)
        elif cus:
            write_cus_at_rx(radio, gains, b, from_cu, cu_part)  # type: ignore[arg-type]
        for n in range(cu_offset if cus == 1 else len(received)):
            received[n] = encode_power_ratio(received[n])
        for n in range(len(broadcast)):
            broadcast[n] = min(cu_db[b, n] / DB_PER_UNIT, HIGH)

        for band in range(bands):
            for j in range(num_pairs):
                out[b, j, uint64(own_snr + band)] = received[uint64(j * bands + band)]
            for j in range(num_pairs if cus else 0):
                out[b, j, uint64(bs_inr + band)] = received[uint64(bs_offset + j * bands + band)]
        for j in range(num_pairs):
            own_cell = pair_cells[j] * channels
            for i in range(cu_channels):
                out[b, j, uint64(cu_inr + i)] = received[uint64(cu_offset + j * channels + i)]
                out[b, j, uint64(cu_sinr + i)] = broadcast[uint64(own_cell + i)]
            for i in range(channels + 1):
                out[b, j, uint64(last_channel + i)] = 0
            if pairs[CHANNEL, b, j] >= 0:
                out[b, j, uint64(last_channel + int(pairs[CHANNEL, b, j]))] = 1
            out[b, j, last_sinr] = min(pairs[SINR_DB, b, j] / DB_PER_UNIT, HIGH)
            out[b, j, last_power] = pairs[REQUESTED_POWER, b, j]
            out[b, j, success] = pairs[SUCCESS, b, j]
            out[b, j, collision] = pairs[COLLISION, b, j]
