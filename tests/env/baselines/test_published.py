"""One row of each table that benchmarks/published.py prints."""

import importlib
import math
from pathlib import Path

import pytest

from d2d_env.core.intervals import compute_half_interval
from d2d_env.metrics import TEST_SEED


@pytest.fixture
def published(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("published")


def test_adhoc_matches_independent_implementation(published):
    row = published.compute_adhoc_row((2, 65), range(TEST_SEED, TEST_SEED + 150))
    for actual, expected in zip(row, published.ADHOC_CHECKS[2, 65], strict=True):
        assert actual.mean() == pytest.approx(
            expected, abs=2**0.5 * compute_half_interval(actual)
        )  # Both are means of 150 layouts.


def test_multicell_matches_nasir_and_guo_on_one_channel(published):
    row, figures = (
        published.compute_multicell_row((5, 20, 1), range(TEST_SEED, TEST_SEED + 60)),
        published.MULTICELL_PUBLISHED,
    )
    for name in "Their FP", "Their FP, delayed":
        tolerance = math.hypot(0.16, compute_half_interval(row[name]))  # Theirs are means of 10 drops.
        assert row[name].mean() == pytest.approx(figures[5, 20, 1][name], abs=tolerance)
    assert row["Random"].mean() == pytest.approx(figures[5, 20, 1]["Random"], abs=0.05)
    assert row["Our FP on their channels"].mean() == pytest.approx(1.80, abs=0.07)  # From a separate program.
