"""The model as plain loops in watts, written from the equations. It shares no arithmetic with d2d_env."""

import itertools
import math
from types import SimpleNamespace

import numpy as np


def dbm_to_watts(dbm):
    return 10 ** (dbm / 10) / 1000


def compute_noise_w(s):
    return dbm_to_watts(s.noise_dbm_per_hz) * s.bandwidth_hz


def convert_to_db(ratio, floor=-30):
    return max(10 * math.log10(ratio), floor) if ratio > 0 else floor


def select_env(gains, cell):
    return type(gains)(*(None if part is None else part[cell] for part in gains))


def select_band(s, gain, channel):
    """A gain of a pair's transmitter, on one channel."""
    return gain[channel] if s.frequency_selective else gain


def count_cus(s):
    return 0 if s.downlink else s.num_base_stations


def get_cell(s, j):
    if s.positions is None or s.num_base_stations < 2:
        return math.floor(j * s.num_base_stations / s.num_pairs)
    if s.positions.pair_cells:
        return s.positions.pair_cells[j]
    return min(
        range(s.num_base_stations), key=lambda k: math.dist(s.positions.bs[k], (s.positions.tx or s.positions.rx)[j])
    )


def add_cell_axis(s, g):
    """The gains with an axis for the cells, even if there is only one."""
    if count_cus(s) != 1:
        return g
    return g._replace(cu_to_bs=g.cu_to_bs[None, None], tx_to_bs=g.tx_to_bs[:, None], cu_to_rx=g.cu_to_rx[:, None])


def get_level_w(s, index):
    if s.power_levels == "linear":
        return dbm_to_watts(s.max_power_dbm) * (index + 1) / s.num_power_levels
    if s.power_levels == "db":
        steps_below = s.num_power_levels - 1 - index
        return dbm_to_watts(
            s.max_power_dbm - (steps_below and steps_below * s.power_range_db / (s.num_power_levels - 1))
        )
    return dbm_to_watts(s.power_levels[index])


def convert_to_linear(value_db, default):
    return default if value_db is None else 10 ** (value_db / 10)


def compute_rate(s, sinr):
    return math.log2(1 + sinr / 10 ** (s.snr_gap_db / 10))


def compute_bs_noise_w(s):
    return compute_noise_w(s) * 10 ** (s.bs_noise_figure_db / 10)


def compute_rx_noise_w(s):
    return compute_noise_w(s) * 10 ** (s.pair_noise_figure_db / 10)


def sum_rx_interference_w(s, g, i, j, powers_w):
    """At pair j's receiver on channel i, from the CUs and the other pairs."""
    from_cus = sum(dbm_to_watts(s.cu_power_dbm) * gains[i] for gains in add_cell_axis(s, g).cu_to_rx[j])
    return from_cus + sum(q * select_band(s, g.cross[j][k], i) for k, q in powers_w.items() if k != j)


def sum_bs_interference_w(s, g, i, bs, powers_w):
    """At a BS on channel i, from the pairs and the other cells' CUs."""
    gains_by_cell = add_cell_axis(s, g)
    from_cus = sum(
        dbm_to_watts(s.cu_power_dbm) * gains_by_cell.cu_to_bs[bs][cell][i] for cell in range(count_cus(s)) if cell != bs
    )
    return from_cus + sum(p * select_band(s, gains_by_cell.tx_to_bs[j][bs], i) for j, p in powers_w.items())


def compute_channel(s, g, i, powers_w, absent_cus=()):
    """Each present CU's SINR by cell, and each pair's SINR and rate, when the pairs in `powers_w` use channel i."""
    cap, cu_w, gains_by_cell, cu_sinrs = (
        convert_to_linear(s.max_sinr_db, math.inf),
        dbm_to_watts(s.cu_power_dbm),
        add_cell_axis(s, g),
        {},
    )
    for bs in (bs for bs in range(count_cus(s)) if bs * s.num_channels + i not in absent_cus):
        at_bs = sum_bs_interference_w(s, g, i, bs, powers_w)
        cu_sinrs[bs] = min(cu_w * gains_by_cell.cu_to_bs[bs][bs][i] / (at_bs + compute_bs_noise_w(s)), cap)
    sinrs, rates = {}, {}
    for j, p in powers_w.items():
        sinrs[j] = min(
            p
            * select_band(s, g.tx_to_rx[j], i)
            / (sum_rx_interference_w(s, g, i, j, powers_w) + compute_rx_noise_w(s)),
            cap,
        )
        cu_succeeds = cu_sinrs.get(get_cell(s, j), math.inf) >= convert_to_linear(s.min_cu_sinr_db, 0)
        rates[j] = (
            compute_rate(s, sinrs[j]) if cu_succeeds and sinrs[j] >= convert_to_linear(s.min_pair_sinr_db, 0) else 0.0
        )
    return cu_sinrs, sinrs, rates


def compute_utility(rate):
    return rate


def compute_channel_objective(s, g, i, powers_w, absent_cus=()):
    cu_sinrs, _, rates = compute_channel(s, g, i, powers_w, absent_cus)
    return sum(compute_rate(s, sinr) for sinr in cu_sinrs.values()) + sum(map(compute_utility, rates.values()))


