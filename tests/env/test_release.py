"""A seed gives the episodes that it gave in the first release. Never record these again."""

from pathlib import Path

import numpy as np
import pytest
from release_episodes import CASES, record_episodes


@pytest.mark.parametrize("name", CASES)
def test_seeded_episodes_match_the_first_release(name):
    with np.load(Path(__file__).parents[1] / "stored" / "1-episodes.npz") as recorded:
        np.testing.assert_allclose(
            record_episodes(name), recorded[name], atol=1e-4
        )  # Processors round float32 differently.
