"""The path loss of every path, from the positions of its two ends.

Moving nodes need it in every slot, where evaluating a formula would dominate the step time. So it is interpolated
linearly in a table. A finer table covers the entries where that is inaccurate, such as at a breakpoint.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import float32, int32, uint32, uint64

from d2d_env.core.fastmath import derive_child_keys, draw_uniforms
from d2d_env.core.jit import kernel, simd_kernel
from d2d_env.radio.links import Paths
from d2d_env.radio.propagation import BuiltInPathLoss, Link, PathLoss

# A squared distance in m², as a float32, is its own index. Its exponent and the next 8 bits choose the entry, so
# entries are 0.2% apart in distance. The other 15 bits say how far beyond the entry it is.
_LOW_BITS, _FINE_BITS = 15, 11
_FIRST, _LAST = (int(float32(limit_m**2).view(int32)) >> _LOW_BITS for limit_m in (2**-8, 2**24))  # 4 mm to 17,000 km
_ENTRIES = _LAST - _FIRST + 1
_CHUNK_ENTRIES = 2048  # A formula's temporary arrays would otherwise take more memory than a large cell.
_TOLERANCE_DB = 5e-5  # A few roundings of a float32 loss. A slope of 40 dB a decade is off by a third of this.
_STREAMS: dict[Link, int] = {"bs": 1, "d2d": 2}  # Of the shadowing's seed, so that a saved topology keeps its draws.


class _Tables(NamedTuple):
    """The concatenated tables of several functions of the distance."""

    coarse: np.ndarray  # For each entry in turn, its value and the rise to the next; or NaN, and a row of `fine`
    fine: np.ndarray  # (rows, 2**_FINE_BITS) values across one entry


def _build_tables(functions: list[Callable[[np.ndarray], np.ndarray]]) -> _Tables:
    def sample_distances_m(entries: np.ndarray, bits: int, offset: float = 0) -> np.ndarray:
        """Return distances (entries, 2**bits) that span each entry."""
        offsets = (np.arange(2**bits) + offset) * 2 ** (_LOW_BITS - bits)
        return np.sqrt(((entries[:, None] << _LOW_BITS) + offsets).astype(int32).view(float32), dtype=float)

    coarse = []
    fine: list[np.ndarray] = []
    for function, first in product(functions, range(_FIRST, _LAST + 1, _CHUNK_ENTRIES)):
        entries = np.arange(first, min(first + _CHUNK_ENTRIES, _LAST + 1) + 1)
        quarters = function(sample_distances_m(entries, 2))
        table = np.column_stack([quarters[:-1, 0], np.diff(quarters[:, 0])])
        inaccurate = abs(table @ [np.ones(4), np.arange(4) / 4] - quarters[:-1]).max(axis=1) > _TOLERANCE_DB
        table[inaccurate, 0], table[inaccurate, 1] = np.nan, sum(map(len, fine)) + np.arange(inaccurate.sum())
        coarse.append(table.astype(float32))
        fine.append(function(sample_distances_m(entries[:-1][inaccurate], _FINE_BITS, 0.5)))
    return _Tables(np.concatenate(coarse, None, dtype=float32), np.concatenate(fine, dtype=float32))


@simd_kernel
def _look_up_losses(
    nodes_m: np.ndarray,
    runs: np.ndarray,
    first_entry: np.ndarray,
    coarse: np.ndarray,
    fine: np.ndarray,
    min_distance_m: float,
    draws: np.ndarray,
) -> np.ndarray:
    """Return the losses (B, P). With `draws`, each path has three consecutive tables: its model's components."""
    count = len(first_entry)
    out, squares = np.empty((len(nodes_m), count), float32), np.empty(count, float32)
    bits, entries, x, y = squares.view(int32), np.empty(count, int32), nodes_m[0].real.copy(), nodes_m[0].imag.copy()
    gathered = np.empty(2 * count, float32)
    table_words, gathered_words = coarse.view(uint64), gathered.view(uint64)
    min_bits = max(float32(min_distance_m**2).view(int32), int32(_FIRST << _LOW_BITS))
    max_bits = int32(_LAST << _LOW_BITS)
    for b in range(len(nodes_m)):
        for node in range(len(x)):
            x[node], y[node] = nodes_m[b, node].real, nodes_m[b, node].imag
        for run in range(len(runs)):
            path, length, source, target = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            to_x, to_y = x[target], y[target]
            for n in range(length):
                squares[path + n] = (x[source + n] - to_x) ** 2 + (y[source + n] - to_y) ** 2
        for n in range(count):
            clipped = min(max(bits[n], min_bits), max_bits)
            entries[n], bits[n] = first_entry[n] + (clipped >> _LOW_BITS) - _FIRST, clipped & (2**_LOW_BITS - 1)
        for phase in range(2 if draws.size else 1):
            for n in range(count if phase else 0):  # Phase 0 looked up the LOS probability.
                entries[n] += _ENTRIES * (1 + (draws[b, n] > out[b, n]))
            for n in range(count):  # This cannot vectorise, so it only copies.
                gathered_words[n] = table_words[uint32(entries[n])]
            needs_fine = False
            for n in range(count):
                out[b, n] = gathered[2 * n] + gathered[2 * n + 1] * (float32(bits[n]) * float32(2.0**-_LOW_BITS))
                needs_fine |= np.isnan(out[b, n])
            for n in range(count if needs_fine else 0):
                if np.isnan(out[b, n]):
                    out[b, n] = fine[int(gathered[2 * n + 1]), bits[n] >> (_LOW_BITS - _FINE_BITS)]
    return out


