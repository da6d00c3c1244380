"""Poisson counts in constant time at any mean: Walker's alias method, on the bits of an SFC64 generator.

No normal approximation is made. The table leaves out only tails whose mass is below 1e-20, which 64 random bits cannot
resolve.
"""

import math

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from d2d_env.core.jit import kernel

Floats = NDArray[np.float64]
Words = NDArray[np.uint64]


class PoissonSource:
    """An endless stream of independent Poisson counts."""

    def __init__(self, mean: float, rng: np.random.Generator) -> None:
        self._state = rng.integers(2**64, size=4, dtype=np.uint64)
        self._thresholds, self._counts, self._shift = build_alias_table(mean)

    def draw_counts(self, out: Floats) -> None:
        """Write the next `len(out)` counts."""
        _fill_counts(self._state, self._thresholds, self._counts, self._shift, out)


@kernel
def build_alias_table(mean: float) -> tuple[Words, Floats, int]:
    """Return `thresholds`, `counts` and `shift`.

    A random word w selects column c = w >> shift, and gives counts[2c] if w < thresholds[c], else counts[2c + 1].
    """
    half_width = 10 * math.sqrt(mean) + 20
    first = max(0, int(mean - half_width))
    bits = math.ceil(math.log2(mean + half_width - first))
    size, shift = 1 << bits, 64 - bits

    # Outwards from the mode by ratios, which neither overflows nor cancels at a large mean.
    mass = np.ones(size)
    mode = int(mean) - first
    for i in range(mode + 1, size):
        mass[i] = mass[i - 1] * mean / (first + i)
    for i in range(mode - 1, -1, -1):
        mass[i] = mass[i + 1] * (first + i + 1) / mean
    mass *= size / mass.sum()

    thresholds = np.zeros(size, np.uint64)
    counts = np.empty(2 * size)
    for i in range(size):
        counts[2 * i] = counts[2 * i + 1] = first + i
    underfull = [i for i in range(size) if mass[i] < 1]
    overfull = [i for i in range(size) if mass[i] >= 1]
    while underfull and overfull:
        column, donor = underfull.pop(), overfull[-1]
        thresholds[column] = (uint64(column) << uint64(shift)) + uint64(mass[column] * 2.0**shift)
        counts[2 * column + 1] = first + donor
        mass[donor] -= 1 - mass[column]
        if mass[donor] < 1:
            underfull.append(overfull.pop())
    return thresholds, counts, shift


@kernel
def _fill_counts(state: Words, thresholds: Words, counts: Floats, shift: int, out: Floats) -> None:
    # The generator is inlined, and identical to NumPy's SFC64: a call per word would cost more than the neuron.
    a, b, c, counter = state[0], state[1], state[2], state[3]
    for i in range(len(out)):
        word = a + b + counter
        counter += uint64(1)
        a = b ^ (b >> uint64(11))
        b = c + (c << uint64(3))
        c = ((c << uint64(24)) | (c >> uint64(40))) + word
        column = word >> uint64(shift & 63)
        out[i] = counts[uint64(2) * column + uint64(word >= thresholds[column])]
    state[0], state[1], state[2], state[3] = a, b, c, counter
