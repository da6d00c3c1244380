"""Power control on given channels by FP (Shen and Yu) or WMMSE (Shi et al.), in single precision.

With single antennas the two are one iteration. With S a link's signal, N its interference and noise, and g its gains:

    1 + γ = (S + N) / N, which is WMMSE's weight w
    y² = (1 + γ) · S / (S + N)² = S / ((S + N) · N), which is WMMSE's w·u²
    p ← y² · (1 + γ) · g_own / cost² = p · (g_own / (N · cost))², up to the maximum

where the cost is Σ y²·g over the receivers that the link reaches, its own included. A CU is a link of fixed power.
The update is derived from Shannon's rate, and does not follow a change of `link_model.compute_rate`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from d2d_env.baselines.network import ReceivedPowers, select_network
from d2d_env.baselines.schedule import ScheduleParameters, admit_pair, create_empty_schedule, round_to_level
from d2d_env.core.jit import inline, kernel
from d2d_env.core.lanes import WIDTH, broadcast, load_lanes, select_if_greater, store_lanes

# A power below this becomes 0, where it stays. That costs under 0.1% of the presets' sum rates.
_ZERO_POWER_THRESHOLD = float32(1e-10)
_ROUNDS_PER_CHECK = 8  # The interval at which the links with a power of 0 are counted.
_COMPACTION_THRESHOLD = 0.75  # They are removed from the matrices once only this fraction of the links is on.


class FPParameters(NamedTuple):
    """The parameters of the iteration."""

    rounds: int = 100
    inverse_gap: float = 1.0  # As published, the methods ignore the gap and the cap.
    max_sinr: float = math.inf
    min_power: float = 0.0


class _ChannelProblem(NamedTuple):
    """The n links on one channel: pairs, then CUs, then padding. `_get_offset` gives the matrices' layout."""

    num_links: int  # n
    outgoing: np.ndarray  # [transmitter, receiver] with a diagonal of 0
    incoming: np.ndarray  # Its transpose.
    own: np.ndarray  # The direct gain, divided by the gap.
    floor: np.ndarray  # The noise and the CUs' interference.
    min_power: np.ndarray  # 1 for a CU.
    power: np.ndarray
    unit_sinr: np.ndarray  # g_own / N
    y_squared: np.ndarray


@inline
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inline
def _get_offset(rows: int, row: int, column: int) -> uint64:
    """Matrices are stored in strips of WIDTH columns, so that a product reads them sequentially."""
    within = column & (WIDTH - 1)
    return uint64((column - within) * rows + row * WIDTH + within)


@inline
def _multiply_strip(x: np.ndarray, matrix: np.ndarray, count: int, first: int) -> Any:
    """Compute WIDTH values of x @ matrix from column `first`. Four accumulators hide the addition's latency."""
    rows, a, b, c, d = _round_up(count, 4), broadcast(0), broadcast(0), broadcast(0), broadcast(0)
    for k in range(0, rows, 4):
        offset = first * rows + k * WIDTH
        a = a + broadcast(x[uint64(k)]) * load_lanes(matrix, offset)
        b = b + broadcast(x[uint64(k + 1)]) * load_lanes(matrix, offset + WIDTH)
        c = c + broadcast(x[uint64(k + 2)]) * load_lanes(matrix, offset + 2 * WIDTH)
        d = d + broadcast(x[uint64(k + 3)]) * load_lanes(matrix, offset + 3 * WIDTH)
    return (a + b) + (c + d)


