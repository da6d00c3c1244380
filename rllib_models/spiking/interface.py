"""The interface of every actor network, and the linear layer that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rllib_models.spiking.operations import OperationCount, count_effective_operations


class LIFLayer(NamedTuple):
    """An affine map into current-based LIF neurons. The decays are per neuron and time step."""

    weight: Tensor  # (neurons, inputs)
    bias: Tensor  # (neurons,)
    current_decay: Tensor  # (neurons,)
    voltage_decay: Tensor  # (neurons,)
    threshold: float


class Network(nn.Module):
    """Maps (features, state, mask) to (outputs, state).

    Axes: G independent weight sets (groups), F features, O outputs, S consecutive slots, A decisions per slot and
    I channels. One pass maps one feature vector to one output vector.
    """

    state_size = 0
    """State values per decision and channel. A stateless network ignores `state` and `mask`."""

    activations_per_pass = 1
    """Values that `count_operations` holds in memory per pass."""

    _frozen_weights: Any = None

    def forward(
        self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Run the network over S slots.

        Args:
            features: (G, F, S·A, I), or (G, F, S·A) in the flat form.
            state: (A, I, `state_size`) before the first slot. The default is zero.
            mask: (S, A), where 0 resets the state before that slot. The default is one slot from a zero state.

        Returns:
            The outputs, shaped like `features` with O in place of F, and the state after the last slot, or None.
        """
        raise NotImplementedError

    def count_operations(self, features: Tensor, mask: Tensor) -> OperationCount:
        """Count the mean operations of one pass. The arguments are those of `forward`, from a zero state."""
        raise NotImplementedError

    def count_weight_uses(self) -> int:
        """Count the weights that simulating one pass of every group reads."""
        return sum(parameter.numel() for parameter in self.parameters())

    def compute_spike_cost(self, num_passes: int) -> Tensor | float:
        """Return the differentiable spikes per neuron and time step of the last call, which had `num_passes` passes."""
        return 0.0

    def export_lif_layers(self, group: int) -> tuple[list[LIFLayer], dict[str, Any]]:
        """Return a group's spiking layers, if any, and the NIR metadata of the coding around them."""
        return [], {}

    @contextmanager
    def freeze_weights(self) -> Iterator[None]:
        """Declare the weights constant within a block, so that a kernel's weights are packed only once."""
        self._frozen_weights = self.pack_constant_weights()
        try:
            yield
        finally:
            self._frozen_weights = None

    def pack_constant_weights(self) -> Any:
        """Return the weights in the layout of the network's CPU kernel, if it has one, without a gradient."""

    def _split_slots(
        self, features: Tensor, state: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the only group's features as (F, S, A, I), and the state and mask with their defaults applied."""
        if mask is None:
            mask = features.new_zeros(1, features.shape[2])
        if state is None:
            state = features.new_zeros(mask.shape[1], features.shape[3], self.state_size)
        return features[0].unflatten(1, mask.shape), state, mask

    def __getstate__(self) -> dict:
        """Omit the last call's `spike_counts`, whose autograd graph cannot be copied."""
        return {key: value for key, value in super().__getstate__().items() if key != "spike_counts"}


class GroupLinear(nn.Module):
    """G linear layers applied to column vectors: (..., G, inputs, R) to (..., G, outputs, R)."""

    def __init__(self, num_inputs: int, num_outputs: int, num_groups: int, gain: float = 1) -> None:
        super().__init__()
        bound = gain / num_inputs**0.5
        self.weight = nn.Parameter(torch.empty(num_groups, num_outputs, num_inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(num_groups, num_outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 3:
            return torch.baddbmm(self.bias[..., None], self.weight, x)
        return self.weight @ x + self.bias[..., None]

    def count_synaptic_operations(self, x: Tensor) -> float:
        """Count the effective operations per column of `x`. Biases are free."""
        return count_effective_operations(x, self.weight.count_nonzero(dim=1))
