"""Operation counts and their energy. docs/energy.md states the counting rules."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

ACCUMULATE_PJ, MULTIPLY_ACCUMULATE_PJ = 0.9, 4.6
"""Horowitz (ISSCC 2014), 45 nm, 32-bit floats: an addition, and an addition with a multiplication of 3.7 pJ."""


class Operations(NamedTuple):
    """Mean operation counts. A comparison counts as an accumulate."""

    accumulates: float = 0.0
    multiply_accumulates: float = 0.0

    @property
    def pj(self) -> float:
        """The energy in picojoules, without memory traffic."""
        return self.accumulates * ACCUMULATE_PJ + self.multiply_accumulates * MULTIPLY_ACCUMULATE_PJ


class OperationCount(NamedTuple):
    """The operations of one pass, as a mean over groups and passes."""

    parts: dict[str, Operations]
    firing_rates: dict[str, float]
    """By layer: spikes per neuron and time step, or the fraction of non-zero activations."""


def compute_hidden_rates(activations: Iterable[Tensor]) -> dict[str, float]:
    """Return the fraction of non-zero values of each hidden layer, by the layer's name."""
    return {f"hidden {number}": compute_nonzero_fraction(values) for number, values in enumerate(activations, 1)}


def compute_nonzero_fraction(values: Tensor) -> float:
    """Return the fraction of `values` that are not zero."""
    return int(values.count_nonzero()) / values.numel()


def count_effective_operations(values: Tensor, fan_out: Tensor) -> float:
    """Count NeuroBench's effective operations per pass: pairs of a non-zero value and a non-zero weight.

    `values` is (..., G, N, passes), and `fan_out` (G, N) the number of non-zero weights that each value multiplies.
    """
    return int((values.count_nonzero(dim=-1) * fan_out).sum()) / (len(fan_out) * values.shape[-1])
