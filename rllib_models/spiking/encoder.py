"""The population encoder: Gaussian receptive fields (equation 7) that turn each input into spike trains."""

import numpy as np
import torch
from numpy import float32, uint32, uint64
from torch import Tensor, nn

from d2d_env.core.fastmath import convert_to_uniform, draw_bits
from d2d_env.core.jit import kernel, simd_inline
from rllib_models.spiking.settings import SpikingSettings

CHARGE_PER_SPIKE = 0.999
"""Regular coding: a neuron integrates its intensity, and each spike subtracts this. Intensity 1 fires every step."""


@kernel
def compute_noise_keys(x: np.ndarray, start: int, keys: np.ndarray) -> None:
    """Hash columns start.. of x (F, R) into `keys`.

    Probabilistic coding seeds its noise with this hash of its input. The loss therefore replays the rollout's noise
    under any sampler, and PPO's ratio is exactly 1 before an update.
    """
    keys[:] = 0
    for f in range(len(x)):
        for r in range(len(keys)):
            keys[r] = draw_bits(keys[r] ^ uint64(float32(x[f, uint64(start + r)]).view(uint32)), f)


@simd_inline
def draw_noise(key: uint64, neuron: int, step: int, steps: int) -> float32:
    """Return the uniform number that a neuron's intensity must reach for a spike."""
    return convert_to_uniform(draw_bits(key, neuron * steps + step))


def _compute_offsets(count: int) -> Tensor:
    """Return the SplitMix64 increments of the first `count` draws of `draw_bits`, as wrapping signed integers."""
    return torch.arange(1, count + 1) * (0x9E3779B97F4A7C15 - 2**64)


def _mix_bits(z: Tensor) -> Tensor:
    """Apply SplitMix64's output function. The mask turns torch's arithmetic shift into a logical one."""

    def xor_shift(z: Tensor, shift: int) -> Tensor:
        return z ^ ((z >> shift) & ((1 << 64 - shift) - 1))

    z = xor_shift(z, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    return xor_shift(xor_shift(z, 27) * (0x94D049BB133111EB - 2**64), 31)


def _draw_noise_tensor(x: Tensor, offsets: Tensor, steps: int) -> Tensor:
    """Return `draw_noise` (T, G, neurons, R) for inputs (G, F, R), computed on their device."""
    words = x.float().view(torch.int32).long() & 0xFFFFFFFF
    keys = torch.zeros_like(words[:, 0])
    for f, word in enumerate(words.unbind(1)):
        keys = _mix_bits((keys ^ word) + offsets[f])
    bits = _mix_bits(keys[None, :, None] + offsets.view(-1, steps).T[:, None, :, None])
    return (((bits >> 33) & 0x7FFFFFFF).float() + 0.5) * 2.0**-31


class PopulationEncoder(nn.Module):
    """Inputs (G, F, R) to spikes (T, G, F·P, R), with trainable μ and σ and a straight-through gradient (eq. 16)."""

    offsets: Tensor

    def __init__(self, num_features: int, settings: SpikingSettings, num_groups: int) -> None:
        super().__init__()
        self.settings = settings
        centres = torch.linspace(-settings.encoder_range, settings.encoder_range, settings.encoder_neurons)
        self.mu = nn.Parameter(centres.repeat(num_groups, num_features, 1))
        self.sigma = nn.Parameter(torch.full_like(self.mu, settings.encoder_sigma))
        # A buffer, because torch.compile would constant-fold the offsets in integers that do not wrap.
        self.register_buffer("offsets", _compute_offsets(self.mu[0].numel() * settings.time_steps), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        steps = self.settings.time_steps
        distance = (x[:, :, None] - self.mu[..., None]) / self.sigma[..., None]
        intensity = torch.exp(-0.5 * distance**2).flatten(1, 2)
        value = intensity.detach()
        if self.settings.coding == "regular":
            times = torch.arange(steps + 1, device=x.device, dtype=x.dtype).view(-1, 1, 1, 1)
            spikes = torch.floor(times * (value / CHARGE_PER_SPIKE) + self.settings.encoder_charge).diff(dim=0)
        else:
            spikes = (_draw_noise_tensor(x.detach(), self.offsets, steps) <= value).to(x.dtype)
        return spikes + (intensity - value)
