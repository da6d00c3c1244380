"""The fused kernels against autograd on the equations, written out with torch's own operations."""

import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_models.spiking.encoder import PopulationEncoder
from rllib_models.spiking.lif import simulate_lif
from rllib_models.spiking.network import PopulationNetwork
from rllib_models.spiking.settings import SpikingSettings

neuron_settings = st.builds(
    SpikingSettings,
    time_steps=st.integers(1, 6),
    encoder_neurons=st.integers(1, 5),
    decoder_neurons=st.integers(1, 5),
    encoder_charge=st.sampled_from([0, 0.5]),
    current_decay=st.sampled_from([0, 0.5, 0.9]),
    voltage_decay=st.sampled_from([0, 0.75]),
    threshold=st.sampled_from([0.2, 0.5]),
    surrogate=st.sampled_from(["gaussian", "rectangular"]),
    surrogate_width=st.sampled_from([0.3, 0.5]),
)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, s):
        ctx.margin, ctx.s = v - s.threshold, s
        return (v >= s.threshold).to(v.dtype)

    @staticmethod
    def backward(ctx, grad):
        width = ctx.s.surrogate_width
        if ctx.s.surrogate == "rectangular":
            return grad * (ctx.margin.abs() < width), None
        return grad * torch.exp(-(ctx.margin**2) / (2 * width**2)) / math.sqrt(2 * math.pi * width**2), None


def simulate_reference_lif(inputs, s):
    c = v = o = torch.zeros_like(inputs[0])
    spikes = []
    for step in inputs:
        c = s.current_decay * c + step
        v = s.voltage_decay * v * (1 - o.detach()) + c
        spikes.append(o := Spike.apply(v, s))
    return torch.stack(spikes)


def simulate_reference_network(network, x, group):
    """Simulate one group on rows x (R, F), with PopSAN's integrate-and-fire encoder."""
    s = network.settings
    mu, sigma = network.encoder.mu[group], network.encoder.sigma[group]
    intensity = torch.exp(-0.5 * ((x[..., None] - mu) / sigma) ** 2).flatten(1)
    charge, train = torch.full_like(intensity, 0.999 * s.encoder_charge), []
    for _ in range(s.time_steps):
        charge = charge + intensity.detach()
        fired = (charge >= 0.999).float()
        charge = charge - 0.999 * fired
        train.append(fired + intensity - intensity.detach())
    spikes = torch.stack(train)
    total = spikes.sum()
    for layer in network.layers:
        spikes = simulate_reference_lif(spikes @ layer.weight[group].T + layer.bias[group], s)
        total = total + spikes.sum()
    rates = spikes.mean(0).reshape(len(x), -1, s.decoder_neurons)
    return (rates * network.decoder.weight[group]).sum(-1) + network.decoder.bias[group], total


def test_lif_matches_worked_example():
    # c: .2 .3 .35 .375 .3875; v: .2 .45 .6875 (spike) .375 .66875 (spike)
    assert simulate_lif(torch.full((5, 1), 0.2), SpikingSettings()).flatten().tolist() == [0, 0, 1, 0, 1]


def test_kernel_fires_at_exact_threshold():
    network = PopulationNetwork(1, 1, [], SpikingSettings(time_steps=1, decoder_neurons=2))
    network.layers[0].weight.data.zero_()
    network.layers[0].bias.data = torch.tensor([[0.5, 0.4999]])
    assert network(torch.zeros(1, 1, 1))[0].item() == network.decoder.weight[0, 0, 0].item()


def test_lif_fires_at_exact_threshold():
    assert simulate_lif(torch.tensor([[0.5, 0.4999]]), SpikingSettings()).tolist() == [[1, 0]]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(s=neuron_settings, width=st.sampled_from([1, 7, 1500]), dtype=st.sampled_from([torch.float32, torch.float64]))
def test_lif_matches_reference_spikes_and_gradients(s, width, dtype):
    torch.manual_seed(width)
    inputs = torch.randn(s.time_steps, 2, width, dtype=dtype, requires_grad=True)
    weights = torch.randn_like(inputs)
    actual, expected = simulate_lif(inputs, s), simulate_reference_lif(inputs, s)
    assert torch.equal(actual, expected)
    grads = [torch.autograd.grad(spikes, inputs, weights)[0] for spikes in (actual, expected)]
    torch.testing.assert_close(*grads, atol=1e-5, rtol=1e-5)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    s=neuron_settings,
    hidden=st.lists(st.integers(1, 18), max_size=2) | st.just([130, 128]),
    groups=st.integers(1, 3),
    rows=st.sampled_from([1, 17, 300]),
)
def test_fused_network_matches_reference_outputs_and_gradients(s, hidden, groups, rows):
    torch.manual_seed(rows)
    network = PopulationNetwork(3, 2, hidden, s, groups)
    x, weights = torch.randn(groups, 3, rows), torch.randn(groups, 2, rows)
    actual, _ = network(x)
    outputs, totals = zip(*(simulate_reference_network(network, x[g].T, g) for g in range(groups)), strict=True)
    expected = torch.stack(outputs).mT
    torch.testing.assert_close(actual, expected)
    assert network.spike_counts.sum().item() == pytest.approx(sum(totals).item())
    losses = (
        (actual * weights).sum() + 0.01 * network.spike_counts.sum(),
        (expected * weights).sum() + 0.01 * sum(totals),
    )
    grads = [torch.autograd.grad(loss, network.parameters()) for loss in losses]
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("coding", ["regular", "probabilistic"])
def test_output_is_independent_of_batch_and_code_path(coding):
    torch.manual_seed(0)
    network, x = PopulationNetwork(5, 2, [16], SpikingSettings(coding=coding)), torch.randn(1, 5, 333)
    batched, _ = network(x)
    assert batched.std() > 0.01
    assert torch.equal(batched, torch.cat([network(x[..., [r]])[0] for r in range(333)], dim=2))
    torch.testing.assert_close(batched, network.decoder(network.compute_spike_trains(x)[-1]))


def test_probabilistic_coding_fires_independently_at_the_intensity():
    encoder = PopulationEncoder(2, SpikingSettings(coding="probabilistic", encoder_neurons=3, encoder_sigma=1), 1)
    x = torch.stack([torch.full((20_000,), 0.5), torch.linspace(-1, 1, 20_000)])[None]
    spikes = encoder(x).detach()[:, 0, :3]
    intensity = torch.exp(-0.5 * (0.5 - encoder.mu[0, 0].detach()) ** 2)
    torch.testing.assert_close(spikes.mean(dim=(0, 2)), intensity, atol=0.01, rtol=0)
    assert (torch.corrcoef(spikes.flatten(0, 1)) - torch.eye(12)).abs().max() < 0.04


def test_weights_are_repacked_after_freeze_weights():
    network, x = PopulationNetwork(2, 1, [4], SpikingSettings()), torch.randn(1, 2, 9)
    with network.freeze_weights():
        before, _ = network(x)
    network.decoder.bias.data += 1
    torch.testing.assert_close(network(x)[0], before + 1)


def test_network_does_not_import_ray():
    code = "import sys, rllib_models.spiking.network; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
