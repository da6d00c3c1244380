"""The population-coded spiking network (Ye et al., sections III-B and III-C; PopSAN, Tang et al. 2020)."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rllib_models.spiking.encoder import CHARGE_PER_SPIKE, PopulationEncoder
from rllib_models.spiking.fused import FusedNetwork, KernelSettings
from rllib_models.spiking.interface import GroupLinear, LIFLayer, Network
from rllib_models.spiking.lif import pack_neuron_constants, simulate_lif
from rllib_models.spiking.operations import (
    OperationCount,
    Operations,
    compute_nonzero_fraction,
    count_effective_operations,
)
from rllib_models.spiking.products import TILE
from rllib_models.spiking.settings import SpikingSettings

_RECEPTIVE_FIELD_MACS = 5
"""One for (x − μ)/σ, one to square it and split off the power of two, and three for a cubic in the remainder."""


class PopulationDecoder(nn.Module):
    """Maps spikes (T, G, O·Q, R) to outputs (G, O, R), linear in each population's rates (equations 9 to 11)."""

    def __init__(self, num_outputs: int, population_size: int, num_groups: int) -> None:
        super().__init__()
        signs = 1 - 2 * (torch.arange(population_size) % 2)  # Alternating, so that an output starts near zero.
        magnitudes = torch.empty(num_groups, num_outputs, population_size).uniform_(0.5, 1.5)
        self.weight = nn.Parameter(signs * magnitudes / population_size)
        self.bias = nn.Parameter(torch.zeros(num_groups, num_outputs))

    def forward(self, spikes: Tensor) -> Tensor:
        rates = spikes.mean(dim=0).unflatten(1, self.weight.shape[1:])
        return (rates * self.weight[..., None]).sum(dim=2) + self.bias[..., None]


