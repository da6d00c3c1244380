"""The neuron's dynamics on a time grid.

With V measured from rest, and for each of the two synapse types,

    dV/dt = −V/τ_m + (I_exc + I_inh + I_bias)/C,    dS/dt = −S/τ + J,    dJ/dt = −J/τ.

An input spike of weight w adds w·e/τ to J, so that S peaks at w after τ. At the threshold the neuron fires, and V is
held at the reset value for the refractory period while the synapses continue.

A current-based synapse has I = S. The system is then linear, and one step is a product with its matrix exponential.
A conductance-based synapse has I = S·(E − V), with reversal potential E. S and J remain exact, and
`_advance_conductance` integrates V.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm
from scipy.special import gammainc

from d2d_env.core.jit import fma_kernel
from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.settings import NeuronSettings

J_EXC, S_EXC, J_INH, S_INH, V, ONE = range(6)
Indices = NDArray[np.int64]


class Membrane:
    """The state of one neuron, initially at rest."""

    def __init__(self, neuron: NeuronSettings) -> None:
        self.neuron = neuron
        self._constants = _compute_constants(neuron)
        self._state = np.zeros(6)  # J_exc, S_exc, J_inh, S_inh, V, remaining refractory steps.

    def advance_steps(self, exc_counts: Floats, inh_counts: Floats, above_rest_mv: Floats, spikes: Indices) -> int:
        """Take one time step per count and return the number of output spikes. All arrays have shape (T,).

        Counts arrive at the end of their step. `above_rest_mv` receives V at the end of each step, and the start of
        `spikes` receives the indices of the steps that fired.
        """
        advance: Callable = _advance_current if self.neuron.synapse == "current" else _advance_conductance
        return advance(*self._constants, self._state, exc_counts, inh_counts, above_rest_mv, spikes)


def compute_synaptic_currents(
    neuron: NeuronSettings, exc_counts: Floats, inh_counts: Floats, voltage_mv: Floats
) -> tuple[Floats, Floats]:
    """Return the excitatory and inhibitory currents in pA at the end of each step, for a run from rest."""
    p, exc_jump, inh_jump, *_ = _compute_constants(neuron)
    exc = _filter_counts(exc_counts, exc_jump, p[J_EXC, J_EXC], p[S_EXC, J_EXC])
    inh = _filter_counts(inh_counts, inh_jump, p[J_INH, J_INH], p[S_INH, J_INH])
    if neuron.synapse == "current":
        return exc, inh
    return exc * (neuron.exc_reversal_mv - voltage_mv), inh * (neuron.inh_reversal_mv - voltage_mv)


@lru_cache(maxsize=16)
def _compute_constants(neuron: NeuronSettings) -> tuple:
    """Return the leading arguments of the kernel for `neuron.synapse`."""
    system = np.zeros((6, 6))
    for j, s, tau_ms in (J_EXC, S_EXC, neuron.tau_exc_ms), (J_INH, S_INH, neuron.tau_inh_ms):
        system[j, j] = system[s, s] = -1 / tau_ms
        system[s, j] = 1
        system[V, s] = 1 / neuron.capacitance_pf
    system[V, V] = -1 / neuron.tau_membrane_ms
    system[V, ONE] = neuron.bias_pa / neuron.capacitance_pf
    is_current = neuron.synapse == "current"
    constants = (
        expm(system * neuron.time_step_ms),
        (neuron.exc_weight_pa if is_current else neuron.exc_weight_ns) * math.e / neuron.tau_exc_ms,
        (neuron.inh_weight_pa if is_current else neuron.inh_weight_ns) * math.e / neuron.tau_inh_ms,
        neuron.threshold_mv - neuron.rest_mv,
        neuron.reset_mv - neuron.rest_mv,
        neuron.refractory_steps,
    )
    if is_current:
        return constants
    return (
        *constants,
        (neuron.time_step_ms / neuron.tau_membrane_ms, neuron.time_step_ms * neuron.bias_pa / neuron.capacitance_pf),
        (neuron.exc_reversal_mv - neuron.rest_mv, neuron.inh_reversal_mv - neuron.rest_mv),
        np.array([_compute_moments(neuron, neuron.tau_exc_ms), _compute_moments(neuron, neuron.tau_inh_ms)]),
    )


def _compute_moments(neuron: NeuronSettings, tau_ms: float) -> Floats:
    """Return the coefficients of S and J in ∫ g/C dt and in ∫ (t/h − ½)·g/C dt, where g = (S + J·t)·exp(−t/τ)."""
    step_ms = neuron.time_step_ms
    m0, m1, m2 = (math.factorial(k) * tau_ms ** (k + 1) * gammainc(k + 1, step_ms / tau_ms) for k in range(3))
    return np.array([m0, m1, m1 / step_ms - m0 / 2, m2 / step_ms - m1 / 2]) / neuron.capacitance_pf


@fma_kernel
def _advance_synapse(s: float, j: float, decay: float, rise: float, jump: float, count: float) -> tuple[float, float]:
    """Return an alpha synapse's S and J after one time step, at whose end `count` input spikes arrive."""
    return decay * s + rise * j, decay * j + jump * count


