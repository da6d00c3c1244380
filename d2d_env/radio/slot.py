"""The outcome of one slot."""

from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

SINR_FLOOR_DB = -30.0
"""The lowest reported SINR. It is also reported for a collision, for silence, and before the first slot."""

ABSENT_CU_SINR_DB = 300.0
"""Reported for a CU that is off air. It meets any minimum, and saturates an observation even with a CSI error."""

CHANNEL, REQUESTED_POWER, SUCCESS, COLLISION, SINR_DB, RATE, CONTRIBUTION = range(7)  # Rows of Slot.pairs.
GAIN, CU_RATE = range(2)  # Rows of Slot.totals.


class TrafficOutcome(NamedTuple):
    """The pairs' traffic in one slot. Each field is (B, J), and the first four are also infos."""

    arrived_bits: np.ndarray  # Before the slot
    delivered_bits: np.ndarray
    dropped_bits: np.ndarray  # By a full buffer or a deadline
    queue_bits: np.ndarray  # The queue length after the slot
    backlog_bits: np.ndarray  # The queue length before the slot, arrivals included
    age: np.ndarray  # `Queues.age` before the slot

    def get_infos(self) -> dict[str, np.ndarray]:
        """Get the fields that agents receive as infos."""
        return dict(zip(self._fields[:4], self, strict=False))


@dataclass(slots=True, eq=False)
class Slot:
    """The outcome of one slot in B envs. Rates are spectral efficiencies in bit/s/Hz.

    Attributes:
        pairs: Shape (7, B, J), the storage of the per-pair properties.
        cu_sinr_db: Shape (B, K·I), each CU's SINR, or `ABSENT_CU_SINR_DB` where `cu_present` is false.
        totals: Shape (2, B), the storage of `gain` and `cu_rate`.
        traffic: A `TrafficOutcome`, or None without traffic.
        off_air: The inverse of `can_transmit`, or None if pairs can always transmit.
        absent_cus: The inverse of `cu_present`, or None if CUs are always present.
    """

    pairs: np.ndarray
    cu_sinr_db: np.ndarray
    totals: np.ndarray
    traffic: Any = None
    off_air: np.ndarray | None = None
    absent_cus: np.ndarray | None = None

    @classmethod
    def create_initial(cls, scenario: Scenario, num_envs: int) -> Slot:
        """Create the slot that a reset reports: channel −1, and every SINR at `SINR_FLOOR_DB`."""
        pairs, cu_sinr_db, totals = map(np.zeros, cls.get_shapes(scenario, num_envs))
        pairs[CHANNEL], pairs[SINR_DB], cu_sinr_db[:] = -1, SINR_FLOOR_DB, SINR_FLOOR_DB
        return cls(pairs, cu_sinr_db, totals)

    @staticmethod
    def get_shapes(scenario: Scenario, num_envs: int) -> tuple[tuple[int, ...], ...]:
        """Get the shapes of `pairs`, `cu_sinr_db` and `totals`."""
        cus = scenario.cus_per_channel * scenario.num_channels
        return (CONTRIBUTION + 1, num_envs, scenario.num_pairs), (num_envs, cus), (CU_RATE + 1, num_envs)

    def copy(self) -> Slot:
        """Copy the slot and all its arrays."""
        traffic = self.traffic and TrafficOutcome(*np.array(self.traffic))
        masks = deepcopy(self.off_air), deepcopy(self.absent_cus)
        return Slot(self.pairs.copy(), self.cu_sinr_db.copy(), self.totals.copy(), traffic, *masks)

    @property
    def channel(self) -> np.ndarray:
        """(B, J) each pair's channel: I if it was silent or off air, and −1 before the first slot."""
        return self.pairs[CHANNEL].astype(np.int64)

    @property
    def power(self) -> np.ndarray:
        """(B, J) the radiated power, as a fraction of the maximum. It is 0 for silence and for a collision."""
        return self.pairs[REQUESTED_POWER] * (1 - self.pairs[COLLISION])

    @property
    def requested_power(self) -> np.ndarray:
        """(B, J) the power of each pair's action before the access rule, as a fraction of the maximum."""
        return self.pairs[REQUESTED_POWER]

    @property
    def can_transmit(self) -> np.ndarray:
        """(B, J) whether the pair was present and had data to send."""
        return np.ones(self.pairs.shape[1:], bool) if self.off_air is None else ~self.off_air

    @property
    def cu_present(self) -> np.ndarray:
        """(B, K·I) whether the CU was on air."""
        return np.ones(self.cu_sinr_db.shape, bool) if self.absent_cus is None else ~self.absent_cus

    @property
    def success(self) -> np.ndarray:
        """(B, J) whether the pair and its own cell's CU, if present, reached their minimum SINRs."""
        return self.pairs[SUCCESS] > 0

    @property
    def collision(self) -> np.ndarray:
        """(B, J) whether the access rule blocked the pair. Never true under co-channel sharing."""
        return self.pairs[COLLISION] > 0

    @property
    def sinr_db(self) -> np.ndarray:
        """(B, J) each pair's SINR."""
        return self.pairs[SINR_DB]

    @property
    def rate(self) -> np.ndarray:
        """(B, J) each pair's rate: 0 unless it succeeded, and at most the rate that empties its queue."""
        return self.pairs[RATE]

    @property
    def contribution(self) -> np.ndarray:
        """(B, J) each pair's marginal contribution to `gain`: its rate minus its externality."""
        return self.pairs[CONTRIBUTION]

    @property
    def gain(self) -> np.ndarray:
        """(B,) the objective: the sum rate of all CUs and pairs, minus that of the CUs without any pair."""
        return self.totals[GAIN]

    @property
    def cu_rate(self) -> np.ndarray:
        """(B,) the sum rate of the CUs."""
        return self.totals[CU_RATE]
