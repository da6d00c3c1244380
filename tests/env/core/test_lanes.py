"""Lanes against NumPy."""

import numba
import numpy as np
from env_cases import limit_examples
from hypothesis import given
from hypothesis import strategies as st

from d2d_env.core.lanes import WIDTH, broadcast, load_lanes, load_rows, select_if_greater, store_lanes, sum_lanes


@numba.njit(error_model="numpy")
def apply_lane_operations(a, b, scalar, out):
    x, y = load_lanes(a, 3), load_rows(b, 1, WIDTH + 2, 2)[1]
    accumulator = x
    accumulator += y
    accumulator *= 2
    results = (
        *(x + y, x - scalar, scalar - x, x * y, x / y, 3 / x, True * x, accumulator),
        *(x > y, x >= y, x < scalar, scalar <= x, x.clamp_min(y), x.clamp_max(scalar), select_if_greater(x, y, 7, x)),
        *(x.abs(), x.abs().sqrt(), x.abs().log(), x.exp(), broadcast(scalar), broadcast(sum_lanes(x.abs()))),
    )
    for n in range(len(results)):
        store_lanes(out, 1 + n * WIDTH, results[n])


def apply_numpy_operations(x, y, scalar):
    return [
        *(x + y, x - scalar, scalar - x, x * y, x / y, 3 / x, x, 2 * (x + y)),
        *(x > y, x >= y, x < scalar, scalar <= x, np.maximum(x, y), np.minimum(x, scalar), np.where(x > y, 7, x)),
        *(abs(x), abs(x) ** 0.5, np.log(abs(x)), np.exp(x.clip(-40)), scalar + 0 * x, abs(x).sum() + 0 * x),
    ]


@limit_examples(30)
@given(st.integers(0, 999), st.sampled_from([1e-6, 1, 80]))
def test_lane_operations_match_numpy(seed, scale):
    a, b = np.random.default_rng(seed).uniform(-scale, scale, (2, 3 * WIDTH)).astype(np.float32)
    x, y = a[3:][:WIDTH], b[WIDTH + 3 :][:WIDTH]
    y[:3] = x[:3]  # Ties distinguish > from ≥.
    expected = np.array(apply_numpy_operations(x.astype(float), y.astype(float), float(x[5])))
    out = np.full(expected.size + 2, 9, np.float32)
    apply_lane_operations(a, b, float(x[5]), out)
    np.testing.assert_allclose(out[1:-1].reshape(expected.shape), expected, rtol=1e-5, atol=1e-30)
    assert out[0] == out[-1] == 9
