"""TR 38.901's path loss and LOS probability against Sionna's."""

import numpy as np
import pytest
import torch
from sionna.phy.channel.tr38901 import PanelArray, UMaScenario, UMiScenario

from d2d_env.radio.pathloss_models import MODELS
from d2d_env.radio.propagation import build_pathloss

DISTANCES_M = np.geomspace(10, 5000, 40)


def build_sionna_scenario(kind, carrier_ghz, bs_height_m, device_height_m, los):
    """One BS at the origin, and an outdoor device at each distance."""
    array = PanelArray(1, 1, "single", "V", "omni", carrier_ghz * 1e9, precision="double")
    scenario = kind(carrier_ghz * 1e9, "low", array, array, "uplink", precision="double")
    devices = torch.tensor([[[distance_m, 0, device_height_m] for distance_m in DISTANCES_M]], dtype=torch.float64)
    bs = torch.tensor([[[0, 0, bs_height_m]]], dtype=torch.float64)
    indoor = torch.zeros(devices.shape[:2], dtype=torch.bool)
    scenario.set_topology(devices, bs, 0 * devices, 0 * bs, 0 * devices, indoor, los)
    return scenario


@pytest.mark.parametrize("carrier_ghz", [0.7, 2, 28])
@pytest.mark.parametrize(
    ("name", "kind", "bs_height_m", "device_height_m"),
    [
        ("tr38901-uma", UMaScenario, 25, 1.5),
        ("tr38901-uma", UMaScenario, 35, 13),
        ("tr38901-umi", UMiScenario, 10, 1.5),
        ("tr38901-umi", UMiScenario, 6, 22.5),
    ],
)
def test_tr38901_agrees_with_sionna(name, kind, bs_height_m, device_height_m, carrier_ghz):
    heights = {"bs_height_m": bs_height_m, "device_height_m": device_height_m}
    drawn = build_pathloss({"model": name, **heights}, "bs", carrier_ghz)
    free_space_db = 20 * np.log10(4 * np.pi * DISTANCES_M * carrier_ghz / 0.299792458)
    for los, margin in (True, -1e-9), (False, 1e-9):
        reference = build_sionna_scenario(kind, carrier_ghz, bs_height_m, device_height_m, los)
        loss_db, draws = reference.basic_pathloss.numpy().ravel(), reference.los_probability.numpy().ravel() + margin
        formula_db = MODELS[name].function(DISTANCES_M, "bs", carrier_ghz, los=los, **heights)
        assert formula_db == pytest.approx(loss_db, abs=1e-5)
        # Draws just under and just over their probability. UMa's LOS dips below free space around 100 m.
        assert drawn(DISTANCES_M, draws.copy) == pytest.approx(np.maximum(loss_db, free_space_db), abs=1e-5)
