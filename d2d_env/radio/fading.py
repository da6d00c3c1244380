"""Fast fading: the factor on each link's mean gain, from slot to slot.

A user's model is a function (fading) -> |h|² of shape (B, num_links), called once per slot.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float32
from scipy.special import j0

from d2d_env.core.fastmath import convert_to_complex_normal, convert_to_uniform, derive_child_keys, draw_bits, log
from d2d_env.core.jit import simd_kernel
from d2d_env.core.plugins import Function, resolve_plugin, validate_result
from d2d_env.core.streams import Draws
from d2d_env.radio.lattice import compute_innovation_weight, fit_lattice, step_lattice
from d2d_env.radio.links import multiply_ends
from d2d_env.radio.topology import Topology

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

LIGHT_SPEED_M_PER_S = 299_792_458

JAKES_LAGS = 32
"""Jakes fading has the exact correlation up to this lag in slots, and the maximum-entropy extension beyond it."""


def compute_doppler_correlation(scenario: Scenario, speed_kmh: Any, lag: int = 1) -> Any:
    """Return J0(2π·f_d·lag·T): the correlation of h over `lag` slots when one end moves at `speed_kmh` (Jakes)."""
    doppler_hz_per_kmh = scenario.carrier_ghz * 1e9 / LIGHT_SPEED_M_PER_S / 3.6
    return j0(2 * np.pi * doppler_hz_per_kmh * scenario.slot_s * lag * speed_kmh)


def compute_power_correlation(scenario: Scenario) -> float:
    """Return the correlation of |h|² between consecutive slots at `speed_kmh`. A user's model counts as Jakes."""
    if scenario.fading == "independent":
        return 0.0
    return float(compute_doppler_correlation(scenario, scenario.speed_kmh)) ** 2 if scenario.fading else 1.0


@simd_kernel
def _multiply_path_ends(per_node: np.ndarray, runs: np.ndarray, num_paths: int) -> np.ndarray:
    out = np.empty((len(per_node), num_paths), per_node.dtype)
    for b in range(len(out)):
        multiply_ends(runs, per_node[b], out[b])
    return out


class Fading:
    """The fading state of B envs. A user's fading function receives this object.

    Attributes:
        slot: The index of the next slot, from 0.
        shape: (B, num_links), the shape that the function must return.
        memory: A dict for the function's own state. It is empty when an episode begins.
    """

    slot: int
    memory: dict[str, Any]

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        self._scenario, self._topology = scenario, topology
        self._coefficients: np.ndarray | None = None
        self._model = resolve_plugin(scenario.fading, MODELS, _call_user_model)

    def begin_episode(self, keys: np.ndarray) -> None:
        self.keys, self.memory = keys, {}
        if self._scenario.mobility:
            self._coefficients = None
        self.shape = self._topology.mean_gains.shape
        self.speed_changed_envs: np.ndarray | None = None  # Indices, or None if no speed changed in this slot.

    def compute_gains(self, slot: int) -> np.ndarray:
        """Return the float32 gains (B, num_links) of `slot`. Call it for each slot in order."""
        self.slot = slot
        return self._model(self, self._topology.mean_gains)

    def draws(self) -> Draws:
        """Return the source of this slot's random numbers."""
        return Draws(derive_child_keys(self.keys, self.slot))

    def correlation(self, lag: int = 1, envs: Any = slice(None), dtype: Any = np.float64) -> np.ndarray:
        """Return the correlation of h by Jakes: the product of J0(2π·f_d·lag·T) over the ends that move.

        Without mobility, every link has one end that moves at `speed_kmh`.

        Args:
            lag: The time difference in slots. Default 1.
            envs: An index into the batch. Default: all envs.
            dtype: The type of the result. Default float64.

        Returns:
            Shape (B, num_links), or (1, num_links) without mobility.
        """
        scenario, topology = self._scenario, self._topology
        speed_kmh = scenario.speed_kmh if topology.motion is None else topology.motion.speeds_kmh[envs]
        per_node = compute_doppler_correlation(scenario, speed_kmh, lag).astype(dtype)
        if topology.motion is None:
            return np.full((1, self.shape[1]), per_node)
        return topology.expand_to_links(_multiply_path_ends(per_node, topology.paths.runs, len(topology.paths.source)))

    def update_coefficients(self, compute: Callable[[Fading, Any], np.ndarray]) -> np.ndarray:
        """Return the cached `compute(self, envs)`, recomputed for the envs in which a speed changed."""
        if self._coefficients is None:
            self._coefficients = np.array(compute(self, slice(None)), order="C")
        elif self.speed_changed_envs is not None:
            self._coefficients[self.speed_changed_envs] = compute(self, self.speed_changed_envs)
        return self._coefficients


