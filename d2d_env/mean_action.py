"""The mean action of each agent's neighbours (equation 18), on arrays."""

import numpy as np
from numpy import float32, uint64

from d2d_env.core.jit import kernel
from d2d_env.core.settings import SettingsError, is_count

ABSENT = -1
"""The flat action of an agent that did not act. It is excluded from every mean."""

MAX_VALUES = 250_000_000
"""Mean-action values in one step, over all agents and cells: 1 GB. It also bounds the lists of nearest neighbours."""

_ALL_AGENTS = np.empty((0, 0, 0), np.int64)


@kernel
def _write_means(actions: np.ndarray, sizes: np.ndarray, neighbors: np.ndarray, out: np.ndarray) -> None:
    num_agents, width = actions.shape[1], sizes.sum()
    start = out.shape[2] - width
    counts = np.empty(width, float32)
    bins = np.empty((num_agents, len(sizes)), np.int64)  # The columns where each agent's one-hot action is 1.
    for b in range(len(actions)):
        counts[:] = 0
        num_present = 0
        for j in range(num_agents):
            rest, end = actions[b, j], width
            if rest != ABSENT:
                num_present += 1
                for d in range(len(sizes) - 1, -1, -1):
                    end -= sizes[d]
                    rest, digit = divmod(rest, sizes[d])
                    bins[j, d] = end + digit
                    counts[end + digit] += 1
        for j in range(num_agents):
            if neighbors.size:
                counts[:] = 0
                num_present = 0
                for n in range(neighbors.shape[2]):
                    k = neighbors[b, j, n]
                    if actions[b, k] != ABSENT:
                        num_present += 1
                        for d in range(len(sizes)):
                            counts[bins[k, d]] += 1
            counts_itself = neighbors.size == 0 and actions[b, j] != ABSENT
            num_others = float32(max(num_present - counts_itself, 1))
            for n in range(width):
                out[b, j, uint64(start + n)] = counts[n] / num_others
            if counts_itself:
                for d in range(len(sizes)):
                    out[b, j, start + bins[j, d]] = (counts[bins[j, d]] - float32(1)) / num_others


@kernel
def _find_nearest(points: np.ndarray, count: int) -> np.ndarray:
    num_agents = points.shape[1]
    out = np.zeros((len(points), num_agents, count), np.int64)
    best = np.empty(count)
    for b in range(len(points)):
        for j in range(num_agents):
            num_found = 0
            for k in range(num_agents):
                squared = 0.0
                for axis in range(points.shape[2]):
                    squared += (points[b, j, axis] - points[b, k, axis]) ** 2
                if k != j and (num_found < count or squared < best[-1]):
                    num_found = min(num_found + 1, count)
                    index = num_found - 1
                    while index > 0 and best[index - 1] > squared:
                        best[index], out[b, j, index] = best[index - 1], out[b, j, index - 1]
                        index -= 1
                    best[index], out[b, j, index] = squared, k
    return out


class MeanAction:
    """Averages one-hot actions over neighbours, the agent itself excluded.

    A flat action is read as digits whose ranges are `sizes`, and each digit gets its own histogram. One size gives the
    joint form.
    """

    def __init__(self, sizes: tuple[int, ...], num_neighbors: int | None, num_agents: int, num_envs: int = 1) -> None:
        if num_neighbors is not None and not is_count(num_neighbors):
            raise SettingsError(f"num_neighbors must be a positive integer or None, not {num_neighbors!r}")
        self.width = sum(sizes)
        self.is_joint = len(sizes) == 1
        self._num_neighbors = 0 if num_neighbors is None or num_neighbors >= num_agents - 1 else int(num_neighbors)
        for quantity, per_agent in ("mean-action values", self.width), ("neighbours", self._num_neighbors):
            if (total := per_agent * num_agents * num_envs) > MAX_VALUES:
                raise SettingsError(f"one step would have {total:,} {quantity}; the limit is {MAX_VALUES:,}")
        self._sizes = np.array(sizes, np.int64)
        self._neighbors = _ALL_AGENTS
        self.needs_positions = self._num_neighbors > 0

    def update_neighbors(self, points: np.ndarray) -> None:
        """Choose each agent's nearest neighbours from coordinates (B, J, axes). Ties go to the lower index."""
        self._neighbors = _find_nearest(np.ascontiguousarray(points, np.float64), self._num_neighbors)

    def write_means(self, actions: np.ndarray, out: np.ndarray) -> None:
        """Fill the last `width` columns of out (B, J, size) from flat int64 actions (B, J)."""
        _write_means(actions, self._sizes, self._neighbors, out)
