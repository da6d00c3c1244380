"""A Gaussian process with a given correlation: white noise through a normalised lattice filter."""

import numpy as np
from numpy import float32

from d2d_env.core.jit import kernel, simd_inline, simd_kernel

_WHITE_NOISE_FRACTION = 1e-6  # Of the power. A strictly band-limited spectrum has no stable filter.


@kernel
def fit_lattice(correlations: np.ndarray) -> np.ndarray:
    """Return reflection coefficients (B, lags, N) from correlations (lags, B, N) from lag 1 (Levinson–Durbin)."""
    lags, num_envs, count = correlations.shape
    out = np.empty((num_envs, lags, count), float32)
    target, weights, previous = np.empty(lags), np.empty(lags), np.empty(lags)
    for b, n in np.ndindex(num_envs, count):
        for m in range(lags):
            target[m] = correlations[m, b, n] * (1 - _WHITE_NOISE_FRACTION)
        error = 1.0
        for m in range(lags):
            residual = target[m]
            for k in range(m):
                previous[k] = weights[k]
                residual -= weights[k] * target[m - 1 - k]
            out[b, m, n] = weights[m] = residual / error
            for k in range(m):
                weights[k] -= weights[m] * previous[m - 1 - k]
            error *= 1 - weights[m] ** 2
    return out


@simd_inline
def compute_innovation_weight(rho: float32) -> float32:
    """Return √(1 − ρ²), the weight of new noise that keeps the power at 1."""
    return np.sqrt(max(float32(1) - rho * rho, float32(0)))


@simd_kernel
def step_lattice(noise: np.ndarray, reflections: np.ndarray, state: np.ndarray) -> None:
    """Advance a normalised lattice filter by one step, replacing the white `noise` (B, N) by the output.

    Each stage is a rotation, so `state` (B, lags, N) stays white with unit power, even when the speeds change.
    """
    lags = state.shape[1]
    for b in range(len(noise)):
        row, signal = b % len(reflections), noise[b]
        for m in range(lags - 1, -1, -1):
            stage, delayed, next_state = reflections[row, m], state[b, m], state[b, (m + 1) % lags]
            for n in range(len(signal)):
                rho, weight = stage[n], compute_innovation_weight(stage[n])
                if m < lags - 1:
                    next_state[n] = weight * delayed[n] - rho * signal[n]
                signal[n] = weight * signal[n] + rho * delayed[n]
        state[b, 0] = signal
