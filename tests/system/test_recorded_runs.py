"""Training on a SUMO trace, which the run does not need once it has started."""

import shutil
from pathlib import Path

import pytest
from env_cases import TRACES
from PIL import Image
from tiny_runs import build_tiny_task, measure_lead_over_random, shared_ray, train_task  # noqa: F401

from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.tasks.d2d import D2DTask

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_sumo_trace_trains_resumes_evaluates_and_renders_after_it_is_deleted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(D2DTask, "draw_figures", lambda *args: {})
    road = {"env.tracks": shutil.copy(TRACES / "road.xml", "road.xml"), "env.num_channels": 3, "env.num_pairs": 2}
    task = build_tiny_task(
        {**road, "env.bs_position": [200, 300], "steps": 640, "actor.kind": "mlp", "num_env_runners": 1}
    )
    Path("road.xml").unlink()  # So the runner cannot read it.
    train_task(Path("run"), task)
    assert main(["train", "--resume", "run", "--steps=9600", "--num-env-runners=0"]) == 0
    assert "20 episodes cut from the training recording" in " ".join(capsys.readouterr().out.split())
    assert measure_lead_over_random(load_policy("run")) > 0.2
    changes = f"env.tracks={TRACES / 'road_geo.xml'}", "env.bs_position=null"
    assert main(["evaluate", "run", "--episodes=2", "--set", *changes]) == 0
    assert 'tracks="road_geo.xml"' in capsys.readouterr().out
    assert main(["render", "run", "--slots=3", "--out=road.gif"]) == 0
    with Image.open("road.gif") as gif:
        assert gif.n_frames == 3
