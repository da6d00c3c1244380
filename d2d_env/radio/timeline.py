"""Sampling episodes' start times from a recording. Its time is counted in slots from its start."""

import numpy as np

from d2d_env.core.streams import Draws
from d2d_env.files.recordings import find_slot


class StartTimeSampler:
    """Draws start slots that leave room for a whole episode. If there is none, the episode starts at slot 0."""

    def __init__(self, span_s: float, slot_s: float, num_slots: int) -> None:
        self._slot_s, self._max_slot = slot_s, max(find_slot(span_s, slot_s) - num_slots, 0)
        self._range_starts, self._range_stops = np.zeros(1), np.array([self._max_slot + 1])  # The allowed slots.

    def restrict_to_overlap(self, start_s: np.ndarray, end_s: np.ndarray, min_count: int) -> None:
        """Allow only the slots inside at least `min_count` of these intervals or, if there is none, inside the most."""
        starts, stops = np.sort(-find_slot(-start_s, self._slot_s)), np.sort(find_slot(end_s, self._slot_s) + 1)
        edges = np.unique(np.concatenate([starts, stops, [0, self._max_slot + 1]]).clip(0, self._max_slot + 1))
        counts = starts.searchsorted(edges[:-1], "right") - stops.searchsorted(edges[:-1], "right")
        is_allowed = counts >= min(min_count, counts.max())
        self._range_starts, self._range_stops = edges[:-1][is_allowed], edges[1:][is_allowed]

    def draw_times_s(self, draws: Draws) -> np.ndarray:
        """Draw start times, shape (B,), uniformly over the allowed slots."""
        totals = (self._range_stops - self._range_starts).cumsum()
        rank = np.ceil(draws.uniform(1)[:, 0] * totals[-1])  # From 1.
        index = totals.searchsorted(rank)
        return (self._range_stops[index] - 1 - (totals[index] - rank)) * self._slot_s