@kernel
def _compute_distances_m(
    nodes_m: np.ndarray, source: np.ndarray, target: np.ndarray, min_distance_m: float
) -> np.ndarray:
    out = np.empty((len(nodes_m), len(source)))
    for b in range(len(nodes_m)):
        for n in range(len(source)):
            span_m = nodes_m[b, uint64(source[n])] - nodes_m[b, uint64(target[n])]
            out[b, n] = max(math.sqrt(span_m.real**2 + span_m.imag**2), min_distance_m)
    return out


class Losses:
    """`models` has one model for each kind of path that the network has. Losses are (B, P) float32, in dB."""

    def __init__(self, models: dict[Link, PathLoss], paths: Paths, at_bs: np.ndarray, min_distance_m: float) -> None:
        self._models, self._runs, self._min_distance_m = models, paths.runs, float(min_distance_m)
        self._model_index, self._ends = np.zeros(len(at_bs), int32), {}  # By path; (sources, targets) by model.
        for index, link in enumerate(models):
            mask = at_bs if link == "bs" else ~at_bs
            self._model_index[mask], self._ends[link] = index, (paths.source[mask], paths.target[mask])
        self._order = self._model_index.argsort(kind="stable").argsort()  # From model order to path order.
        # A user's function may depend on more than the distance, so it gets no table.
        self._built_in = [model for model in models.values() if isinstance(model, BuiltInPathLoss)]
        self._tables: _Tables | None = None

    def begin_episode(self, nodes_m: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Return the losses of an episode's first slot. `seeds` determines which paths have a line of sight."""
        self._seeds, self._draws = seeds, np.empty((0, 0), float32)
        if any(model.los_probability for model in self._built_in):
            self._draws = self._merge_by_path([self._sample_los(link) for link in self._models])
        return self._evaluate_formulas(nodes_m)

    def update_losses(self, nodes_m: np.ndarray) -> np.ndarray:
        """Return the losses of a later slot. A table is within 0.0001 dB of its formula."""
        if len(self._built_in) < len(self._models):
            return self._evaluate_formulas(nodes_m)
        if self._tables is None:
            by_model = [model.get_components() if self._draws.size else [model] for model in self._built_in]
            functions = [function for components in by_model for function in components]
            self._tables = _build_tables(functions)
            self._first_entry = self._model_index * int32(_ENTRIES * len(functions) // len(self._built_in))
        return _look_up_losses(nodes_m, self._runs, self._first_entry, *self._tables, self._min_distance_m, self._draws)

    def _sample_los(self, link: Link) -> np.ndarray:
        return draw_uniforms(derive_child_keys(self._seeds, _STREAMS[link]), len(self._ends[link][0]))

    def _evaluate_formulas(self, nodes_m: np.ndarray) -> np.ndarray:
        losses_db = []
        for link, model in self._models.items():
            distance_m = _compute_distances_m(nodes_m, *self._ends[link], self._min_distance_m)
            loss_db = np.asarray(model(distance_m, partial(self._sample_los, link)), float)
            if loss_db.shape != distance_m.shape or not 0 <= loss_db.min() <= loss_db.max() < math.inf:
                raise ValueError(f"{link}_pathloss must return one finite, non-negative loss in dB for each distance")
            losses_db.append(loss_db)
        return self._merge_by_path(losses_db)

    def _merge_by_path(self, by_model: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(by_model, axis=1, dtype=float32).take(self._order, axis=1)
