"""The non-spiking networks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from torch import Tensor, nn

from rllib_models.spiking.comparators import ComparatorLayer
from rllib_models.spiking.interface import GroupLinear, Network
from rllib_models.spiking.operations import OperationCount, Operations, compute_hidden_rates

_OUTPUT_GAIN = 0.1  # Small initial outputs give a nearly uniform initial policy.


class MLP(Network):
    """A ReLU network for each group. Stateless."""

    def __init__(self, num_features: int, num_outputs: int, hidden: Sequence[int], num_groups: int = 1) -> None:
        super().__init__()
        sizes = [num_features, *hidden]
        self.activations_per_pass = sum(sizes)
        layers = [GroupLinear(*pair, num_groups, gain=3**0.5) for pair in pairwise(sizes)]  # Variance 1 / fan-in.
        layers.append(GroupLinear(sizes[-1], num_outputs, num_groups, gain=_OUTPUT_GAIN))
        self.layers = cast(Sequence[GroupLinear], nn.ModuleList(layers))

    def forward(self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None) -> tuple[Tensor, None]:
        return self.compute_activations(features.flatten(2))[-1].unflatten(2, features.shape[2:]), None

    def compute_activations(self, x: Tensor) -> list[Tensor]:
        """Return the inputs (G, F, R), each hidden layer's activations, and the outputs (G, O, R)."""
        (*hidden_layers, output_layer), activations = self.layers, [x]
        for layer in hidden_layers:
            activations.append(layer(activations[-1]).relu_())
        return [*activations, output_layer(activations[-1])]

    def count_operations(self, features: Tensor, mask: Tensor) -> OperationCount:
        activations = self.compute_activations(features.flatten(2))
        hidden = activations[1:-1]
        synaptic = sum(map(GroupLinear.count_synaptic_operations, self.layers, activations[:-1], strict=True))
        parts = {
            "synapses": Operations(multiply_accumulates=synaptic),
            "neurons": Operations(accumulates=sum(values.shape[1] for values in hidden)),
        }
        return OperationCount(parts, compute_hidden_rates(hidden))


class ComparatorMLP(Network):
    """An MLP whose first layer is the event-driven network's `ComparatorLayer`. One group, stateless."""

    def __init__(self, num_features: int, num_outputs: int, hidden: Sequence[int], num_comparators: int) -> None:
        super().__init__()
        self.activations_per_pass = num_features * num_comparators + sum(hidden)
        self.encoder = ComparatorLayer(num_features, hidden[0] if hidden else num_outputs, num_comparators)
        self.rest = MLP(hidden[0], num_outputs, hidden[1:]) if hidden else None
        if not hidden:
            self.encoder.weight.data *= _OUTPUT_GAIN

    def forward(self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None) -> tuple[Tensor, None]:
        x = self._compute_currents(features)
        outputs = x if self.rest is None else self.rest.compute_activations(x.relu())[-1]
        return outputs.unflatten(2, features.shape[2:]), None

    def count_operations(self, features: Tensor, mask: Tensor) -> OperationCount:
        parts, rates = self.encoder.count_operations(features[0].unflatten(1, mask.shape), mask)
        if self.rest is not None:
            x = self._compute_currents(features).relu()
            rest = self.rest.count_operations(x, mask).parts
            parts["synapses"] = Operations(parts["synapses"].accumulates, rest["synapses"].multiply_accumulates)
            parts["neurons"] = Operations(accumulates=x.shape[1] + rest["neurons"].accumulates)
            rates |= compute_hidden_rates(self.rest.compute_activations(x)[:-1])
        return OperationCount(parts, rates)

    def _compute_currents(self, features: Tensor) -> Tensor:
        return self.encoder(features[0].flatten(1)).T[None]
