"""The plugin that turns skips into failures."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SKIPS = {"test": "def test_one():\n    pytest.skip()", "module": "pytest.importorskip('no_such_oracle')"}


@pytest.mark.parametrize("kind", SKIPS)
def test_a_skip_fails_in_ci(kind, tmp_path):
    (tmp_path / "test_skip.py").write_text(f"import pytest\n{SKIPS[kind]}\n")
    variables = {"CI": "true", "PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_policy"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode in (1, 2)
    assert "a skip is a failure in CI" in result.stdout
