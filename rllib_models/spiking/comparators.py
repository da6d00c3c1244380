"""Thermometer coding by comparators. A bit changes only when its input crosses a threshold: slow inputs are cheap."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rllib_models.spiking.operations import OperationCount, Operations

INPUT_RANGE = 1.5
"""The thresholds divide [−INPUT_RANGE, INPUT_RANGE] into equal bins."""

THRESHOLD_OFFSET = 1e-3
"""Lowers every threshold. Features often equal a round value exactly, where rounding error would decide the bit."""


class ComparatorLayer(nn.Module):
    """Maps inputs (F, ...) to currents (..., neurons), with C comparators per input and a weight vector for each.

    A bit has the value ±½, which decorrelates the gradients of the weights from that of the bias.
    """

    def __init__(self, num_features: int, num_neurons: int, num_comparators: int) -> None:
        super().__init__()
        self.num_comparators = num_comparators
        # Each neuron starts as a linear function of the inputs, plus noise.
        slopes = torch.empty(num_features, 1, num_neurons).uniform_(-1, 1)
        slopes = slopes + 0.3 * torch.randn(num_features, num_comparators, num_neurons)
        self.weight = nn.Parameter(slopes * 1.5 / num_features**0.5)
        self.bias = nn.Parameter(torch.zeros(num_neurons))

    @property
    def synapses(self) -> Tensor:
        """(F, C, neurons) the current that a bit adds when set. The scale makes Adam's steps independent of C."""
        return self.weight * (2 * INPUT_RANGE / self.num_comparators)

    @property
    def resting_current(self) -> Tensor:
        """(neurons,) the current when no bit is set."""
        return self.bias - self.synapses.sum(dim=(0, 1)) / 2

    @property
    def thresholds(self) -> Tensor:
        """(C,) a bit is set when its input is at least its threshold."""
        edges = torch.linspace(-INPUT_RANGE, INPUT_RANGE, self.num_comparators + 2, device=self.bias.device)
        return edges[1:-1] - THRESHOLD_OFFSET

    def compute_bins(self, x: Tensor) -> Tensor:
        """Return the number of set bits of each input."""
        scale = (self.num_comparators + 1) / (2 * INPUT_RANGE)
        return ((x + (INPUT_RANGE + THRESHOLD_OFFSET)) * scale).floor().clamp(0, self.num_comparators)

    def compute_bits(self, x: Tensor) -> Tensor:
        """Return the bits (..., F·C) as 0 and 1."""
        is_set = self.compute_bins(x).movedim(0, -1)[..., None] > torch.arange(self.num_comparators, device=x.device)
        return is_set.flatten(-2).to(x.dtype)

    def build_lookup_table(self) -> Tensor:
        """Return (F, C + 1, neurons), such that the current is the sum over inputs of the row of the input's bin."""
        return pad(self.synapses.cumsum(dim=1), (0, 0, 1, 0)) + self.resting_current / len(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.compute_bits(x) @ self.synapses.flatten(0, 1) + self.resting_current

    @torch.no_grad()
    def count_operations(self, x: Tensor, mask: Tensor) -> OperationCount:
        """Count the operations on inputs (F, S, A, I) of consecutive slots. A 0 in `mask` (S, A) clears all bits.

        An input is compared with the two thresholds around its previous value, and one more for each that it crosses.
        """
        bits = self.compute_bits(x)
        changes = (bits - bits.roll(1, dims=0) * mask[..., None, None]).abs().flatten(0, 2).mean(dim=0)
        comparisons = min(2, self.num_comparators) * len(x) + float(changes.sum()) * (self.num_comparators > 2)
        additions = float(changes @ self.synapses.flatten(0, 1).count_nonzero(dim=1).float())
        parts = {"encoder": Operations(accumulates=comparisons), "synapses": Operations(accumulates=additions)}
        return OperationCount(parts, {"encoder": float(changes.mean())})
