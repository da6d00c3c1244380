"""A seed gives the results that it gave in the release of format 3. Never record these again."""

from pathlib import Path

import numpy as np
import pytest
from release_results import CASES


@pytest.mark.parametrize("case", CASES)
def test_seeded_results_match_the_release(case, tmp_path):
    with np.load(Path(__file__).parents[1] / "stored" / "3-results.npz") as stored:
        expected = {key.removeprefix(f"{case}/"): stored[key] for key in stored if key.startswith(f"{case}/")}
    actual = CASES[case](tmp_path)
    assert actual.keys() == expected.keys()
    for key, values in expected.items():  # Processors round float32 differently. One Adam step is 2e-3 or more.
        np.testing.assert_allclose(actual[key], values, rtol=1e-4, atol=2e-4, err_msg=key)