@kernel
def _build_problem(
    net: ReceivedPowers, i: int, links: np.ndarray, power: np.ndarray, method: FPParameters
) -> _ChannelProblem:
    """Build the problem of channel i. `links` has the receiver indices of its pairs and then of its CUs."""
    coupling, count = net.coupling[i if len(net.coupling) > 1 else 0], len(links)
    rows, size, pairs = _round_up(count, 4), _round_up(count, WIDTH), count - net.cu_signal.shape[1]
    buffer = np.zeros((2 * rows + 6) * size + WIDTH, float32)
    buffer = buffer[-np.int64(buffer.ctypes.data // uint64(4)) % WIDTH :]  # No load then straddles two cache lines.
    outgoing, incoming = buffer[: rows * size], buffer[rows * size : 2 * rows * size]
    v = buffer[2 * rows * size : (2 * rows + 6) * size].reshape(6, size)
    c = _ChannelProblem(count, outgoing, incoming, v[0], v[1], v[2], v[3], v[4], v[5])
    c.floor[:] = 1
    for m, link in enumerate(links):
        c.floor[m] += net.from_cus[i, link]
        if m >= pairs:
            c.own[m], c.power[m], c.min_power[m] = net.cu_signal[i, m - pairs] * method.inverse_gap, 1, 1
            continue
        c.own[m], c.power[m], c.min_power[m] = coupling[link, link] * method.inverse_gap, power[link], method.min_power
    for first in range(0, count, WIDTH):  # Strip by strip, so that both matrices are written sequentially.
        end = min(first + WIDTH, count)
        for m in range(count):
            offset, link = _get_offset(rows, m, first), links[m]
            for n in range(first, end if m < pairs else first):
                outgoing[offset + uint64(n - first)] = coupling[link, links[uint64(n)]]
            for n in range(first, min(end, pairs)):
                incoming[offset + uint64(n - first)] = coupling[links[uint64(n)], link]
    for m in range(pairs):
        outgoing[_get_offset(rows, m, m)] = incoming[_get_offset(rows, m, m)] = 0
    return c


@kernel
def _run_rounds(c: _ChannelProblem, method: FPParameters, max_rounds: int) -> int:
    """Run `max_rounds`, or stop early when enough links are off to compact the matrices. Returns the rounds run."""
    zero, one, cap = broadcast(0), broadcast(1), broadcast(method.max_sinr * method.inverse_gap)
    for round_count in range(1, max_rounds + 1):
        for j in range(0, c.num_links, WIDTH):
            signal = load_lanes(c.power, j) * load_lanes(c.own, j)
            noise = load_lanes(c.floor, j) + _multiply_strip(c.power, c.outgoing, c.num_links, j)
            store_lanes(c.y_squared, j, signal / ((signal + noise) * noise))
            store_lanes(c.unit_sinr, j, load_lanes(c.own, j) / noise)
        for j in range(0, c.num_links, WIDTH):
            own_cost = load_lanes(c.y_squared, j) * load_lanes(c.own, j)
            cost = own_cost + _multiply_strip(c.y_squared, c.incoming, c.num_links, j)
            ratio, at_cap = load_lanes(c.unit_sinr, j) / cost, cap / load_lanes(c.unit_sinr, j)
            target, limit = load_lanes(c.power, j) * ratio * ratio, select_if_greater(one, at_cap, at_cap, one)
            clamped, min_power = select_if_greater(target, limit, limit, target), load_lanes(c.min_power, j)
            power = select_if_greater(target, broadcast(_ZERO_POWER_THRESHOLD), clamped, zero)
            store_lanes(c.power, j, select_if_greater(min_power, power, min_power, power))
        if round_count % _ROUNDS_PER_CHECK == 0 and c.num_links > WIDTH:
            num_on = 0
            for j in range(c.num_links):
                num_on += c.power[j] > 0
            if num_on <= _COMPACTION_THRESHOLD * c.num_links and max_rounds - round_count > 4 * _ROUNDS_PER_CHECK:
                return round_count
    return max_rounds


@kernel
def control_power(nets: ReceivedPowers, channel: np.ndarray, start: np.ndarray, method: FPParameters) -> np.ndarray:
    """Iterate from the powers `start` (B, J), as fractions of the maximum. `channel` is I for a silent pair."""
    (_, channels, receivers), num_pairs = nets.from_cus.shape, channel.shape[1]
    power, links = start * (channel < channels), np.empty(receivers, uint64)
    for b, i in np.ndindex(len(channel), channels):
        rounds_left = method.rounds
        while rounds_left:
            count = 0
            for j in range(receivers):
                if j >= num_pairs or (channel[b, j] == i and power[b, j] > 0):
                    links[count], count = j, count + 1
            pairs = count - (receivers - num_pairs)
            if not pairs:
                break
            problem = _build_problem(select_network(nets, b), i, links[:count], power[b], method)
            rounds_left -= _run_rounds(problem, method, rounds_left)
            for n in range(pairs):
                power[b, links[n]] = problem.power[n]
    return power


@kernel
def round_powers(
    nets: ReceivedPowers, rules: ScheduleParameters, order: np.ndarray, channel: np.ndarray, power: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Round each non-zero power to the nearest level. Returns channels and levels (B, J), and the objective (B,).

    FP has no minimum SINR, so pairs are admitted in `order`, and one that would cause a failure stays silent.
    """
    admitted, levels, gain = np.empty_like(order), np.empty_like(order), np.zeros(len(order))
    for b in range(len(order)):
        s = create_empty_schedule(nets, b, rules)
        for j in order[b]:
            if power[b, j] > 0:
                ratio = admit_pair(s, j, channel[b, j], round_to_level(s, power[b, j]), False)
                gain[b] += math.log2(ratio) if ratio > 0 else 0.0
            admitted[b, j], levels[b, j] = s.channel[j], s.level[j]
    return admitted, levels, gain
