"""What the `reports` observation adds to `local`, all of it from the last slot.

A pair measures the interference on every channel, and its BS broadcasts its own. On each channel it also receives
reports from the pairs that it would harm most at full power. A report has that pair's signal, its interference from all
others, and what the listener's full power would add.
"""

import numpy as np
from numpy import float32, uint64

from d2d_env.core.jit import fma_kernel
from d2d_env.observations.local import encode_power_ratio
from d2d_env.observations.parts import STARTS
from d2d_env.radio import links
from d2d_env.radio.constants import unpack_constants
from d2d_env.radio.interference import (
    Transmissions,
    group_by_channel,
    sum_cus_at_bs,
    sum_pairs_at_bs,
    write_cus_at_rx,
    write_total_at_rx,
)
from d2d_env.radio.slot import CHANNEL, COLLISION, REQUESTED_POWER

_NO_REPORT = -1.0  # The key of a pair in its own ranking, which sorts last.


@fma_kernel
def write_reports(
    raw_constants: np.ndarray,
    starts: np.ndarray,
    pair_cells: np.ndarray,
    gains: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the `reports` parts of `out` (B, J, size), from the last slot's gains and `Slot.pairs`.

    The inner loops run over the listeners, j, and vectorise. Powers are over the receivers' noise.
    """
    radio, part = unpack_constants(raw_constants), starts.view(STARTS)[0]
    channels, num_pairs, start = radio.channels, radio.pairs, part.interference
    snr_offset, inr_offset, harm_offset = part.report_snr - start, part.report_inr - start, part.report_harm - start
    bs_offset, at_bs = part.bs_interference - start, np.empty(radio.cus)
    reports = (inr_offset - snr_offset) // channels
    row_size = harm_offset + channels * reports
    received = np.empty(num_pairs * row_size, float32)  # One env's, so one loop takes all logarithms.
    full_power, from_cu = radio.max_power / radio.rx_noise, radio.cu_power / radio.rx_noise
    senders = np.array([links.get_sender_index(radio, pair_cells, k) for k in range(num_pairs)])
    on_air, members = np.empty(num_pairs, np.int64), np.empty(num_pairs, np.int64)
    channel_starts = np.empty(channels + 1, np.int64)
    share, signal, total = np.empty(num_pairs), np.empty(num_pairs), np.empty(num_pairs)  # On channel i.
    top_harm, top_pair = np.empty((reports, num_pairs), float32), np.empty((reports, num_pairs), np.int32)
    added, harm, candidate = np.empty(num_pairs), np.empty(num_pairs, float32), np.empty(num_pairs, np.int32)
    power, from_cus = np.empty(num_pairs), np.empty(num_pairs * channels)
    active = Transmissions(channel_starts, members, power, pair_cells)

    for b in range(len(gains)):
        for j in range(num_pairs):
            transmitted = pairs[REQUESTED_POWER, b, j] > 0 and not pairs[COLLISION, b, j]
            on_air[j] = pairs[CHANNEL, b, j] if transmitted else channels
            power[j] = full_power * pairs[REQUESTED_POWER, b, j]
        group_by_channel(on_air, channel_starts, members)
        write_cus_at_rx(radio, gains, b, from_cu, from_cus)
        received[:] = 0
        for i in range(channels):
            write_total_at_rx(radio, gains, b, active, from_cus, i, total)
            for j in range(num_pairs):
                share[j] = pairs[REQUESTED_POWER, b, j] * (on_air[j] == i)
            for n in range(channel_starts[i], channel_starts[i + 1]):
                k = members[n]
                signal[k] = power[k] * gains[b, links.locate_tx_to_rx(radio, pair_cells, k, i)]

            # The interference at each BS, less a listener's own contribution.
            for bs in range(radio.cus):
                from_pairs = radio.rx_noise * sum_pairs_at_bs(radio, gains, b, active, bs, i)
                at_bs[bs] = sum_cus_at_bs(radio, gains, b, bs, i) + from_pairs
            for j in range(num_pairs if radio.cus else 0):
                own_inr = radio.max_power * share[j] * gains[b, links.locate_tx_to_bs(radio, j, pair_cells[j], i)]
                from_others = max(at_bs[pair_cells[j]] - own_inr, 0.0)
                received[uint64(j * row_size + bs_offset + i)] = from_others / radio.bs_noise

            # Insert each transmitting pair into every listener's ranking. The key is 2^(the rate that the victim would
            # lose) − 1, by Shannon's rate without the SINR's limits: the reporting rule, whatever the rate model.
            num_ranked = 0
            for n in range(channel_starts[i], channel_starts[i + 1]):
                victim = members[n]
                victim_snr, interference = signal[victim] * radio.inverse_gap, total[victim]
                if radio.bands == 1 and not radio.downlink:  # The gains are then contiguous.
                    for j in range(num_pairs):
                        added[j] = full_power * gains[b, links.locate_sender_link(radio, 0, victim, i) + uint64(j)]
                else:
                    for j in range(num_pairs):
                        added[j] = full_power * gains[b, links.locate_sender_link(radio, senders[j], victim, i)]
                for j in range(num_pairs):
                    noise_floor = 1 + max(interference - share[j] * added[j], 0.0)
                    harm[j] = victim_snr * added[j] / (noise_floor * (noise_floor + added[j] + victim_snr))
                    candidate[j] = victim
                harm[victim] = _NO_REPORT
                for rank in range(num_ranked):
                    for j in range(num_pairs):
                        new, old, new_pair, old_pair = harm[j], top_harm[rank, j], candidate[j], top_pair[rank, j]
                        top_harm[rank, j], top_pair[rank, j] = max(new, old), new_pair if new > old else old_pair
                        harm[j], candidate[j] = min(new, old), old_pair if new > old else new_pair
                if num_ranked < reports:
                    for j in range(num_pairs):
                        top_harm[num_ranked, j], top_pair[num_ranked, j] = harm[j], candidate[j]
                    num_ranked += 1

            for j in range(num_pairs):
                received[uint64(j * row_size + i)] = total[j]
            for rank in range(num_ranked):
                for j in range(num_pairs):
                    if top_harm[rank, j] != _NO_REPORT:
                        victim, index = top_pair[rank, j], j * row_size + i * reports + rank
                        own_inr = full_power * gains[b, links.locate_sender_link(radio, senders[j], victim, i)]
                        received[uint64(index + snr_offset)] = signal[uint64(victim)]
                        received[uint64(index + harm_offset)] = own_inr
                        received[uint64(index + inr_offset)] = max(total[uint64(victim)] - share[j] * own_inr, 0.0)
        for n in range(len(received)):
            received[n] = encode_power_ratio(received[n])
        for j in range(num_pairs):
            for n in range(row_size):
                out[b, j, uint64(start + n)] = received[uint64(j * row_size + n)]
