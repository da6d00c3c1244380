"""The population-coded network as one forward and one backward CPU kernel.

Rows go through encoder, layers and decoder in blocks that fit the cache, so no spike train reaches main memory. The
backward pass recomputes a block, which for narrow layers is cheaper than storing it. Wide layers save their voltages.

One group's parameters are a vector: μ, σ, then each layer's weights and biases, then the decoder's. `sizes` holds the
neurons of the encoder and of each layer, padded to the tile. A block's arrays have one row per neuron, in which
input row r at step t has index t·width + r.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, uint64
from torch import Tensor

from d2d_env.core import fastmath
from d2d_env.core.jit import fma_kernel, simd_kernel
from rllib_models.spiking.encoder import CHARGE_PER_SPIKE, compute_noise_keys, draw_noise
from rllib_models.spiking.lif import run_lif_backward, run_lif_forward
from rllib_models.spiking.products import add_outer_products, add_product

_BLOCK_LANES = 512  # Rows × time steps of a block, so that its arrays fit the cache.
_VECTOR_WIDTH = 16  # float32 values in a 64-byte vector.
_MIN_FAN_IN_TO_SAVE = 48  # Weights per neuron above which storing a voltage costs less than computing it again.


class KernelSettings(NamedTuple):
    """The scalar settings of the kernels."""

    steps: int
    encoder_neurons: int
    outputs: int
    decoder_neurons: int
    probabilistic: int
    charge: float


class _Block(NamedTuple):
    inputs: np.ndarray  # Wx + b, and later its gradient. For an encoder neuron, its intensity.
    voltages: np.ndarray
    spikes: np.ndarray
    spike_grads: np.ndarray
    c: np.ndarray
    v: np.ndarray
    keys: np.ndarray


@fma_kernel
def _allocate_aligned(rows: int, lanes: int) -> np.ndarray:
    memory = np.zeros(rows * lanes + _VECTOR_WIDTH, float32)
    padding = (-np.int64(memory.ctypes.data) // 4) % _VECTOR_WIDTH
    return memory[padding : padding + rows * lanes].reshape(rows, lanes)


@fma_kernel
def _allocate_block(sizes: np.ndarray, width: int, steps: int, backward: bool) -> _Block:
    neurons, lanes = sizes.sum(), -(-width * steps // _VECTOR_WIDTH) * _VECTOR_WIDTH
    inputs, voltages = _allocate_aligned(neurons, lanes), _allocate_aligned(neurons, lanes)
    spikes, spike_grads = _allocate_aligned(neurons, lanes), _allocate_aligned(neurons if backward else 0, lanes)
    c, v = _allocate_aligned(1, lanes)[0], _allocate_aligned(1, lanes)[0]
    return _Block(inputs, voltages, spikes, spike_grads, c, v, np.zeros(width, uint64))


@fma_kernel
def _encode_inputs(x: np.ndarray, start: int, params: np.ndarray, settings: KernelSettings, block: _Block) -> None:
    keys, spikes, intensity = block.keys, block.spikes, block.inputs
    width, count = len(keys), len(x) * settings.encoder_neurons
    charge = float32(settings.charge)
    if settings.probabilistic:
        compute_noise_keys(x, start, keys)
    for n in range(count):
        f, mu, sharpness = n // settings.encoder_neurons, params[n], float32(-0.5) / params[count + n] ** 2
        for r in range(width):
            distance = x[f, uint64(start + r)] - mu
            intensity[n, r] = fastmath.exp(sharpness * distance * distance)  # Equation 7.
        for t in range(settings.steps):
            if settings.probabilistic:
                for r in range(width):
                    spikes[n, uint64(t * width + r)] = draw_noise(keys[r], n, t, settings.steps) <= intensity[n, r]
            else:
                before, after = float32(t / CHARGE_PER_SPIKE), float32((t + 1) / CHARGE_PER_SPIKE)
                for r in range(width):
                    value = intensity[n, r]
                    spikes[n, uint64(t * width + r)] = np.floor(after * value + charge) - np.floor(
                        before * value + charge
                    )


@fma_kernel
def _run_layers(
    params: np.ndarray, offset: int, sizes: np.ndarray, steps: int, constants: np.ndarray, block: _Block
) -> None:
    inputs, spikes, c, v = block.inputs, block.spikes, block.c, block.v
    flat_inputs, flat_voltages, flat_spikes = inputs.ravel(), block.voltages.ravel(), spikes.ravel()
    width, lanes, first = len(block.keys), inputs.shape[1], 0
    for k in range(1, len(sizes)):
        fan_in, size = sizes[k - 1], sizes[k]
        weights = params[offset : offset + size * fan_in].reshape(size, fan_in)
        offset, first = offset + size * fan_in, first + fan_in
        for n in range(size):
            bias = params[offset + n]
            for lane in range(lanes):
                inputs[first + n, lane] = bias if lane < steps * width else float32(0)
        offset += size
        add_product(weights, spikes[first - fan_in : first], inputs[first : first + size])
        for n in range(first, first + size):
            run_lif_forward(flat_inputs, flat_voltages, flat_spikes, (n * lanes, width, width, steps), constants, c, v)


@simd_kernel
def _sum_rows(values: np.ndarray, first: int, count: int) -> float32:
    total = float32(0)
    for n in range(first, first + count):
        for lane in range(values.shape[1]):
            total += values[n, lane]
    return total


@fma_kernel
def _decode_spikes(
    params: np.ndarray, first: int, settings: KernelSettings, block: _Block, out: np.ndarray, start: int
) -> None:
    """Equations 9 and 10, and each population's linear read-out."""
    spikes, width = block.spikes, len(block.keys)
    offset = len(params) - settings.outputs * (settings.decoder_neurons + 1)
    for o in range(settings.outputs):
        out[o, start : start + width] = params[len(params) - settings.outputs + o]
        for n in range(o * settings.decoder_neurons, (o + 1) * settings.decoder_neurons):
            weight = params[offset + n] / float32(settings.steps)
            for t in range(settings.steps):
                for r in range(width):
                    out[o, uint64(start + r)] += weight * spikes[first + n, uint64(t * width + r)]