@simd_kernel
def _step_gauss_markov(
    keys: np.ndarray, slot: int, rho: np.ndarray, mean: np.ndarray, h: np.ndarray, gains: np.ndarray
) -> None:
    """h ← ρ·h + √(1−ρ²)·e and gains ← mean·|h|². Slot 0 draws h afresh. h is (2, B, N): real and imaginary."""
    count, has_past = mean.shape[1], float32(slot > 0)
    for b in range(len(keys)):
        key, row = keys[b], b % len(rho)
        for n in range(count):
            link_rho = rho[row, n] * has_past
            weight = compute_innovation_weight(link_rho)
            e_real, e_imag = convert_to_complex_normal(draw_bits(key, slot * count + n))
            real = link_rho * h[0, b, n] + weight * e_real
            imag = link_rho * h[1, b, n] + weight * e_imag
            h[0, b, n], h[1, b, n] = real, imag
            gains[b, n] = mean[b, n] * (real * real + imag * imag)


def _fit_gauss_markov(fading: Fading, envs: Any) -> np.ndarray:
    return fading.correlation(1, envs, float32)


def apply_gauss_markov(fading: Fading, mean: np.ndarray) -> np.ndarray:
    """Apply first-order Gauss–Markov Rayleigh fading, which matches Jakes's correlation only at a lag of 1."""
    if fading.slot == 0:
        fading.memory["h"] = np.zeros((2, *fading.shape), float32)
    gains = np.empty(fading.shape, float32)
    rho = fading.update_coefficients(_fit_gauss_markov)
    _step_gauss_markov(fading.keys, fading.slot, rho, mean, fading.memory["h"], gains)
    return gains


def _fit_jakes(fading: Fading, envs: Any) -> np.ndarray:
    correlations = np.array([fading.correlation(lag + 1, envs) for lag in range(JAKES_LAGS)])
    if (correlations == correlations[..., :1]).all():  # As without mobility. One fit then serves all links.
        return fit_lattice(correlations[..., :1].copy()).repeat(fading.shape[1], axis=2)
    return fit_lattice(correlations)


def apply_jakes(fading: Fading, mean: np.ndarray) -> np.ndarray:
    """Apply Rayleigh fading with Jakes's spectrum: an autoregressive fit to J0, as by Baddour and Beaulieu."""
    draws, (num_envs, count) = fading.draws(), fading.shape
    if fading.slot == 0:
        fading.memory["states"] = [draws.normal(JAKES_LAGS * count).reshape(num_envs, -1, count) for _ in range(2)]
    real, imag = draws.normal(count), draws.normal(count)
    reflections = fading.update_coefficients(_fit_jakes)
    for part, state in zip((real, imag), fading.memory["states"], strict=True):
        step_lattice(part, reflections, state)
    return mean * (real * real + imag * imag) / 2


@simd_kernel
def _draw_independent(keys: np.ndarray, slot: int, mean: np.ndarray, gains: np.ndarray) -> None:
    count = mean.shape[1]
    for b in range(len(keys)):
        key = keys[b]
        for n in range(count):
            uniform = convert_to_uniform(draw_bits(key, slot * count + n))
            gains[b, n] = -mean[b, n] * log(uniform)  # |h|² is exponential.


def apply_independent(fading: Fading, mean: np.ndarray) -> np.ndarray:
    """Apply Rayleigh fading that is independent between slots, at any speed."""
    gains = np.empty(fading.shape, float32)
    _draw_independent(fading.keys, fading.slot, mean, gains)
    return gains


def skip_fading(fading: Fading, mean: np.ndarray) -> np.ndarray:
    return mean


def _call_user_model(function: Function, fading: Fading, mean: np.ndarray) -> np.ndarray:
    power = validate_result("fading", function(fading), fading.shape, float32)
    if power.min() < 0:
        raise ValueError("the fading function must return |h|², which is never negative")
    return mean * power


MODELS: dict[Any, Callable[[Fading, np.ndarray], np.ndarray]] = {
    True: apply_gauss_markov,
    False: skip_fading,
    "jakes": apply_jakes,
    "independent": apply_independent,
}
