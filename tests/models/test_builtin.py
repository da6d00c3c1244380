"""The shipped policy keeps its scores, and is what its config trains."""

import pytest

from d2d_env.baselines import BASELINES
from d2d_env.metrics import evaluate
from d2d_env.scenario import Scenario
from rllib_models import load_policy
from rllib_models.training import RunError
from rllib_models.training.config import build_task, find_config, read_values
from rllib_models.training.run_directory import RunDirectory


@pytest.mark.parametrize(
    ("changes", "min_score", "min_lead"),
    [
        ({}, 0.89, 0.03),
        ({"bandwidth_hz": 180e3}, 0.8, 0.05),
        ({"max_sinr_db": 20}, 0.84, 0.03),
        ({"speed_kmh": 30}, 0.85, 0),
        ({"num_pairs": 20, "num_channels": 15, "cell_radius_m": 900}, 0.75, 0.2),
    ],
    ids=str,
)
def test_general_outperforms_keep_mean_action(changes, min_score, min_lead):
    contenders = {"policy": load_policy("builtin:general"), "rule": BASELINES["keep-mean-action"]}
    scores = {name: result["score"] for name, result in evaluate(contenders, Scenario.parse(changes), 20).items()}
    assert scores["policy"] > max(min_score, scores["rule"] + min_lead)


@pytest.mark.parametrize("preset", ["adhoc", "multicell", "highway"])
def test_general_outperforms_random_on_unseen_presets(preset):
    contenders = {"policy": load_policy("builtin:general"), "random": BASELINES["random"]}
    scores = evaluate(contenders, Scenario.parse({"preset": preset, "max_cycles": 20}), 5)
    assert scores["policy"]["score"] > scores["random"]["score"]


def test_shipped_config_matches_weights():
    shipped, config = RunDirectory("builtin:general"), build_task(read_values(find_config("general"))).config
    assert shipped.load()[0].config == config
    assert shipped.read_trained_steps() >= config.steps


def test_unknown_builtin_suggests_closest_name():
    with pytest.raises(RunError, match="did you mean 'builtin:general'"):
        load_policy("builtin:genral")