@fma_kernel
def _copy_rows(source: np.ndarray, target: np.ndarray, lanes: int) -> None:
    for n in range(len(source)):
        for lane in range(lanes):
            target[n, lane] = source[n, lane]


@fma_kernel
def _restore_voltages(saved: np.ndarray, threshold: float32, block: _Block) -> None:
    voltages, spikes = block.voltages[-len(saved) :], block.spikes[-len(saved) :]
    _copy_rows(saved, voltages, voltages.shape[1])
    for n in range(len(spikes)):
        for lane in range(spikes.shape[1]):
            spikes[n, lane] = voltages[n, lane] >= threshold


@fma_kernel
def _run_forward(
    x: np.ndarray, params: np.ndarray, sizes: np.ndarray, settings: KernelSettings, constants: np.ndarray, save: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    groups, features, rows = x.shape
    out, counts = np.empty((groups, settings.outputs, rows), float32), np.zeros(len(sizes))
    block_rows = max(_BLOCK_LANES // settings.steps // _VECTOR_WIDTH, 1) * _VECTOR_WIDTH
    block = _allocate_block(sizes, min(block_rows, rows), settings.steps, False)
    saved = np.empty(
        (groups, save * -(-rows // block_rows), len(block.voltages) - sizes[0], block.voltages.shape[1]), float32
    )
    for start in range(0, rows, block_rows):
        if rows - start < len(block.keys):
            block = _allocate_block(sizes, rows - start, settings.steps, False)
        for g in range(groups):
            _encode_inputs(x[g], start, params[g], settings, block)
            _run_layers(params[g], 2 * features * settings.encoder_neurons, sizes, settings.steps, constants, block)
            if save:
                _copy_rows(block.voltages[sizes[0] :], saved[g, start // block_rows], block.voltages.shape[1])
            _decode_spikes(params[g], len(block.spikes) - sizes[-1], settings, block, out[g], start)
            first = 0
            for k in range(len(sizes)):
                counts[k] += _sum_rows(block.spikes, first, sizes[k])
                first += sizes[k]
    return out, counts.astype(float32), saved


@simd_kernel
def _backpropagate_decoder(
    out_grads: np.ndarray,
    start: int,
    params: np.ndarray,
    first: int,
    settings: KernelSettings,
    block: _Block,
    grads: np.ndarray,
) -> None:
    """Equations 11 and 13."""
    spikes, spike_grads, width = block.spikes, block.spike_grads, len(block.keys)
    offset = len(params) - settings.outputs * (settings.decoder_neurons + 1)
    for o in range(settings.outputs):
        grads[len(params) - settings.outputs + o] += out_grads[o, start : start + width].sum()
        for n in range(o * settings.decoder_neurons, (o + 1) * settings.decoder_neurons):
            weight, total = params[offset + n] / float32(settings.steps), float32(0)
            for t in range(settings.steps):
                for r in range(width):
                    grad, lane = out_grads[o, uint64(start + r)], uint64(t * width + r)
                    total += grad * spikes[first + n, lane]
                    spike_grads[first + n, lane] += grad * weight
            grads[offset + n] += total / settings.steps


@fma_kernel
def _backpropagate_layers(
    params: np.ndarray,
    sizes: np.ndarray,
    settings: KernelSettings,
    constants: np.ndarray,
    block: _Block,
    grads: np.ndarray,
) -> None:
    """Equations 14 and 15."""
    inputs, spike_grads, c, v = block.inputs, block.spike_grads, block.c, block.v
    flat_inputs, flat_voltages, flat_grads = inputs.ravel(), block.voltages.ravel(), spike_grads.ravel()
    width, (first, lanes) = len(block.keys), inputs.shape
    offset = len(params) - settings.outputs * (settings.decoder_neurons + 1)
    for k in range(len(sizes) - 1, 0, -1):
        fan_in, size = sizes[k - 1], sizes[k]
        offset, first = offset - size, first - size
        for n in range(first, first + size):
            run_lif_backward(
                flat_grads, flat_voltages, flat_inputs, (n * lanes, width, width, settings.steps), constants, c, v
            )
            grads[offset + n - first] += _sum_rows(inputs, n, 1)
        offset -= size * fan_in
        input_grads, weights = inputs[first : first + size], slice(offset, offset + size * fan_in)
        add_outer_products(input_grads, block.spikes[first - fan_in : first], grads[weights].reshape(size, fan_in))
        add_product(params[weights].reshape(size, fan_in).T, input_grads, spike_grads[first - fan_in : first])


@simd_kernel
def _backpropagate_encoder(
    x: np.ndarray, start: int, params: np.ndarray, settings: KernelSettings, block: _Block, grads: np.ndarray
) -> None:
    """Equation 16: every spike passes its gradient straight to the intensity."""
    spike_grads, intensity = block.spike_grads, block.inputs
    width, count = len(block.keys), len(x) * settings.encoder_neurons
    for n in range(count):
        f, mu, sigma = n // settings.encoder_neurons, params[n], params[count + n]
        mu_grad = sigma_grad = float32(0)
        for t in range(settings.steps):
            for r in range(width):
                distance = x[f, uint64(start + r)] - mu
                grad = spike_grads[n, uint64(t * width + r)] * intensity[n, r] * distance
                mu_grad += grad
                sigma_grad += grad * distance
        grads[n] += mu_grad / sigma**2
        grads[count + n] += sigma_grad / sigma**3


@fma_kernel
def _run_backward(
    x: np.ndarray,
    params: np.ndarray,
    sizes: np.ndarray,
    settings: KernelSettings,
    constants: np.ndarray,
    saved: np.ndarray,
    out_grads: np.ndarray,
    count_grads: np.ndarray,
) -> np.ndarray:
    groups, features, rows = x.shape
    grads = np.zeros_like(params)
    block_rows = max(_BLOCK_LANES // settings.steps // _VECTOR_WIDTH, 1) * _VECTOR_WIDTH
    block = _allocate_block(sizes, min(block_rows, rows), settings.steps, True)
    for start in range(0, rows, block_rows):
        if rows - start < len(block.keys):
            block = _allocate_block(sizes, rows - start, settings.steps, True)
        for g in range(groups):
            _encode_inputs(x[g], start, params[g], settings, block)
            if saved.size:
                _restore_voltages(saved[g, start // block_rows], constants[2], block)
            else:
                _run_layers(params[g], 2 * features * settings.encoder_neurons, sizes, settings.steps, constants, block)
            first = 0
            for k in range(len(sizes)):
                block.spike_grads[first : first + sizes[k]].fill(count_grads[k])
                first += sizes[k]
            _backpropagate_decoder(out_grads[g], start, params[g], first - sizes[-1], settings, block, grads[g])
            _backpropagate_layers(params[g], sizes, settings, constants, block, grads[g])
            _backpropagate_encoder(x[g], start, params[g], settings, block, grads[g])
    return grads


class FusedNetwork(torch.autograd.Function):
    """Maps inputs (G, F, R) and parameters (G, n) to outputs (G, O, R) and each layer's number of spikes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, params: Tensor, sizes: np.ndarray, settings: KernelSettings, constants: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, params)
        save = ctx.needs_input_grad[1] and params.shape[1] > _MIN_FAN_IN_TO_SAVE * int(sizes[1:].sum())
        out, counts, saved = _run_forward(x.numpy(), params.detach().numpy(), sizes, settings, constants, save)
        ctx.arguments = sizes, settings, constants, saved
        return torch.from_numpy(out), torch.from_numpy(counts)

    @staticmethod
    def backward(ctx: Any, out_grads: Tensor, count_grads: Tensor) -> tuple[Tensor | None, ...]:
        x, params = (saved.detach().numpy() for saved in ctx.saved_tensors)
        upstream = out_grads.contiguous().numpy(), count_grads.contiguous().numpy()
        grads = _run_backward(x, params, *ctx.arguments + upstream)
        return None, torch.from_numpy(grads), None, None, None
