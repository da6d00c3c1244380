"""The simulator: a batch of networks, stepped slot by slot. Both environments are adapters over it."""

import copy
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from d2d_env.core.fastmath import derive_child_keys
from d2d_env.core.streams import derive_keys
from d2d_env.radio.access import build_rule
from d2d_env.radio.budget import compute_budget_constants
from d2d_env.radio.constants import Constants, pack_constants
from d2d_env.radio.fading import Fading
from d2d_env.radio.gains import Gains, build_gain_matrix, squeeze_blocks
from d2d_env.radio.links import compute_link_constants, expand_blocks
from d2d_env.radio.measurement import Measurements
from d2d_env.radio.ordering import Blocks
from d2d_env.radio.queues import Queues
from d2d_env.radio.sinr import simulate_links
from d2d_env.radio.slot import Slot, TrafficOutcome
from d2d_env.radio.topology import Topology
from d2d_env.radio.traffic import Arrivals

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

Seed = int | Sequence[int] | None

_TOPOLOGY, _FADING, _NEXT_EPISODE, _ARRIVALS, _ERRORS = range(5)  # An episode's random streams.


class Radio:
    """B independent networks with one scenario and one clock. The gains never depend on the pairs' actions.

    A user's observation or access function receives this object, and must not reset or step it.

    Attributes:
        scenario: The settings.
        num_envs: B.
        last: The result of the last slot.
        queues: With traffic, the queues: `bits` is each pair's backlog and `age` its `queue_age`, both (B, J).
    """

    links: np.ndarray  # (B, num_links) float32: the gains of the next slot
    last_links: np.ndarray  # The gains of the last slot. After a reset they equal `links`.
    last: Slot
    reported: Slot  # The slot of `last_links`. It can be older than `last` only in `measured`.
    queues: Queues
    off_air: np.ndarray | None = None  # (B, J) the pairs that cannot transmit in the next slot: absent, or empty

    def __init__(self, scenario: Scenario, num_envs: int) -> None:
        self.scenario, self.num_envs = scenario, num_envs
        constants: dict[str, Any] = compute_link_constants(scenario) | compute_budget_constants(scenario)
        self.constants = pack_constants(Constants(**constants))
        self.raw_constants, self.level_weights = self.constants.view(np.uint8), scenario.level_weights
        self.topology = Topology(scenario)
        self.pair_cells = self.topology.pair_cells
        self._fading, self._access = Fading(scenario, self.topology), build_rule(scenario.access)
        self._arrivals = scenario.traffic and Arrivals(scenario, scenario.traffic)
        self._measurements: Measurements | None = None
        self._blocked = np.empty((num_envs, scenario.num_pairs), bool)
        self.num_channels, self._mean_gains_vary = scenario.num_channels, scenario.mean_gains_vary
        self._slot_shapes = Slot.get_shapes(scenario, num_envs)
        self.slot_number = -1  # Slots completed in this episode; −1 before the first reset.
        self._is_seeded = False

    def __getstate__(self) -> dict[str, Any]:
        # Vector wrappers clone an env and may reset the clones without a seed. Each clone must get its own stream.
        return {**vars(self), "_is_seeded": False}

    def reset(self, seed: Seed = None) -> None:
        """Begin an episode. One seed gives B independent networks; B seeds give what each would give alone."""
        if isinstance(seed, Sequence | np.ndarray) and np.ndim(seed) > 0:
            if len(seed) != self.num_envs:
                raise ValueError(f"got {len(seed)} seeds for {self.num_envs} envs")
            self._episode_keys = np.concatenate([derive_keys(env_seed, 1) for env_seed in seed])
        elif seed is not None or not self._is_seeded:
            self._episode_keys = derive_keys(seed, self.num_envs)
        self._is_seeded = True
        self.begin_next_episode()

    def begin_next_episode(self) -> None:
        """Begin the next episode of the current random streams."""
        keys = self._episode_keys
        self.topology.begin_episode(derive_child_keys(keys, _TOPOLOGY))
        self._fading.begin_episode(derive_child_keys(keys, _FADING))
        self._episode_keys = derive_child_keys(keys, _NEXT_EPISODE)
        self.links = self.last_links = self._fading.compute_gains(0)
        self.last, self.slot_number = Slot.create_initial(self.scenario, self.num_envs), 0
        if self._arrivals and self.scenario.traffic:
            self._arrivals.begin_episode(derive_child_keys(keys, _ARRIVALS))
            self.queues = Queues(self.scenario, self.scenario.traffic, self.num_envs)
            self.last.traffic = TrafficOutcome(*np.zeros((len(TrafficOutcome._fields), *self._blocked.shape)))
        if self.scenario.csi_error_db or self.scenario.csi_delay_slots:
            self._measurements = Measurements(self.scenario, derive_child_keys(keys, _ERRORS))
        self._prepare_slot()

    def step(self, channel: np.ndarray, level: np.ndarray) -> Slot:
        """Simulate one slot, then advance the gains. Takes valid int64 indices (B, J); channel I is silence."""
        if self.off_air is not None:
            channel = np.where(self.off_air, self.num_channels, channel)
        self._access(channel, level, self, self._blocked)
        self.last = self._compute_slot(self.links, channel, level, self._blocked, self.topology.absent_cus)
        self.last.off_air = self.off_air
        if self._arrivals:
            self.queues.serve_packets(self.slot_number, self.last)
        self.slot_number += 1
        if self._mean_gains_vary:
            self._fading.speed_changed_envs = self.topology.move_nodes(self.slot_number)
        self.last_links, self.links = self.links, self._fading.compute_gains(self.slot_number)
        self._prepare_slot()
        return self.last

    def _prepare_slot(self) -> None:
        """Admit the next slot's packets and record its measurements. `links` must already be that slot's."""
        self.reported = self.last
        self.off_air = absent = self.topology.absent_pairs
        if self._arrivals:
            packets = self._arrivals.sample_packets(self.slot_number)
            self.queues.admit_packets(self.slot_number, packets if absent is None else packets * ~absent)
            self.off_air = self.queues.bits == 0 if absent is None else absent | (self.queues.bits == 0)
        if self._measurements:
            self._measurements.record_slot(self.slot_number, self.links, self.last)

    @property
    def measured(self) -> Radio:
        """A read-only view with the measured gains and SINRs. Without CSI error or delay, it is this object."""
        if (measurements := self._measurements) is None:
            return self
        view, slot, count = copy.copy(self), self.slot_number, self.links.shape[1]
        view.links = measurements.measure_links(slot, count)
        view.last_links = measurements.measure_links(max(slot - 1, 0), count)
        view.last, view.reported = measurements.last, measurements.reported
        return view

    def get_local_measurements(self) -> tuple[np.ndarray, Slot]:
        """Return the `links` and `last` of `measured`. `links` may omit its last block, the gains between pairs."""
        if (measurements := self._measurements) is None:
            return self.links, self.last
        count = self.links.shape[1] if self.scenario.downlink else int(self.constants["cross"][0])
        return measurements.measure_links(self.slot_number, count), measurements.last

    def simulate_slot(self, channel: np.ndarray, level: np.ndarray, which: slice = slice(None)) -> Slot:
        """Simulate the next slot in the envs `which` with no pair blocked, without changing any state."""
        if not self.scenario.pairs_interfere:
            raise ValueError("this needs the gains between pairs, and access='collision' has none")
        channel, level = (np.ascontiguousarray(values, np.int64) for values in (channel, level))
        links = np.ascontiguousarray(self.links[which])
        shape = len(links), self.scenario.num_pairs
        if not channel.shape == level.shape == shape:
            raise ValueError(f"channel and level must have shape {shape}, not {channel.shape} and {level.shape}")
        absent_cus = None if self.topology.absent_cus is None else self.topology.absent_cus[which].copy()
        return self._compute_slot(links, channel, level, np.zeros(channel.shape, bool), absent_cus)

    def get_blocks(self, which: slice = slice(None), delayed: bool = False) -> Blocks[np.ndarray]:
        """Return a copy of the next slot's gains (if `delayed`, the last slot's), with all axes in any scenario."""
        self.require_reset("asking for gains")
        return expand_blocks(self.scenario, (self.last_links if delayed else self.links)[which], self.pair_cells)

    def gains(self) -> Gains:
        """Return a copy of the next slot's linear gains, each with a leading axis of B."""
        return squeeze_blocks(self.scenario, self.get_blocks())

    def gain_matrix(self, channel: int) -> np.ndarray:
        """Return the next slot's linear gains on one channel.

        Args:
            channel: The channel index, from 0 to I − 1.

        Returns:
            Shape (B, J + K, J + K) as [receiver, transmitter]: the pairs, then the channel's CUs and their BSs.
        """
        if not isinstance(channel, Integral) or not 0 <= channel < self.num_channels:
            raise ValueError(f"channel must be an integer from 0 to {self.num_channels - 1}, not {channel!r}")
        return build_gain_matrix(self.scenario, self.get_blocks(), channel)

    def require_reset(self, call: str) -> None:
        """Raise a `RuntimeError` that names `call` if there has been no reset."""
        if self.slot_number < 0:
            raise RuntimeError(f"call reset() before {call}")

    def _compute_slot(
        self, links: np.ndarray, channel: np.ndarray, level: np.ndarray, blocked: np.ndarray, absent_cus: Any
    ) -> Slot:
        shapes = self._slot_shapes if len(links) == self.num_envs else Slot.get_shapes(self.scenario, len(links))
        pairs, cu_sinr_db, totals = np.empty(shapes[0]), np.empty(shapes[1]), np.empty(shapes[2])
        constants, weights, cells = self.raw_constants, self.level_weights, self.pair_cells
        simulate_links(constants, weights, cells, links, channel, level, blocked, pairs, cu_sinr_db, totals, absent_cus)
        return Slot(pairs, cu_sinr_db, totals, None, None, absent_cus)
