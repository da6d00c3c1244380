"""Current-based leaky integrate-and-fire neurons, trained by spatio-temporal backpropagation (STBP).

    c ← d_c·c + input        v ← d_v·v·(1 − o) + c        o = [v ≥ V_th]

The state starts at zero for every decision, and the reset is detached from the gradient. `simulate_lif` is the
definition in torch. The two kernels are its CPU implementation, which `fused.py` calls.
"""

import math

import numpy as np
import torch
from numpy import uint64
from torch import Tensor

from d2d_env.core import fastmath
from d2d_env.core.jit import fma_kernel
from rllib_models.spiking.settings import SpikingSettings


def _compute_surrogate_peak(settings: SpikingSettings) -> float:
    return 1 / (settings.surrogate_width * math.sqrt(2 * math.pi)) if settings.surrogate == "gaussian" else 0.0


def pack_neuron_constants(settings: SpikingSettings) -> np.ndarray:
    """Return d_c, d_v, V_th, the surrogate's width, and its peak if Gaussian (else 0), for the kernels."""
    width, peak = settings.surrogate_width, _compute_surrogate_peak(settings)
    return np.array([settings.current_decay, settings.voltage_decay, settings.threshold, width, peak], np.float32)


@fma_kernel
def run_lif_forward(
    inputs: np.ndarray,
    voltages: np.ndarray,
    spikes: np.ndarray,
    span: tuple[int, int, int, int],
    constants: np.ndarray,
    c: np.ndarray,
    v: np.ndarray,
) -> None:
    """Run neurons through all time steps. `c` and `v` are scratch space.

    The arrays are flat. With span = (start, stride, count, steps), neuron n at step t has index start + t·stride + n.
    """
    start, stride, count, steps = span
    current_decay, voltage_decay, threshold = constants[0], constants[1], constants[2]
    for n in range(count):
        c[n] = v[n] = 0
    for t in range(steps):
        for n in range(count):
            index = uint64(start + t * stride + n)  # Unsigned: a negative-index check prevents vectorisation.
            c[n] = current_decay * c[n] + inputs[index]
            voltage = voltage_decay * v[n] + c[n]
            voltages[index], spikes[index] = voltage, voltage >= threshold
            v[n] = np.float32(0) if voltage >= threshold else voltage


@fma_kernel
def run_lif_backward(
    spike_grads: np.ndarray,
    voltages: np.ndarray,
    input_grads: np.ndarray,
    span: tuple[int, int, int, int],
    constants: np.ndarray,
    c_grad: np.ndarray,
    v_grad: np.ndarray,
) -> None:
    """Equation 14, with ∇c_t taken from ∇v_t where the paper prints ∇v_t+1. Laid out as in `run_lif_forward`."""
    start, stride, count, steps = span
    current_decay, voltage_decay, threshold = constants[0], constants[1], constants[2]
    width, peak = constants[3], constants[4]
    sharpness = np.float32(-0.5) / (width * width)
    for n in range(count):
        c_grad[n] = v_grad[n] = 0
    for t in range(steps - 1, -1, -1):
        first = abs(start + t * stride)  # abs hides the descending address, for which LLVM emits scalar loops.
        if peak > 0:
            for n in range(count):
                index = uint64(first + n)
                slope = peak * fastmath.exp(np.float32(sharpness * (voltages[index] - threshold) ** 2))  # Equation 12.
                input_grads[index] = slope * spike_grads[index]
        else:
            for n in range(count):
                index = uint64(first + n)
                input_grads[index] = np.float32(abs(voltages[index] - threshold) < width) * spike_grads[index]
        for n in range(count):
            index = uint64(first + n)
            v_grad[n] = input_grads[index] + np.float32(voltages[index] < threshold) * voltage_decay * v_grad[n]
            input_grads[index] = c_grad[n] = v_grad[n] + current_decay * c_grad[n]


def simulate_lif(inputs: Tensor, settings: SpikingSettings) -> Tensor:
    """Return one layer's spikes for its inputs Wx + b, both (T, ...), on any device and in any floating-point type."""
    threshold, width, peak = settings.threshold, settings.surrogate_width, _compute_surrogate_peak(settings)
    c = v = torch.zeros_like(inputs[0])
    spikes = []
    for step in inputs:
        c = settings.current_decay * c + step
        v = settings.voltage_decay * v + c
        margin = v.detach() - threshold
        fired = margin >= 0
        slope = peak * torch.exp(-0.5 * (margin / width) ** 2) if peak else margin.abs() < width
        spikes.append(fired + slope * (v - v.detach()))
        v = v * ~fired
    return torch.stack(spikes)
