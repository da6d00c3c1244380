"""The env's docs pages: their code runs, and their tables of settings match `Scenario`."""

import ast
import re
from pathlib import Path

import pytest

from d2d_env import Scenario
from d2d_env.presets import PRESETS
from d2d_env.settings.traffic import Traffic

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["baselines", "d2d", "networks", "path-loss", "positions", "recordings", "traffic"])
def test_each_code_block_runs_and_prints(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL):
        exec(block, {})
        assert capsys.readouterr().out


@pytest.mark.parametrize("preset", PRESETS)
def test_settings_page_lists_every_setting_with_its_default(preset):
    tables, _, presets = (DOCS / "settings.md").read_text("utf-8").partition("## Presets")
    documented = []
    for names, defaults in re.findall(r"(?m)^\| (`.+?`) \| (`.+?`) \|", tables):
        documented += zip(re.findall("`(.+?)`", names), re.findall("`(.+?)`", defaults), strict=True)
    for row in re.findall(rf"(?m)^\| `{preset}` .*", presets):
        documented += re.findall(r"`(\w+)=(.+?)`", row)
    values = {key: ast.literal_eval(value) for key, value in documented} | {"preset": preset}
    if values["traffic"]:
        values |= {"traffic": Traffic.parse(values["traffic"]), "reward": "queue"}
    actual = dict(Scenario.parse({"preset": preset}))
    assert values == actual | {"cell_radius_m": round(actual["cell_radius_m"], 2)}
