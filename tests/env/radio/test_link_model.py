"""The link model's formulas on each array type, and the forms that are derived from them."""

import numba
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import Scenario
from d2d_env.baselines.estimates import get_limits
from d2d_env.core.lanes import WIDTH, load_lanes, store_lanes
from d2d_env.radio.link_model import compute_rate, compute_utility_factor, is_shannon_sum_rate

LIMITS = get_limits(Scenario(snr_gap_db=3, max_sinr_db=20))
SINRS = np.append(0, np.geomspace(1e-2, 1e3, WIDTH - 1))
RATES = np.log2(1 + np.minimum(SINRS, 100) / 10**0.3)


def test_rate_is_equal_for_arrays_scalars_and_lanes():
    lanes = SINRS.astype(np.float32)
    numba.njit(lambda values, limits: store_lanes(values, 0, compute_rate(load_lanes(values, 0), limits)))(
        lanes, LIMITS
    )
    compute_scalar = numba.njit(lambda sinr, limits: compute_rate(sinr, limits))
    assert_allclose(compute_rate(SINRS, LIMITS), RATES, rtol=1e-12)
    assert_allclose([compute_scalar(sinr, LIMITS) for sinr in SINRS], RATES, rtol=1e-12)
    assert_allclose(lanes, RATES, atol=1e-6)


def test_compiler_removes_logarithm_from_shannon_factor():
    """The speed of the slot and of the references depends on it."""
    compute_factor = numba.njit(lambda sinr, limits: compute_utility_factor(sinr, limits))
    expected = 1 + np.minimum(SINRS, LIMITS.max_sinr) * LIMITS.inverse_gap
    assert_array_equal([compute_factor(sinr, LIMITS) for sinr in SINRS], expected)
    assert "call reassoc double @llvm.log2" not in compute_factor.inspect_llvm(compute_factor.signatures[0])
    assert is_shannon_sum_rate()