@fma_kernel
def _advance_current(
    p: Floats,
    exc_jump: float,
    inh_jump: float,
    threshold: float,
    reset: float,
    refractory_steps: int,
    state: Floats,
    exc_counts: Floats,
    inh_counts: Floats,
    voltage: Floats,
    spikes: Indices,
) -> int:
    j_exc, s_exc, j_inh, s_inh, v, refractory = state[0], state[1], state[2], state[3], state[4], int(state[5])
    exc_decay, exc_rise, v_j_exc, v_s_exc = p[J_EXC, J_EXC], p[S_EXC, J_EXC], p[V, J_EXC], p[V, S_EXC]
    inh_decay, inh_rise, v_j_inh, v_s_inh = p[J_INH, J_INH], p[S_INH, J_INH], p[V, J_INH], p[V, S_INH]
    leak, bias = p[V, V], p[V, ONE]
    num_spikes = 0
    for t in range(len(exc_counts)):
        if refractory:
            refractory -= 1
        else:
            v = leak * v + (bias + v_j_exc * j_exc + v_s_exc * s_exc + v_j_inh * j_inh + v_s_inh * s_inh)
            if v >= threshold:
                v, refractory = reset, refractory_steps
                spikes[num_spikes] = t
                num_spikes += 1
        s_exc, j_exc = _advance_synapse(s_exc, j_exc, exc_decay, exc_rise, exc_jump, exc_counts[t])
        s_inh, j_inh = _advance_synapse(s_inh, j_inh, inh_decay, inh_rise, inh_jump, inh_counts[t])
        voltage[t] = v
    state[0], state[1], state[2], state[3], state[4], state[5] = j_exc, s_exc, j_inh, s_inh, v, refractory
    return num_spikes


@fma_kernel
def _advance_conductance(
    p: Floats,
    exc_jump: float,
    inh_jump: float,
    threshold: float,
    reset: float,
    refractory_steps: int,
    leak_and_bias: tuple[float, float],
    reversals: tuple[float, float],
    moments: Floats,
    state: Floats,
    exc_counts: Floats,
    inh_counts: Floats,
    voltage: Floats,
    spikes: Indices,
) -> int:
    """Integrate dV/dt = −a(t)·V + b(t) with a fourth-order exponential integrator.

    With a0, b0 the integrals of a and b over the step and a1, b1 their first moments about its middle,

        V ← (V + φ·b0 + χ·(a0·b1 − a1·b0)) / (1 + φ·a0),

    where φ = (exp(a0) − 1)/a0 and χ = 12/a0 · ∫ (u − ½)·exp(a0·u) du over [0, 1]. Both are truncated Taylor series
    with positive terms, so the step is stable at any conductance.
    """
    j_exc, s_exc, j_inh, s_inh, v, refractory = state[0], state[1], state[2], state[3], state[4], int(state[5])
    exc_decay, exc_rise, inh_decay, inh_rise = p[J_EXC, J_EXC], p[S_EXC, J_EXC], p[J_INH, J_INH], p[S_INH, J_INH]
    (leak, bias), (exc_reversal, inh_reversal) = leak_and_bias, reversals
    exc_s0, exc_j0, exc_s1, exc_j1 = moments[0]
    inh_s0, inh_j0, inh_s1, inh_j1 = moments[1]
    num_spikes = 0
    for t in range(len(exc_counts)):
        if refractory:
            refractory -= 1
        else:
            exc0, exc1 = exc_s0 * s_exc + exc_j0 * j_exc, exc_s1 * s_exc + exc_j1 * j_exc
            inh0, inh1 = inh_s0 * s_inh + inh_j0 * j_inh, inh_s1 * s_inh + inh_j1 * j_inh
            a0, b0 = leak + exc0 + inh0, bias + exc_reversal * exc0 + inh_reversal * inh0
            a1, b1 = exc1 + inh1, exc_reversal * exc1 + inh_reversal * inh1
            phi = 1 + a0 * (1 / 2 + a0 * (1 / 6 + a0 * (1 / 24 + a0 * (1 / 120 + a0 * (1 / 720)))))
            chi = 1 + a0 * (1 / 2 + a0 * (3 / 20 + a0 * (1 / 30 + a0 * (1 / 168))))
            decay = 1 / (1 + phi * a0)
            v = decay * v + decay * (phi * b0 + chi * (a0 * b1 - a1 * b0))
            if v >= threshold:
                v, refractory = reset, refractory_steps
                spikes[num_spikes] = t
                num_spikes += 1
            elif v < inh_reversal:  # The moment term can overshoot if a0 ≫ 1 and a synapse is faster than the step.
                v = inh_reversal
        s_exc, j_exc = _advance_synapse(s_exc, j_exc, exc_decay, exc_rise, exc_jump, exc_counts[t])
        s_inh, j_inh = _advance_synapse(s_inh, j_inh, inh_decay, inh_rise, inh_jump, inh_counts[t])
        voltage[t] = v
    state[0], state[1], state[2], state[3], state[4], state[5] = j_exc, s_exc, j_inh, s_inh, v, refractory
    return num_spikes


@fma_kernel
def _filter_counts(counts: Floats, jump: float, decay: float, rise: float) -> Floats:
    """Return S at the end of each step. The kernels above do not record it, which keeps them fast."""
    output, s, j = np.empty(len(counts)), 0.0, 0.0
    for t in range(len(counts)):
        s, j = _advance_synapse(s, j, decay, rise, jump, counts[t])
        output[t] = s
    return output
