"""The features on a CPU. A block of decisions is processed at a time, with their channels contiguous in each row."""

from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import float32, uint64

from d2d_env.core.jit import kernel, njit_no_refcount
from d2d_env.core.lanes import WIDTH, load_rows, store_lanes
from d2d_env.observations.parts import LOW
from rllib_models.actors.features.filter_state import FilterState, update_filter_state
from rllib_models.actors.features.formulas import (
    ChannelEstimate,
    MaxPooled,
    MeanPooled,
    compute_features,
    compute_pooling_inputs,
    evaluate_power_levels,
)
from rllib_models.actors.features.inputs import (
    MEASUREMENTS,
    FeatureParameters,
    convert_to_linear,
    get_continuation_mask,
    get_row,
)
from rllib_models.actors.features.names import Features

ZERO, FLOOR = -1, -2
"""Column indices for a part that the observation lacks. They read as 0 and as `LOW`."""

_BLOCK_SIZE = 256  # Values per row, so that all rows stay in the cache.
_NUM_MEASUREMENTS = len(MEASUREMENTS)
_NUM_STATES, _NUM_ESTIMATES, _NUM_MEANS, _NUM_PEAKS, _NUM_FEATURES, _NUM_PARAMS = (
    len(fields._fields) for fields in (FilterState, ChannelEstimate, MeanPooled, MaxPooled, Features, FeatureParameters)
)


@njit_no_refcount
def _store_rows(rows: Any, values: tuple) -> None:
    for n in range(len(values)):
        store_lanes(rows[0], rows[1] + n * rows[2], values[n])


@njit_no_refcount
def _pool_channels(values: np.ndarray, start: int, channels: int, mean: bool) -> None:
    """Replace the values of a decision's channels by their mean or their maximum."""
    pooled = values[uint64(start)]
    if mean:
        for i in range(1, channels):
            pooled += values[uint64(start + i)]
        pooled /= float32(channels)
    else:
        for i in range(1, channels):
            pooled = max(pooled, values[uint64(start + i)])
    for i in range(channels):
        values[uint64(start + i)] = pooled


@kernel
def write_features(
    obs: np.ndarray,
    columns: np.ndarray,
    raw_params: np.ndarray,
    levels: np.ndarray,
    feature_indices: np.ndarray,
    old_state: np.ndarray,
    new_state: np.ndarray,
    out: np.ndarray,
    continuation_mask: np.ndarray,
) -> None:
    """Fill `new_state` (states, A·I), `out` (features, A·I) and `continuation_mask` (A,) from `obs` (A, D).

    `columns` has, for each row of the measurements, its first column in `obs` and the stride between channels.
    """
    params, channels = FeatureParameters(*to_fixed_tuple(raw_params, _NUM_PARAMS)), out.shape[1] // len(obs)
    block_decisions, num_reports = (
        min(max(_BLOCK_SIZE // channels, 1), len(obs)),
        (len(columns) - _NUM_MEASUREMENTS) // 3,
    )
    stride = -(-block_decisions * channels // WIDTH) * WIDTH
    inputs, states = np.zeros(len(columns) * stride, float32), np.zeros(_NUM_STATES * stride, float32)
    estimates, features = np.empty(_NUM_ESTIMATES * stride, float32), np.empty(_NUM_FEATURES * stride, float32)
    means, peaks = np.empty(_NUM_MEANS * stride, float32), np.empty(_NUM_PEAKS * stride, float32)

    for first in range(0, len(obs), block_decisions):
        count = min(block_decisions, len(obs) - first)
        start, size = first * channels, count * channels
        for row in range(len(columns)):
            column, step = columns[row, 0], columns[row, 1]
            for a in range(count):
                offset = row * stride + a * channels
                if step == 1:
                    for i in range(channels):
                        inputs[uint64(offset + i)] = obs[first + a, uint64(column + i)]
                elif step:
                    for i in range(channels):
                        inputs[uint64(offset + i)] = obs[first + a, uint64(column + i * step)]
                else:
                    value = obs[first + a, column] if column >= 0 else float32(0 if column == ZERO else LOW)
                    for i in range(channels):
                        inputs[uint64(offset + i)] = value
        for row in range(_NUM_STATES):
            for n in range(size):
                states[uint64(row * stride + n)] = old_state[row, uint64(start + n)]

        for n in range(0, size, WIDTH):
            measurements, reports = (inputs, n, stride), (inputs, _NUM_MEASUREMENTS * stride + n, stride)
            for row in range(3 * num_reports):
                store_lanes(inputs, reports[1] + row * stride, convert_to_linear(get_row(reports, row)))
            old = FilterState(*load_rows(states, n, stride, _NUM_STATES))
            new = update_filter_state(measurements, old, params)
            estimate = evaluate_power_levels(measurements, reports, num_reports, old, new, levels, params)
            mean, peak = compute_pooling_inputs(measurements, estimate, params)
            _store_rows((states, n, stride), new)
            _store_rows((estimates, n, stride), estimate)
            _store_rows((means, n, stride), mean)
            _store_rows((peaks, n, stride), peak)
            store_lanes(features, n, get_continuation_mask(measurements))
        for a in range(count):
            continuation_mask[first + a] = features[a * channels]
            for row in range(_NUM_MEANS):
                _pool_channels(means, row * stride + a * channels, channels, True)
            for row in range(_NUM_PEAKS):
                _pool_channels(peaks, row * stride + a * channels, channels, False)
        for n in range(0, size, WIDTH):
            estimate = ChannelEstimate(*load_rows(estimates, n, stride, _NUM_ESTIMATES))
            mean = MeanPooled(*load_rows(means, n, stride, _NUM_MEANS))
            peak = MaxPooled(*load_rows(peaks, n, stride, _NUM_PEAKS))
            values = compute_features((inputs, n, stride), estimate, mean, peak, channels, params)
            _store_rows((features, n, stride), values)

        for row in range(_NUM_STATES):
            for n in range(size):
                new_state[row, uint64(start + n)] = states[uint64(row * stride + n)]
        for row in range(len(feature_indices)):
            offset = feature_indices[row] * stride
            for n in range(size):
                out[row, uint64(start + n)] = features[uint64(offset + n)]
