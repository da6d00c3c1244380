"""Imperfect channel state information (CSI): delayed and noisy gains and SINRs."""

from collections import deque
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy import uint64
from scipy.special import ndtri

from d2d_env.core import fastmath
from d2d_env.core.jit import simd_kernel
from d2d_env.core.units import db_to_linear
from d2d_env.radio.slot import SINR_DB, SINR_FLOOR_DB, Slot

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

_TABLE_SIZE = 2**13  # It fits in the L1 cache.


@cache
def _build_error_table(error_db: float) -> np.ndarray:
    """Return equally likely error factors, at evenly spaced quantiles. They reach 3.8 standard deviations."""
    return db_to_linear(error_db * ndtri((np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE)).astype(np.float32)


@simd_kernel
def _add_gain_errors(keys: np.ndarray, slot: int, table: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Multiply by table entries, each indexed by 16 random bits. This is faster than computing the factors."""
    measured, draws = np.empty((len(keys), count), np.float32), np.empty(count // 4 + 1, uint64)
    table_indices = draws.view(np.uint16)
    for b in range(len(keys)):
        key = fastmath.draw_bits(keys[b], slot)
        for n in range(len(draws)):
            draws[n] = fastmath.draw_bits(key, n)
        for n in range(count):
            measured[b, n] = gains[b, n] * table[table_indices[n] & uint64(_TABLE_SIZE - 1)]
    return measured


@simd_kernel
def _add_sinr_errors(keys: np.ndarray, slot: int, error_db: float, sinr_db: np.ndarray) -> np.ndarray:
    """Add normal errors in dB. An SINR at the floor is kept, since the floor also means "not measured"."""
    measured_db = fastmath.draw_normals(fastmath.derive_child_keys(keys, slot), sinr_db.shape[1]).astype(np.float64)
    for b in range(len(keys)):
        for n in range(sinr_db.shape[1]):
            noisy_db = max(sinr_db[b, n] + error_db * measured_db[b, n], SINR_FLOOR_DB)
            measured_db[b, n] = noisy_db if sinr_db[b, n] > SINR_FLOOR_DB else SINR_FLOOR_DB
    return measured_db


class Measurements:
    """The measurements of B envs in one episode. Until the delay has passed, they are of its first slot."""

    last: Slot  # The last slot, with measured SINRs. A pair knows its own action and outcome at once.
    reported: Slot  # The slot that the SINRs and the neighbours' reports are from

    def __init__(self, scenario: Scenario, keys: np.ndarray) -> None:
        self._error_db, self._delay = float(scenario.csi_error_db), scenario.csi_delay_slots
        self._link_keys, self._pair_keys, self._cu_keys = (fastmath.derive_child_keys(keys, n) for n in range(3))
        self._links: deque[np.ndarray] = deque(maxlen=self._delay + 2)  # True gains, up to the next slot's.
        self._slots: deque[Slot] = deque(maxlen=self._delay + 1)
        self._measured: dict[int, np.ndarray] = {}  # Noisy gains by slot, computed on demand.

    def record_slot(self, slot: int, links: np.ndarray, last: Slot) -> None:
        """Record the true gains of `slot` and the result of the slot before it. Call it for each slot in order."""
        if slot == 1:
            self._slots.clear()  # A reset's slot holds no measurements.
        self._links.append(links)
        self._slots.append(last)
        self._measured.pop(slot - 2, None)
        self._slot, self.reported, pairs = slot, self._slots[0], last.pairs.copy()
        pairs[SINR_DB], cu_sinr_db = self.reported.sinr_db, self.reported.cu_sinr_db
        if self._error_db:
            pairs[SINR_DB] = _add_sinr_errors(self._pair_keys, slot, self._error_db, pairs[SINR_DB])
            cu_sinr_db = _add_sinr_errors(self._cu_keys, slot, self._error_db, cu_sinr_db)
        self.last = Slot(pairs, cu_sinr_db, last.totals, last.traffic, last.off_air, last.absent_cus)

    def measure_links(self, slot: int, count: int) -> np.ndarray:
        """Return at least the first `count` gains as measured before `slot`, which is the next slot or the last."""
        true_links = self._links[max(len(self._links) - 1 - (self._slot - slot) - self._delay, 0)]
        if self._error_db and (slot not in self._measured or self._measured[slot].shape[1] < count):
            table = _build_error_table(self._error_db)
            self._measured[slot] = _add_gain_errors(self._link_keys, slot, table, true_links, count)
        return self._measured.get(slot, true_links)
