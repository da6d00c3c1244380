"""Mean gains from a file of matrices, which replace path loss, antennas and shadowing."""

from typing import TYPE_CHECKING

import numpy as np

from d2d_env.core.settings import SettingsError
from d2d_env.core.streams import Draws
from d2d_env.files.measured_gains import MeasuredGains
from d2d_env.files.recordings import TIME_TOLERANCE_S
from d2d_env.radio.gains import build_gain_matrix
from d2d_env.radio.links import expand_blocks
from d2d_env.radio.timeline import StartTimeSampler

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


def _map_links_to_entries(scenario: Scenario, gains: MeasuredGains) -> np.ndarray:
    """Return each link's index in a flattened snapshot. Entries that map to the same link must be equal."""
    matrices, shape = gains.matrices, gains.matrices.shape[1:]
    link_ids = expand_blocks(scenario, np.arange(1, scenario.num_links + 1), scenario.pair_cells)  # 0 is no link.
    flat, indices = matrices.reshape(len(matrices), -1), np.arange(matrices[0].size).reshape(shape)
    entries = np.full(scenario.num_links + 1, -1)
    for channel in range(scenario.num_channels):
        link = build_gain_matrix(scenario, link_ids, channel).astype(int)
        entry = indices[channel % len(indices)]
        if gains.serving_cells is not None:  # The columns are BSs, and transmitter j is the BS of user j.
            entry = entry[:, scenario.pair_cells]
        link, entry = link[link > 0], entry[link > 0]
        entries[link] = np.where(entries[link] < 0, entry, entries[link])
        is_repeat = entries[link] != entry
        pairs = np.array([entries[link][is_repeat], entry[is_repeat]])
        if (differs := ~np.isclose(flat[:, pairs[0]], flat[:, pairs[1]], rtol=1e-3, atol=0).all(axis=0)).any():
            first, second = np.transpose(np.unravel_index(pairs[:, differs.argmax()], shape)).tolist()
            hint = "set frequency_selective=True" if first[0] != second[0] else "the links of one BS share their gain"
            raise SettingsError(
                f"gains in {str(gains.path)!r}: [channel, receiver, transmitter] {first} and {second} differ; {hint}"
            )
    return entries[1:].clip(0)  # Unmapped links only pad a block, and are never read.


class Snapshots:
    """Each episode takes one snapshot or, from a time series, a window in which each holds until the next."""

    def __init__(self, scenario: Scenario, gains: MeasuredGains) -> None:
        self._gains, self._slot_s, self._entries = gains, scenario.slot_s, _map_links_to_entries(scenario, gains)
        span_s = gains.span_s
        self._start_times = None if span_s is None else StartTimeSampler(span_s, self._slot_s, scenario.max_cycles)

    def begin_episode(self, draws: Draws) -> np.ndarray:
        """Draw an episode for each env. Returns the gains of its first slot, shape (B, num_links)."""
        if self._start_times is None:
            return self._gather_links(np.ceil(draws.uniform(1)[:, 0] * len(self._gains.matrices)).astype(int) - 1)
        self._start_s = self._start_times.draw_times_s(draws)
        return self.get_gains(0)

    def get_gains(self, slot: int) -> np.ndarray:
        """Return a time series' gains in `slot`, shape (B, num_links)."""
        now_s = self._start_s + (slot * self._slot_s + TIME_TOLERANCE_S)
        return self._gather_links(self._gains.arrays["time_s"].searchsorted(now_s) - 1)

    def _gather_links(self, snapshots: np.ndarray) -> np.ndarray:
        matrices = self._gains.matrices
        return matrices.reshape(len(matrices), -1)[snapshots].take(self._entries, axis=1)
