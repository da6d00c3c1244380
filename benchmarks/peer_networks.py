"""Our spiking networks rebuilt from snnTorch's and SpikingJelly's neurons.

Both use their plain LIF neuron, which does less work than ours: it has no synaptic current, and learns
no decay. Each layer takes all time steps in one matrix product.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import snntorch
import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn

from rllib_models.spiking.comparators import INPUT_RANGE
from rllib_models.spiking.encoder import CHARGE_PER_SPIKE
from rllib_models.spiking.settings import SpikingSettings

Layer = Callable[[Tensor], Tensor]


def build_snntorch_lif(s: SpikingSettings) -> Layer:
    cell = snntorch.Leaky(s.voltage_decay, s.threshold, spike_grad=snntorch.surrogate.fast_sigmoid())

    def run_layer(inputs: Tensor) -> Tensor:
        voltage, spikes = torch.zeros_like(inputs[0]), []
        for step in inputs:
            fired, voltage = cell(step, voltage)
            spikes.append(fired)
        return torch.stack(spikes)

    return run_layer


def build_spikingjelly_lif(s: SpikingSettings) -> Layer:
    cell = neuron.LIFNode(tau=1 / (1 - s.voltage_decay), decay_input=False, v_threshold=s.threshold)
    cell.step_mode, cell.detach_reset, cell.surrogate_function = "m", True, surrogate.ATan()

    def run_layer(inputs: Tensor) -> Tensor:
        cell.reset()
        return cell(inputs)

    return run_layer


PEERS = {"snnTorch": build_snntorch_lif, "SpikingJelly": build_spikingjelly_lif}


class PeerNetwork(nn.Module):
    """Maps inputs (1, F, R) to outputs (1, O, R), like one group of `PopulationNetwork`."""

    def __init__(self, peer: str, features: int, outputs: int, hidden: Sequence[int], s: SpikingSettings) -> None:
        super().__init__()
        self.settings = s
        self.mu = nn.Parameter(torch.linspace(-s.encoder_range, s.encoder_range, s.encoder_neurons).repeat(features, 1))
        self.sigma = nn.Parameter(torch.full_like(self.mu, s.encoder_sigma))
        sizes = [features * s.encoder_neurons, *hidden, outputs * s.decoder_neurons]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.cells = [PEERS[peer](s) for _ in self.layers]
        self.weight = nn.Parameter(torch.randn(outputs, s.decoder_neurons) / s.decoder_neurons)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        s = self.settings
        intensity = torch.exp(-0.5 * ((x[0].T.contiguous()[..., None] - self.mu) / self.sigma) ** 2).flatten(1)
        times = torch.arange(s.time_steps + 1.0, device=x.device).view(-1, 1, 1) / CHARGE_PER_SPIKE
        spikes = (times * intensity.detach()).add_(s.encoder_charge).floor_().diff(dim=0)
        spikes = spikes + (intensity - intensity.detach())
        for layer, cell in zip(self.layers, self.cells, strict=True):
            spikes = cell(layer(spikes))
        return ((spikes.mean(dim=0).unflatten(1, self.weight.shape) * self.weight).sum(dim=2) + self.bias).T[None]


class PeerEventNetwork(nn.Module):
    """Inputs (F, S, ...) of S slots to outputs (O, S, ...), as `EventNetwork` gives them from a zero state."""

    def __init__(self, peer: str, features: int, outputs: int, neurons: int, comparators: int) -> None:
        super().__init__()
        self.thresholds = nn.Buffer(torch.linspace(-INPUT_RANGE, INPUT_RANGE, comparators + 2)[1:-1])
        self.synapses, self.read_out = nn.Linear(features * comparators, neurons), nn.Linear(neurons, outputs)
        self.cell = PEERS[peer](SpikingSettings())

    def forward(self, x: Tensor) -> Tensor:
        values = x.movedim(0, -1).contiguous()[..., None]
        bits = torch.ge(values, self.thresholds, out=x.new_empty(*values.shape[:-1], len(self.thresholds)))
        return self.read_out(self.cell(self.synapses(bits.flatten(-2)))).movedim(-1, 0)
