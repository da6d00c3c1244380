"""Sequential link schedulers: each pair, in descending order of SNR, is admitted or rejected given the admitted ones.

The papers have one channel, one power level and no CUs. Here a pair takes the best channel that admits it and on which
all links keep their minimum SINRs. Its power is raised if its own minimum requires it.
"""

import math
from typing import NamedTuple

import numpy as np

from d2d_env.baselines.network import ReceivedPowers
from d2d_env.baselines.schedule import (
    NO_PAIR,
    Schedule,
    ScheduleParameters,
    add_pair,
    admit_pair,
    ceil_to_level,
    create_empty_schedule,
    evaluate_move,
    get_coupling,
    recompute_channel,
    remove_pair,
    sum_interference,
)
from d2d_env.core.jit import inline, kernel
from d2d_env.radio.constants import unpack_constants
from d2d_env.radio.link_model import compute_sinr

ADMIT_ALL, FLASHLINQ, ITLINQ, ITLINQ_PLUS = range(4)

_NUM_CANDIDATE_LEVELS = 7  # By `admit_greedily`, evenly in dB.


class AdmissionTest(NamedTuple):
    """The admission test for joining a channel."""

    kind: int
    margin: float = 1.0  # FlashLinQ's minimum SIR, or ITLinQ's M.
    snr_exponent: float = 1.0  # η
    inr_exponent: float = 0.0  # γ


@inline
def _get_received_power(s: Schedule, i: int, source: int, target: int) -> float:
    return s.power[source] * get_coupling(s, i, source, target)


@inline
def _check_flashlinq(s: Schedule, j: int, i: int, power: float, test: AdmissionTest) -> bool:
    """Wu et al.: each admitted link keeps the SIR against this pair, and the pair has it against their sum."""
    for k in s.members[i, : s.size[i]]:
        if _get_received_power(s, i, k, k) < test.margin * power * get_coupling(s, i, j, k):
            return False
    return power * get_coupling(s, i, j, j) >= test.margin * sum_interference(s, i, j, NO_PAIR)


@inline
def _check_itlinq(s: Schedule, j: int, i: int, power: float, test: AdmissionTest, limit_factor: np.ndarray) -> bool:
    """Naderializadeh and Avestimehr: no INR that the pair causes or receives exceeds M·SNR^η.

    ITLinQ+, of Yi and Caire, multiplies that limit by the other link's `limit_factor`.
    """
    limit = test.margin * (power * get_coupling(s, i, j, j)) ** test.snr_exponent
    for k in s.members[i, : s.size[i]]:
        as_source, as_victim = limit_factor[k]
        if _get_received_power(s, i, k, j) > limit * as_source or power * get_coupling(s, i, j, k) > limit * as_victim:
            return False
    return True


@inline
def _update_limit_factors(s: Schedule, j: int, exponent: float, min_inr: np.ndarray, limit_factor: np.ndarray) -> None:
    """After admitting pair j, update each link's minimum INR caused and received, and those to the power γ."""
    i = s.channel[j]
    for k in s.members[i, : s.size[i]]:
        if k != j:
            for source, victim in (j, k), (k, j):
                inr = _get_received_power(s, i, source, victim)
                for link, role in (source, 0), (victim, 1):
                    if inr < min_inr[link, role]:
                        min_inr[link, role], limit_factor[link, role] = inr, inr**exponent


@kernel
def admit_sequentially(
    nets: ReceivedPowers, rules: ScheduleParameters, order: np.ndarray, test: AdmissionTest, power: float, trim: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Admit the pairs of `order` at `power`, each where it passes with the highest SINR. Returns channels, levels."""
    radio = unpack_constants(rules.constants)
    channel, levels = np.empty((len(order), radio.pairs), np.int64), np.empty((len(order), radio.pairs), np.int64)
    sinrs = np.empty(radio.channels)
    for b in range(len(order)):
        s = create_empty_schedule(nets, b, rules)
        level = ceil_to_level(s, power)
        min_inr, limit_factor = np.full((radio.pairs, 2), math.inf), np.ones((radio.pairs, 2))
        for j in order[b]:
            for i in range(radio.channels):
                if test.kind == FLASHLINQ:
                    passes = _check_flashlinq(s, j, i, s.powers[level], test)
                else:
                    passes = test.kind == ADMIT_ALL or _check_itlinq(s, j, i, s.powers[level], test, limit_factor)
                sinrs[i] = 0.0
                if passes:
                    sinrs[i] = compute_sinr(get_coupling(s, i, j, j), sum_interference(s, i, j, NO_PAIR), 1.0)
            best = int(np.argmax(sinrs))
            while sinrs[best] > 0 and admit_pair(s, j, best, level, trim) == 0:
                sinrs[best] = 0
                best = int(np.argmax(sinrs))
            if test.kind == ITLINQ_PLUS:
                _update_limit_factors(s, j, test.inr_exponent, min_inr, limit_factor)
        for j in range(radio.pairs):
            channel[b, j], levels[b, j] = s.channel[j], s.level[j]
    return channel, levels


def select_candidate_levels(rules: ScheduleParameters, power: float) -> np.ndarray:
    """Select the levels that `admit_greedily` tries, from the lowest to the first that reaches `power`."""
    targets = np.geomspace(rules.powers[1], max(power, rules.powers[1]), _NUM_CANDIDATE_LEVELS)
    return np.unique(np.searchsorted(rules.powers, targets * (1 - 1e-9)))


@kernel
def admit_greedily(
    nets: ReceivedPowers,
    rules: ScheduleParameters,
    order: np.ndarray,
    candidates: np.ndarray,
    min_ratio: float,
    passes: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each pair the channel and the level of `candidates` with the highest ratio, if it exceeds `min_ratio`.

    Each pass reconsiders every pair. Returns channels, levels and preferred channels, each (B, J). A pair has a
    preferred channel even if its ratio is too low.
    """
    channel, levels, preferred = np.empty_like(order), np.empty_like(order), np.empty_like(order)
    silent = unpack_constants(rules.constants).channels
    for b in range(len(order)):
        s = create_empty_schedule(nets, b, rules)
        for step in range(passes * order.shape[1]):
            j = order[b, step % order.shape[1]]
            old = s.channel[j]
            if old != silent:
                remove_pair(s, j)
                add_pair(s, j, silent, 1)
                recompute_channel(s, old)
            best, best_channel, best_level = 0.0, silent, 1
            for i in range(silent):
                for level in candidates:
                    ratio, actual_level = evaluate_move(s, i, NO_PAIR, j, level)
                    if ratio > best:
                        best, best_channel, best_level = ratio, i, actual_level
                    if ratio == 0 or actual_level < level:  # A higher level would also fail a pair, or exceed the cap.
                        break
            if best > min_ratio:
                admit_pair(s, j, best_channel, best_level, False)
            channel[b, j], levels[b, j], preferred[b, j] = s.channel[j], s.level[j], best_channel
    return channel, levels, preferred
