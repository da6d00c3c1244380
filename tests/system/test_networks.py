"""Networks other than the paper's cell learn."""

import pytest
from tiny_runs import build_tiny_task, measure_lead_over_random, train_task

NETWORKS = {
    "adhoc": {"preset": "adhoc", "num_pairs": 10, "square_side_m": 150, "num_channels": 1, "num_power_levels": 1},
    "multicell": {"preset": "multicell", "num_base_stations": 3, "num_pairs": 6, "num_channels": 2},
    "three cells": {
        "num_base_stations": 3,
        "access": "sharing",
        "num_pairs": 6,
        "num_channels": 2,
        "power_levels": "db",
    },
}


@pytest.mark.parametrize(
    ("name", "changes", "lead"),
    [
        ("adhoc", {"algo": "ac"}, 0.25),
        ("adhoc", {"env.observation": "local"}, 0.1),  # A link then knows nothing of its neighbours.
        ("multicell", {}, 0.25),
        ("three cells", {"env.observation": "reports", "mean_field": True}, 0.25),
    ],
    ids=str,
)
def test_a_network_learns_from_random_weights(tmp_path, name, changes, lead):
    task = build_tiny_task({"steps": 10_000} | {f"env.{key}": value for key, value in NETWORKS[name].items()} | changes)
    assert measure_lead_over_random(train_task(tmp_path, task).load()[1]) > lead
