"""The link model: SINR and rate. `interference.py` sums the interference, and `objectives.py` has the utility.

On channel i, with p a transmit power and g a gain, equations 2 and 3 of Ye et al. are

    SINR of the CU = p_i · g_iB / (p_j · g_jB + noise)
    SINR of pair j = p_j · g_j  / (p_i · g_ij + noise)

With several cells or shared channels, each denominator has a term for every other transmitter on the channel.

The slot, the references, the baselines, the features and the action values all call these formulas, so an edit of
`compute_rate` changes them all. Only FP and WMMSE keep their update rules, which are derived from Shannon's rate.
All values are linear. `radio` is the `Constants`, or any object with `max_sinr` and `inverse_gap`.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np

from d2d_env.core.elementwise import Value, exp2, log2, minimum
from d2d_env.core.jit import formula
from d2d_env.objectives import compute_utility
from d2d_env.radio.constants import AnyConstants


@formula
def compute_sinr(signal: Value, interference: Value, noise: Value) -> Value:
    """Compute equations 2 and 3, without the cap. The three received powers have the same unit."""
    return signal / (interference + noise)


@formula
def cap_sinr(sinr: Value, radio: AnyConstants) -> Value:
    """Clamp an SINR to the receiver's maximum."""
    return minimum(sinr, radio.max_sinr)


@formula
def compute_rate(sinr: Value, radio: AnyConstants) -> Value:
    """Compute Shannon's rate in bit/s/Hz. A replacement must be non-decreasing, and 0 at an SINR of 0."""
    return log2(1 + cap_sinr(sinr, radio) * radio.inverse_gap)


@formula
def get_min_cu_sinr(radio: AnyConstants, absent_cus: np.ndarray | None, b: int, cu: int) -> float:
    """Get the SINR that a CU of env `b` must keep for its cell's pairs to succeed on its channel (constraint 5).

    `absent_cus` is the mask (B, K·I) of the CUs that are off air, which impose no constraint.
    """
    if absent_cus is None:
        return radio.min_cu_sinr
    return 0.0 if absent_cus[b, cu] else radio.min_cu_sinr


# Search kernels multiply factors of 2^rate instead of adding rates. For Shannon's rate the compiler cancels exp2
# against log2, so their inner loops have no logarithm. For any other rate they are slower, and still correct.


@formula
def compute_rate_factor(sinr: float, radio: AnyConstants) -> float:
    """Compute 2^rate, a CU's factor in 2^objective. For kernels only."""
    return exp2(compute_rate(sinr, radio))


@formula
def compute_utility_factor(sinr: float, radio: AnyConstants) -> float:
    """Compute 2^utility, a pair's factor in 2^objective. For kernels only."""
    return exp2(compute_utility(compute_rate(sinr, radio)))


@cache
def is_shannon_sum_rate() -> bool:
    """Check whether both factors equal 1 + SINR, which the optimum's fast search over power levels requires."""
    sinr = np.append(0, np.geomspace(1e-4, 1e16, 2001))  # Steps of 0.1 dB, over any SINR that a radio can have.
    rate = compute_rate(sinr, SimpleNamespace(max_sinr=np.inf, inverse_gap=1.0))
    return np.allclose(np.exp2([rate, compute_utility(rate)]), 1 + sinr, rtol=1e-12, atol=0)
