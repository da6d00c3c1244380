"""The vectorised functions and random numbers, against numpy, scipy and SplitMix64's known output."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from d2d_env.core import fastmath


def test_log_and_exp_have_single_precision():
    x = np.geomspace(1e-37, 1e38, 5001).astype(np.float32)
    assert_allclose([fastmath.log(value) for value in x], np.log(x.astype(float)), rtol=3e-7, atol=3e-7)
    x = np.linspace(-40, 87, 5001, dtype=np.float32)
    assert_allclose([fastmath.exp(value) for value in x], np.exp(x.astype(float)), rtol=1e-5)


def test_random_bits_match_splitmix64():
    bits = [fastmath.draw_bits(np.uint64(0), n) for n in range(3)]
    assert bits == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_complex_normals_match_box_muller():
    for bits in np.random.default_rng(0).integers(2**64, size=2000, dtype=np.uint64):
        radius, angle = np.sqrt(-np.log(((int(bits) >> 33) + 0.5) / 2**31)), 2 * np.pi * (int(bits) % 2**32) / 2**32
        assert_allclose(
            fastmath.convert_to_complex_normal(bits), [radius * np.cos(angle), radius * np.sin(angle)], atol=1e-5
        )


def test_extreme_draws_are_finite():
    for bits in np.array([0, 2**64 - 1, 2**31, 2**63], np.uint64):
        assert np.isfinite(fastmath.convert_to_complex_normal(bits)).all()


def test_streams_of_adjacent_keys_are_normal_and_uncorrelated():
    keys = np.arange(8, dtype=np.uint64)
    draws = fastmath.draw_normals(np.hstack([fastmath.derive_child_keys(keys, n) for n in range(3)]), 40_000)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(np.vstack([draws[:, 1:], draws[:, :-1]])) - np.eye(48)).max() < 0.025


def test_log64_has_double_precision():
    values = np.append(np.geomspace(1e-300, 1e300, 2001), 1 + np.geomspace(1e-15, 1, 200))
    assert [fastmath.log64(x) for x in values] == pytest.approx(np.log(values), rel=2e-15, abs=0)