def simulate_slot(s, g, actions, blocked=(), absent_cus=()):
    """Simulate one slot of one env for flat actions. `blocked` are pair indices, and `absent_cus` CU indices."""
    pairs, levels = range(s.num_pairs), s.num_power_levels
    out = SimpleNamespace(
        gain=0.0,
        cu_rate=0.0,
        cu_sinr_db=[math.inf] * (count_cus(s) * s.num_channels),
        on_air=[],
        gains=g,
        sinr_db=[-30.0 for _ in pairs],
    )
    out.rate, out.marginal, out.collision = [0.0 for _ in pairs], [0.0 for _ in pairs], [False for _ in pairs]
    chosen = {i: {} for i in range(s.num_channels + 1)}
    for j in pairs:
        chosen[actions[j] // levels][j] = get_level_w(s, actions[j] % levels)
    for i in range(s.num_channels):
        for j in chosen[i]:
            if j in blocked or (len(chosen[i]) > 1 and s.access == "collision"):
                out.collision[j], out.marginal[j] = True, -s.collision_penalty
        out.on_air.append(powers_w := {j: p for j, p in chosen[i].items() if not out.collision[j]})
        cu_sinrs, sinrs, rates = compute_channel(s, g, i, powers_w, absent_cus)
        total = compute_channel_objective(s, g, i, powers_w, absent_cus)
        for cell, cu_sinr in cu_sinrs.items():
            out.cu_sinr_db[cell * s.num_channels + i] = convert_to_db(cu_sinr)
            out.cu_rate += compute_rate(s, cu_sinr)
        out.gain += total - compute_channel_objective(s, g, i, {}, absent_cus)
        for j in powers_w:
            out.sinr_db[j], out.rate[j] = convert_to_db(sinrs[j]), rates[j]
            out.marginal[j] = total - compute_channel_objective(
                s, g, i, {k: p for k, p in powers_w.items() if k != j}, absent_cus
            )
    out.success = [rate > 0 for rate in out.rate]
    out.paper = [out.cu_rate + rate if rate > 0 else -s.failure_penalty for rate in out.rate]
    return out


def convert_to_units(ratio):
    return min(convert_to_db(ratio, -60), 120) / 30


def get_cu_broadcast(s, j, last):
    """The last SINRs of the CUs in pair j's cell, in the units of observations."""
    if last is None:
        return [-1] * s.num_channels * (count_cus(s) > 0)
    return [min(db, 120) / 30 for db in last.cu_sinr_db[get_cell(s, j) * s.num_channels :][: s.num_channels]]


def compute_local_observation(s, g, j, last=None, action=None):
    """Pair j's `local` observation, from the next slot's gains and the last slot, which is None after a reset."""
    full_w = dbm_to_watts(s.max_power_dbm)
    values = [convert_to_units(full_w * gain / compute_rx_noise_w(s)) for gain in np.atleast_1d(g.tx_to_rx[j])]
    if count_cus(s):
        to_bs = np.atleast_1d(add_cell_axis(s, g).tx_to_bs[j][get_cell(s, j)])
        values += [convert_to_units(full_w * gain / compute_bs_noise_w(s)) for gain in to_bs]
        values += [
            convert_to_units(sum_rx_interference_w(s, g, i, j, {}) / compute_rx_noise_w(s))
            for i in range(s.num_channels)
        ]
    values += get_cu_broadcast(s, j, last)
    if last is None:
        return values + [-1] + [0] * (s.num_channels + 4)
    channel, index = divmod(action, s.num_power_levels)
    values += [last.sinr_db[j] / 30, *(i == channel for i in range(s.num_channels + 1))]
    power = get_level_w(s, index) / full_w if channel < s.num_channels else 0
    return [*values, power, last.success[j], last.collision[j]]


def compute_reports(s, g, j, on_air):
    """What the `reports` observation adds for pair j, from the last slot's gains and each channel's powers."""
    noise, rows, interference, at_bs = compute_rx_noise_w(s), [], [], []
    for i, powers_w in enumerate(on_air):
        interference.append(sum_rx_interference_w(s, g, i, j, powers_w) / noise)
        others = {k: p for k, p in powers_w.items() if k != j}
        if count_cus(s):
            at_bs.append(sum_bs_interference_w(s, g, i, get_cell(s, j), others) / compute_bs_noise_w(s))
        victims = [
            (
                p * select_band(s, g.tx_to_rx[k], i) / noise,
                sum_rx_interference_w(s, g, i, k, others) / noise,
                dbm_to_watts(s.max_power_dbm) * select_band(s, g.cross[k][j], i) / noise,
            )
            for k, p in others.items()
        ]
        victims.sort(key=lambda r: compute_rate(s, r[0] / (1 + r[1] + r[2])) - compute_rate(s, r[0] / (1 + r[1])))
        rows += (victims + [(0, 0, 0)] * s.num_reports)[: s.num_reports]
    return [convert_to_units(ratio) for ratio in [*interference, *at_bs, *np.transpose(rows).ravel()]]


def find_best_gain(s, g, absent_cus=()):
    """The largest gain over every joint action, silence included."""
    choices = range(s.num_channels * s.num_power_levels + 1)
    return max(
        simulate_slot(s, g, actions, (), absent_cus).gain for actions in itertools.product(choices, repeat=s.num_pairs)
    )


def compute_mean_action(digits, sizes, j, points=None, count=None):
    """Histograms of the digits of agent j's neighbours. `digits[k]` is None for an agent that did not act."""
    others = [k for k in range(len(digits)) if k != j]
    if count is not None:
        others = sorted(others, key=lambda k: math.dist(points[j], points[k]))[:count]
    acted = [digits[k] for k in others if digits[k] is not None]
    return [sum(one[d] == v for one in acted) / max(len(acted), 1) for d, size in enumerate(sizes) for v in range(size)]
