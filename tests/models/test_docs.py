"""The README and the training pages: their code runs, their links resolve, and they name every setting."""

import re
from pathlib import Path

import pytest
from untrained import make_untrained_run

from rllib_models.actors.features.names import Features
from rllib_models.actors.settings import ActorSettings
from rllib_models.algorithms.config import D2DConfig
from rllib_models.learning.settings import ACSettings, PPOSettings
from rllib_models.spiking.settings import EventSettings, SpikingSettings

ROOT = Path(__file__).parents[2]
PAGES = "policy", "metrics", "actor", "energy"


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "first", "small":
        make_untrained_run(tmp_path / "runs" / name, {"max_cycles": 10})
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r'(?:\]\(|src=")(?!http)([^)"\s]+)', re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], link


def test_every_setting_feature_and_config_is_described():
    text = (ROOT / "docs/training.md").read_text("utf-8") + (ROOT / "docs/actor.md").read_text("utf-8")
    models = D2DConfig, PPOSettings, ACSettings, ActorSettings, EventSettings, SpikingSettings
    names = [name for model in models for name in model.model_fields]
    names += [*Features._fields, *(file.stem for file in ROOT.glob("rllib_models/configs/*.yaml"))]
    assert [name for name in names if f"`{name}`" not in text] == []
