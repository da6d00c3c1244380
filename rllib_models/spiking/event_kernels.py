"""The event-driven network's CPU kernels. The neurons of one decision and channel stay in registers across slots.

The comparators' bits are never materialised: an input's bin selects a row of `ComparatorLayer.build_lookup_table`.
"""

import numpy as np
from numpy import float32, uint64

from d2d_env.core.jit import fma_kernel, njit_no_refcount, simd_inline
from d2d_env.core.lanes import WIDTH, Lanes, broadcast, load_lanes, store_lanes, sum_lanes
from rllib_models.spiking.comparators import INPUT_RANGE, THRESHOLD_OFFSET

THRESHOLD = 0.5
SURROGATE_WIDTH = 1.0
"""The half-width of the triangular surrogate gradient."""


@simd_inline
def _find_bins(x: np.ndarray, comparators: int) -> np.ndarray:
    bins, scale = np.empty(len(x), np.uint8), float32((comparators + 1) / (2 * INPUT_RANGE))
    for n in range(len(x)):
        bins[n] = np.int32(
            min(max((x[n] + float32(INPUT_RANGE + THRESHOLD_OFFSET)) * scale, float32(0)), float32(comparators))
        )
    return bins


@njit_no_refcount
def _compute_current(table: np.ndarray, rows: np.ndarray, first: int, count: int, neuron: int) -> Lanes:
    even, odd = broadcast(0), broadcast(0)  # Two accumulators halve the dependency chain.
    for f in range(0, count - 1, 2):
        even += load_lanes(table, rows[uint64(first + f)] + neuron)
        odd += load_lanes(table, rows[uint64(first + f + 1)] + neuron)
    if count % 2:
        even += load_lanes(table, rows[uint64(first + count - 1)] + neuron)
    return even + odd


@njit_no_refcount
def _find_rows(bins: np.ndarray, n: int, shape: tuple[int, int, int], rows: np.ndarray) -> None:
    """Write the table offset of each slot and input to `rows`, for the flat (decision, channel) index n."""
    features, slots, _ = bins.shape
    for t in range(slots):
        for f in range(features):
            rows[uint64(t * features + f)] = (f * shape[1] + bins[f, t, uint64(n)]) * shape[2]


@fma_kernel
def forward(
    x: np.ndarray,
    mask: np.ndarray,
    state: np.ndarray,
    table: np.ndarray,
    decay: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bins of `x` (F, S, A, I), the outputs (O, S, A, I) and the new state. `mask` is (S, A)."""
    features, slots, decisions, channels = x.shape
    num_passes, neurons, outputs = decisions * channels, len(decay), len(bias)
    bins = _find_bins(x.ravel(), table.shape[1] - 1).reshape(features, slots, num_passes)
    out, new_state = np.empty((outputs, slots, decisions, channels), float32), state.copy()
    previous, flat_table, flat_weight = new_state.ravel(), table.ravel(), weight.ravel()
    rows, spikes = np.empty(slots * features, np.int64), np.empty(neurons, float32)
    for a in range(decisions):
        for i in range(channels):
            n = a * channels + i
            _find_rows(bins, n, table.shape, rows)
            for t in range(slots):
                for h in range(0, neurons, WIDTH):
                    voltage = _compute_current(flat_table, rows, t * features, features, h)
                    voltage += load_lanes(decay, h) * load_lanes(previous, n * neurons + h) * mask[t, a]
                    store_lanes(spikes, h, voltage >= THRESHOLD)
                    store_lanes(previous, n * neurons + h, voltage * (voltage < THRESHOLD))
                for o in range(outputs):
                    sums = broadcast(0)
                    for h in range(0, neurons, WIDTH):
                        sums += load_lanes(flat_weight, o * neurons + h) * load_lanes(spikes, h)
                    out[o, t, a, i] = sum_lanes(sums) + bias[o]
    return bins, out, new_state


@fma_kernel
def backward(
    out_grad: np.ndarray,
    bins: np.ndarray,
    mask: np.ndarray,
    state: np.ndarray,
    table: np.ndarray,
    decay: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients of the last four arguments. Recomputing the voltages is faster than storing them."""
    (outputs, slots, decisions, channels), features, neurons = out_grad.shape, len(bins), len(decay)
    table_grad, weight_grad = np.zeros(table.size, float32), np.zeros(weight.size, float32)
    decay_grad, flat_state, flat_table, flat_weight = np.zeros_like(decay), state.ravel(), table.ravel(), weight.ravel()
    rows = np.empty(slots * features, np.int64)
    voltages, previous_voltages = np.empty(slots * WIDTH, float32), np.empty(slots * WIDTH, float32)
    for a in range(decisions):
        for i in range(channels):
            n = a * channels + i
            _find_rows(bins, n, table.shape, rows)
            for h in range(0, neurons, WIDTH):
                previous, lane_decay = load_lanes(flat_state, n * neurons + h), load_lanes(decay, h)
                for t in range(slots):
                    previous *= mask[t, a]
                    voltage = _compute_current(flat_table, rows, t * features, features, h) + lane_decay * previous
                    store_lanes(previous_voltages, t * WIDTH, previous)
                    store_lanes(voltages, t * WIDTH, voltage)
                    previous = voltage * (voltage < THRESHOLD)
                previous_grad, lane_decay_grad = broadcast(0), load_lanes(decay_grad, h)
                for t in range(slots - 1, -1, -1):
                    voltage, spike_grad = load_lanes(voltages, t * WIDTH), broadcast(0)
                    for o in range(outputs):
                        offset, grad = o * neurons + h, out_grad[o, t, a, i]
                        spike_grad += load_lanes(flat_weight, offset) * grad
                        store_lanes(
                            weight_grad, offset, load_lanes(weight_grad, offset) + (voltage >= THRESHOLD) * grad
                        )
                    slope = (1 - (voltage - THRESHOLD).abs() * (1 / SURROGATE_WIDTH)).clamp_min(0.0)
                    voltage_grad = spike_grad * slope * (1 / SURROGATE_WIDTH) + previous_grad * (voltage < THRESHOLD)
                    voltage_grad *= voltage_grad.abs() > 1e-20  # Denormal numbers are slow.
                    lane_decay_grad += voltage_grad * load_lanes(previous_voltages, t * WIDTH)
                    previous_grad = voltage_grad * lane_decay * mask[t, a]
                    for f in range(features):
                        offset = rows[uint64(t * features + f)] + h
                        store_lanes(table_grad, offset, load_lanes(table_grad, offset) + voltage_grad)
                store_lanes(decay_grad, h, lane_decay_grad)
    bias_grad = out_grad.reshape(outputs, -1).sum(axis=1)
    return table_grad.reshape(table.shape), decay_grad, weight_grad.reshape(weight.shape), bias_grad
