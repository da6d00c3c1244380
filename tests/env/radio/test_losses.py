"""The path-loss lookup tables that moving nodes use."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.radio.links import find_paths
from d2d_env.radio.losses import Losses
from d2d_env.radio.pathloss_models import MODELS
from d2d_env.radio.propagation import build_pathloss

SETTINGS = [*MODELS, {"model": "winner2-b1", "los": False}, {"model": "default", "bs_height_m": 25}]


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("link", ["bs", "d2d"])
def test_table_matches_formula_at_every_distance(setting, link):
    paths = find_paths(Scenario(num_channels=200, num_pairs=1))
    models = {kind: build_pathloss(setting if kind == link else "default", kind, 2) for kind in ("bs", "d2d")}
    losses, rng = Losses(models, paths, paths.target == 0, 0.5), np.random.default_rng(0)
    nodes_m = 10 ** rng.uniform(-1, 5, (200, 203)) * np.exp(7j * rng.random((200, 203)))
    nodes_m[:, [0, -1]] = 0, 0.3  # So every CU is at any distance from the BS and from the receiver.
    by_formula_db = losses.begin_episode(nodes_m, np.arange(200, dtype=np.uint64))
    assert_allclose(losses.update_losses(nodes_m), by_formula_db, atol=1e-4, rtol=0)


def test_user_pathloss_is_called_in_every_slot():
    losses_db = iter(range(60, 100, 10))
    pathloss = {"d2d_pathloss": lambda distance_m: np.full_like(distance_m, next(losses_db))}
    env = BatchedD2DEnv(num_pairs=1, mobility=True, fading=False, shadowing_db=0, **pathloss)
    env.reset(0)
    for gain in 1e-7, 1e-8, 1e-9:
        env.step([[0]])
        assert_allclose(env.gains().tx_to_rx, gain, rtol=1e-5)
