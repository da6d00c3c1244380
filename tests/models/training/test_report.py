"""The report's page, its verdict and its curves."""

import re
from base64 import b64decode

import numpy as np
import pytest
from untrained import make_untrained_run

from rllib_models.plots import smooth_curve
from rllib_models.tasks.d2d_tables import build_verdict
from rllib_models.training.report import write_report
from rllib_models.training.run_directory import RunDirectory

SMALL = {"num_channels": 3, "num_pairs": 2, "num_power_levels": 2, "max_cycles": 4}


def test_report_is_self_contained_escaped_and_names_the_actor(tmp_path):
    run_directory = RunDirectory(make_untrained_run(tmp_path / "<script>&", SMALL, kind="mlp"))
    with run_directory.config_file.open("a") as file:
        file.write("# </pre><script>\n")
    (run_directory.path / "metrics.csv").write_text(
        "steps,elapsed_s,score,reward,access_rate,collision_rate\n5,1,nan,1,1,0\n"
    )
    task, policy = run_directory.load()
    write_report(task, run_directory, policy, results := task.evaluate(policy, 5))
    page, scores, lead = run_directory.report_file.read_text("utf-8"), results["scores"], results["lead"]
    assert "<script" not in page
    assert "PPO, MLP (per channel, shared), seed 0" in page
    assert "<h1>&lt;script&gt;&amp;</h1>" in page
    sources = [source.removeprefix("data:image/png;base64,") for source in re.findall(r'(?:src|href)="(.*?)"', page)]
    files = [(run_directory.path / f"{name}.png").read_bytes() for name in ("network", "learning")]
    assert list(map(b64decode, sources)) == files
    assert page.index(f"The policy scores {scores['policy']['score']:.3f}") < page.index("<table")
    assert f"<td>{scores['policy']['jain_index']:.3f} ± " in page
    rivals = [one["score"] for name, one in scores.items() if name != "policy" and "everything" not in one["knows"]]
    assert lead["score"] == pytest.approx(scores["policy"]["score"] - max(rivals))


@pytest.mark.parametrize(
    ("lead", "interval", "words"),
    [(0.03, 0.01, "beats keep"), (-0.03, 0.01, "trails keep"), (0.03, 0.04, "do not tell"), (0.5, None, "do not tell")],
)
def test_the_verdict_claims_only_what_the_interval_shows(lead, interval, words):
    scores = {"score": 0.8, "score_interval": interval, "starved_share": 0, "cu_outage": None, "cu_rate_loss": None}
    results = {
        "scores": {"policy": scores, "optimum": {}},
        "lead": {"over": "keep", "score": lead, "score_interval": interval},
    }
    assert words in build_verdict(results, "some episodes")[1]


def test_smoothing_keeps_a_rise_and_removes_noise():
    rise = np.minimum(np.arange(400.0), 100)
    assert smooth_curve(rise)[:80] == pytest.approx(rise[:80])
    assert np.abs(smooth_curve(rise + 10 * (-1) ** np.arange(400)) - rise)[130:].max() < 0.5