class PopulationNetwork(Network):
    """A population encoder, the `hidden` LIF layers, a LIF layer of output populations, and a decoder. Stateless."""

    spike_counts: Tensor
    """The differentiable number of spikes of the encoder and of each layer in the last call."""

    compile_on_cpu = False
    """Use the GPU's code path on the CPU, to test it. It is slower there than the fused kernel."""

    def __init__(
        self, num_features: int, num_outputs: int, hidden: Sequence[int], settings: SpikingSettings, num_groups: int = 1
    ) -> None:
        super().__init__()
        self.settings = settings
        self.sizes = [num_features * settings.encoder_neurons, *hidden, num_outputs * settings.decoder_neurons]
        self.layer_names = ["encoder", *(f"hidden {index + 1}" for index in range(len(hidden))), "output"]
        self.activations_per_pass = sum(self.sizes) * settings.time_steps
        self.encoder = PopulationEncoder(num_features, settings, num_groups)
        layers = [GroupLinear(*sizes, num_groups) for sizes in pairwise(self.sizes)]
        self.layers = cast(Sequence[GroupLinear], nn.ModuleList(layers))
        self.decoder = PopulationDecoder(num_outputs, settings.decoder_neurons, num_groups)
        counts = settings.time_steps, settings.encoder_neurons, num_outputs, settings.decoder_neurons
        self._kernel_arguments = (
            np.array([size + -size % TILE for size in self.sizes]),
            KernelSettings(*counts, int(settings.coding == "probabilistic"), float(settings.encoder_charge)),
            pack_neuron_constants(settings),
        )

    def forward(self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None) -> tuple[Tensor, None]:
        x = features.flatten(2)
        if torch.compiler.is_exporting():
            outputs, _ = self.run_layer_by_layer(x)
        elif self.compile_on_cpu or x.is_cuda:
            outputs, self.spike_counts = _compile_network()(self, x)
        elif x.is_cpu and x.dtype == self.encoder.mu.dtype == torch.float32 and not x.requires_grad:
            weights = self._pack_weights() if self._frozen_weights is None else self._frozen_weights
            outputs, self.spike_counts = FusedNetwork.apply(x.contiguous(), weights, *self._kernel_arguments)
        else:
            outputs, self.spike_counts = self.run_layer_by_layer(x)
        return outputs.unflatten(2, features.shape[2:]), None

    def run_layer_by_layer(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs (G, O, R) and spike counts for inputs (G, F, R), from torch operations."""
        trains = self.compute_spike_trains(x)
        return self.decoder(trains[-1]), torch.stack([train.sum() for train in trains])

    def compute_spike_trains(self, x: Tensor) -> list[Tensor]:
        """Return the spikes (T, G, neurons, R) of each of `layer_names` for inputs (G, F, R), on any device."""
        trains = [self.encoder(x)]
        for layer in self.layers:
            trains.append(simulate_lif(layer(trains[-1]), self.settings))
        return trains

    def count_operations(self, features: Tensor, mask: Tensor) -> OperationCount:
        trains = self.compute_spike_trains(features.flatten(2))
        synaptic = sum(map(GroupLinear.count_synaptic_operations, self.layers, trains[:-1], strict=True))
        parts = {
            "encoder": _count_encoder_operations(trains[0], self.settings),
            "synapses": Operations(accumulates=synaptic),
            "neurons": _count_neuron_operations(torch.cat(trains[1:], dim=2), self.settings),
            "decoder": Operations(count_effective_operations(trains[-1], self.decoder.weight.flatten(1) != 0)),
        }
        return OperationCount(parts, dict(zip(self.layer_names, map(compute_nonzero_fraction, trains), strict=True)))

    def count_weight_uses(self) -> int:
        return super().count_weight_uses() * self.settings.time_steps

    def compute_spike_cost(self, num_passes: int) -> Tensor:
        return self.spike_counts.sum() / (num_passes * self.activations_per_pass)

    def export_lif_layers(self, group: int) -> tuple[list[LIFLayer], dict[str, Any]]:
        settings, layers = self.settings, []
        for layer in self.layers:
            ones = torch.ones_like(layer.bias[group], dtype=torch.float64)
            decays = ones * settings.current_decay, ones * settings.voltage_decay
            layers.append(LIFLayer(layer.weight[group], layer.bias[group], *decays, settings.threshold))
        return layers, {
            "format_version": 1,
            "time_steps": settings.time_steps,
            "encoder": {
                "coding": settings.coding,
                "mu": self.encoder.mu[group],
                "sigma": self.encoder.sigma[group],
                "charge_per_spike": CHARGE_PER_SPIKE,
                "first_charge": settings.encoder_charge,
            },
            "decoder": {"weight": self.decoder.weight[group], "bias": self.decoder.bias[group]},
        }

    def pack_constant_weights(self) -> Tensor:
        return self._pack_weights().detach()

    def _pack_weights(self) -> Tensor:
        parts: list[Tensor] = [self.encoder.mu, self.encoder.sigma]
        for layer in self.layers:
            for part in layer.weight, layer.bias:  # Padding neurons have no weights and no bias, so they never fire.
                padding = [amount for size in part.shape[:0:-1] for amount in (0, -size % TILE)]
                parts.append(pad(part, padding) if any(padding) else part)
        return torch.cat([part.flatten(1) for part in (*parts, self.decoder.weight, self.decoder.bias)], dim=1)


@cache
def _compile_network() -> Callable[[PopulationNetwork, Tensor], tuple[Tensor, Tensor]]:
    """Compile on first use, since importing the compiler takes seconds. A run has only a few input shapes."""
    return torch.compile(PopulationNetwork.run_layer_by_layer, dynamic=False)


def _count_spikes_per_pass(train: Tensor) -> float:
    _, num_groups, _, num_passes = train.shape
    return int(train.count_nonzero()) / (num_groups * num_passes)


def _count_encoder_operations(train: Tensor, settings: SpikingSettings) -> Operations:
    num_steps, _, num_neurons, _ = train.shape
    comparisons, field_macs = num_steps * num_neurons, _RECEPTIVE_FIELD_MACS * num_neurons
    if settings.coding == "probabilistic":  # A random number costs one step of a linear congruential generator.
        return Operations(comparisons, field_macs + num_steps * num_neurons)
    # A neuron adds its intensity to any non-zero charge, and subtracts the charge of the previous step's spike.
    additions = (num_steps - (not settings.encoder_charge)) * num_neurons
    return Operations(comparisons + additions + _count_spikes_per_pass(train[:-1]), field_macs)


def _count_neuron_operations(train: Tensor, settings: SpikingSettings) -> Operations:
    """A decay is free if its factor or the state is 0: in the first step, and for the voltage after a spike."""
    num_steps, _, num_neurons, _ = train.shape
    num_updates = (num_steps - 1) * num_neurons
    current_decays = num_updates if settings.current_decay else 0
    voltage_decays = num_updates - _count_spikes_per_pass(train[:-1]) if settings.voltage_decay else 0
    return Operations(num_steps * num_neurons, current_decays + voltage_decays)
