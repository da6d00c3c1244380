"""Pooled seeds and paired differences."""

import numpy as np
import pytest
from scipy import stats

from d2d_env.metrics import Ratio
from d2d_env.metrics.estimate import Estimate


def build_estimate(*seeds):
    return Estimate.from_ratios([Ratio.from_samples(np.array(values, float)) for values in seeds])


def test_difference_interval_equals_paired_t_test():
    first, second = [10, 52, 31, 75], [9, 49, 30, 71]
    difference = build_estimate(first).subtract(build_estimate(second))
    low, high = stats.ttest_rel(first, second).confidence_interval()
    assert (difference.value - difference.interval, difference.value + difference.interval) == pytest.approx(
        (low, high)
    )


@pytest.mark.parametrize(("seed_spread", "episode_spread"), [(1, 0), (0, 1), (1, 3)])
def test_pooled_interval_has_nominal_coverage(seed_spread, episode_spread):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        pooled = build_estimate(*(rng.normal(5, seed_spread, (4, 1)) + rng.normal(0, episode_spread, 20)))
        covered.append(abs(pooled.value - 5) < pooled.interval)
    assert 0.93 < np.mean(covered) < 0.99


def test_undefined_seed_is_ignored():
    assert build_estimate([1, 3], [np.nan, np.nan], [5, np.nan]).value == 3.5
    assert np.isnan(build_estimate([np.nan, np.nan]).subtract(build_estimate([1, 2])).interval)
