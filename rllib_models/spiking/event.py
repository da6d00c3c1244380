"""The event-driven spiking network: comparators, one layer of LIF neurons, and a linear readout of their spikes.

It runs one time step per slot, and its neurons keep their voltage across slots:

    v ← d·v·(1 − o) + Wx + b,    o = [v ≥ THRESHOLD]

This is the neuron of `lif.py` without a synaptic current. STBP runs back through the slots; the reset is detached.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from d2d_env.core.lanes import WIDTH
from rllib_models.spiking import event_kernels as kernels
from rllib_models.spiking.comparators import ComparatorLayer
from rllib_models.spiking.event_kernels import SURROGATE_WIDTH, THRESHOLD
from rllib_models.spiking.interface import LIFLayer, Network
from rllib_models.spiking.operations import OperationCount, Operations, compute_hidden_rates
from rllib_models.spiking.settings import EventSettings


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, state: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        arrays = [part.detach().contiguous().numpy() for part in weights]
        bins, outputs, new_state = kernels.forward(x.numpy(), mask.numpy(), state.numpy(), *arrays)
        ctx.saved = bins, mask.numpy(), state.numpy(), *arrays
        ctx.mark_non_differentiable(voltages := torch.from_numpy(new_state))
        return torch.from_numpy(outputs), voltages

    @staticmethod
    def backward(ctx: Any, out_grad: Tensor, _: Tensor) -> tuple:
        return None, None, None, *map(torch.from_numpy, kernels.backward(out_grad.contiguous().numpy(), *ctx.saved))


class EventNetwork(Network):
    """One group, with separate voltages for each decision and channel. `compute_spike_cost` needs `count_spikes`."""

    spike_counts: Tensor

    def __init__(
        self, num_features: int, num_outputs: int, num_neurons: int, settings: EventSettings, count_spikes: bool = False
    ) -> None:
        super().__init__()
        self.settings, self.neurons = settings, num_neurons
        self._num_outputs, self._count_spikes = num_outputs, count_spikes
        self.state_size = num_neurons + -num_neurons % WIDTH  # Padding neurons have no current, so they never fire.
        self.activations_per_pass = num_features * settings.comparators + num_neurons
        self.encoder = ComparatorLayer(num_features, num_neurons, settings.comparators)
        self.encoder.bias.data += THRESHOLD
        self.decay_logit = nn.Parameter(torch.linspace(-3, 0, num_neurons))  # Decays from 0.05 to 0.5.
        self.read_out = nn.Linear(num_neurons, num_outputs)
        self.read_out.weight.data *= 0.1  # The initial policy is then nearly uniform.
        self.read_out.bias.data.zero_()

    @property
    def decay(self) -> Tensor:
        """(neurons,) the voltage decay d, which is 0 for all but the last `settings.leaky_share` of the neurons."""
        num_memoryless = self.neurons - round(self.settings.leaky_share * self.neurons)
        return pad(self.decay_logit[num_memoryless:].sigmoid(), (num_memoryless, 0))

    @property
    def resting_output(self) -> Tensor:
        """(O,) the outputs when no neuron fires. A spike has the value ±½, like a comparator's bit."""
        return self.read_out.bias - self.read_out.weight.sum(dim=1) / 2

    def forward(
        self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        x, state, mask = self._split_slots(features, state, mask)
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            spikes, state = self.compute_spike_trains(x, state, mask)
            if self._count_spikes:
                self.spike_counts = spikes.sum()
            outputs = (spikes @ self.read_out.weight.T + self.resting_output).movedim(-1, 0)
        elif self._frozen_weights is not None:
            _, *arrays = kernels.forward(x.contiguous().numpy(), mask.numpy(), state.numpy(), *self._frozen_weights)
            outputs, state = map(torch.from_numpy, arrays)
        else:
            weights = self._pack_weights()
            outputs, state = _KernelFunction.apply(x.contiguous(), mask.contiguous(), state.contiguous(), *weights)
            if self._count_spikes:
                self.spike_counts = outputs[-1].sum()
        return outputs.flatten(1, 2)[None, : self._num_outputs], state

    def compute_spike_trains(self, x: Tensor, state: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spikes (S, A, I, neurons) for inputs (F, S, A, I), and the new state, on any device."""
        previous, decay, trains = state[..., : self.neurons], self.decay, []
        for current, slot_mask in zip(self.encoder(x), mask, strict=True):
            voltage = decay * previous * slot_mask[:, None, None] + current
            # The surrogate gradient is a triangle, the derivative of this smooth step.
            ramp = ((voltage - THRESHOLD) / SURROGATE_WIDTH).clamp(-1, 1)
            smooth, fired = ramp - ramp * ramp.abs() / 2, (voltage >= THRESHOLD).to(voltage.dtype)
            trains.append(fired + (smooth - smooth.detach()))
            previous = voltage * (1 - fired)
        return torch.stack(trains), pad(previous.detach(), (0, self.state_size - self.neurons))

    @torch.no_grad()
    def count_operations(self, features: Tensor, mask: Tensor) -> OperationCount:
        x, state, mask = self._split_slots(features, None, mask)
        parts, rates = self.encoder.count_operations(x, mask)
        spikes, _ = self.compute_spike_trains(x, state, mask)
        is_decayed = (1 - spikes.roll(1, dims=0)) * mask[..., None, None] * (self.decay > 0)
        fan_out = self.read_out.weight.count_nonzero(dim=0)
        parts["neurons"] = Operations(self.neurons, float(is_decayed.sum(dim=-1).mean()))
        parts["decoder"] = Operations(accumulates=float((spikes * fan_out).sum(dim=-1).mean()))
        return OperationCount(parts, rates | compute_hidden_rates([spikes]))

    def count_weight_uses(self) -> int:
        return super().count_weight_uses() // self.settings.comparators  # The kernel reads one row per input.

    def compute_spike_cost(self, num_passes: int) -> Tensor:
        return self.spike_counts / (num_passes * self.neurons)

    def export_lif_layers(self, group: int) -> tuple[list[LIFLayer], dict[str, Any]]:
        encoder, decay = self.encoder, self.decay
        weight = encoder.synapses.flatten(0, 1).T
        return [LIFLayer(weight, encoder.resting_current, torch.zeros_like(decay), decay, THRESHOLD)], {
            "format_version": 2,
            "time_steps": 1,
            "encoder": {"coding": "comparators", "thresholds": encoder.thresholds},
            "decoder": {"weight": self.read_out.weight, "bias": self.resting_output},
        }

    def pack_constant_weights(self) -> list[np.ndarray]:
        return [part.detach().cpu().contiguous().numpy() for part in self._pack_weights()]

    def _pack_weights(self) -> list[Tensor]:
        weight, bias = self.read_out.weight, self.resting_output
        if self._count_spikes:  # An additional output sums the spikes.
            weight, bias = pad(weight, (0, 0, 0, 1), value=1), pad(bias, (0, 1))
        padding = 0, self.state_size - self.neurons
        return [*(pad(part, padding) for part in (self.encoder.build_lookup_table(), self.decay, weight)), bias]
