"""docs/api.md is what its generator writes, and covers the names that the manual imports."""

import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
generator = runpy.run_path(str(DOCS / "generate_api.py"))


def test_the_reference_is_up_to_date():
    assert (DOCS / "api.md").read_text("utf-8") == generator["format_reference"](), "run `make docs`"


def test_the_reference_covers_every_function_and_class_that_the_manual_imports():
    manual = "\n".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    imported = {}
    exec("\n".join(re.findall(r"(?m)^from (?:d2d_env|rllib_models)\S* import .*", manual)), imported)
    expected = {name for name, value in imported.items() if callable(value)}
    assert "evaluate" in expected
    assert expected <= {name for names in generator["PUBLIC_NAMES"].values() for name in names}
